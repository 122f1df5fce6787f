//! Every call has an ID and a record, which each output shows in its own way.

mod access_log;
mod calls;
mod commands;
mod spans;
mod webhook;

use crate::support::*;

pub const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
pub const PARENT_ID: &str = "00f067aa0ba902b7";

pub fn traceparent(flags: &str) -> String {
    format!("00-{TRACE_ID}-{PARENT_ID}-{flags}")
}

/// The values of these fields.
fn fields<const N: usize>(record: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| record[name].clone()).collect()
}
