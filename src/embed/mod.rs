//! The in-process library: the server's admission inside a user's own program.

mod background;
mod builder;
mod core;
mod counters;
mod document;
mod error;
mod exchange;
mod exposition;
mod follow;
mod hooks;
mod ids;
mod layer;
#[cfg(feature = "middleware")]
mod middleware;
mod refused;
mod remote;
mod reply_body;
mod resource;
mod weir;

pub use builder::Builder;
pub use error::Error;
pub use hooks::Outgoing;
pub use ids::{Id, Ids};
pub use layer::{CallError, Limited};
pub use refused::{Reason, Refused};
pub use remote::Remote;
pub use reply_body::ReplyBody;
pub use resource::{Guard, Resource};
pub use weir::Weir;
