//! Sentinel Go's rules. They share some field names with Java's, but not their values or defaults:
//! `controlBehavior` 1 is a queue in Go and a warm-up in Java.

pub mod breaker;
pub mod flow;
pub mod hotspot;
pub mod isolation;

use super::saved::{Saved, Skip, require};

const CONTROL_BEHAVIORS: &[&str] = &["Reject", "Throttling"];
const METRIC_TYPES: &[&str] = &["Concurrency", "QPS"];

/// Go reads an absent field as 0, and refuses a negative one.
fn unsigned(saved: &Saved, name: &str) -> Result<u64, Skip> {
    let value = saved.whole(name)?.unwrap_or(0);
    require(value >= 0, &format!("{name} must be 0 or more"))?;
    Ok(value.unsigned_abs())
}

fn positive(saved: &Saved, name: &str) -> Result<u64, Skip> {
    let value = saved.whole(name)?.unwrap_or(0);
    require(value > 0, &format!("{name} must be above 0"))?;
    Ok(value.unsigned_abs())
}

/// Whether calls over the limit are queued.
fn queues(saved: &Saved) -> Result<bool, Skip> {
    let behavior = saved.choice("controlBehavior", CONTROL_BEHAVIORS)?;
    require(
        matches!(behavior, 0 | 1),
        "in Go, controlBehavior must be 0 (reject) or 1 (throttling)",
    )?;
    Ok(behavior == 1)
}
