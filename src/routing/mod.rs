//! The one resolver: from a request to its target and the rules that govern it. The gateway,
//! `explain`, replay and the library all use it. It reads one revision's rules and takes no lock.

mod identify;
mod keys;
mod locate;
mod matched;
mod rules;

pub use identify::shown_path;
pub use keys::{BadCost, Body, Fingerprints, RequestValues};
pub use locate::Unroutable;
pub use matched::{Hit, Matched};
pub use rules::{FlowEntry, Rules};
