//! Reading users' input into the model, with every error tied to its field.

mod errors;
mod fields;
mod size;
mod source;
mod strict_json;
pub mod values;

pub use errors::{FieldError, Invalid, Step};
pub use fields::Fields;
pub use size::Size;
pub use source::{Format, Source};
