//! Circuit breaker rules. Go's breakers open at their threshold; Java's and Outweir's open above
//! it.

use super::{positive, unsigned};
use crate::import::{
    Options,
    sentinel::{
        degrade::{Breaker, Trip},
        resource::Resource,
        rule::Rule,
        saved::{Saved, Skip, left_out, require},
    },
};

const ABOVE: &str = "a breaker opens above its ratio, or when every call is bad, where Sentinel \
    Go's opens at the ratio too";

pub fn convert(saved: &Saved, resource: &Resource, options: Options) -> Result<Rule, Skip> {
    let mut rule = Rule::default();
    let threshold = rule.amount(saved, "threshold")?;
    let strategy = saved.choice("strategy", &["SlowRequestRatio", "ErrorRatio", "ErrorCount"])?;
    let trip = match strategy {
        0 => {
            Trip::SlowRatio { ratio: threshold, slow_after_ms: unsigned(saved, "maxAllowedRtMs")? }
        }
        1 => Trip::ErrorRatio(threshold),
        2 => Trip::ErrorCount((threshold as u64).saturating_sub(1)),
        _ => return left_out("Sentinel never applies it; give strategy 0, 1 or 2"),
    };
    match trip {
        Trip::ErrorCount(above) => rule.note(format!(
            "it opens at {} errors as before, which is written as a threshold of {above}",
            above + 1
        )),
        _ => {
            require(threshold <= 1.0, "a ratio's threshold must be at most 1")?;
            rule.note_once(ABOVE);
        }
    }
    let breaker = Breaker {
        trip,
        min_calls: unsigned(saved, "minRequestAmount")?.max(1),
        window_ms: positive(saved, "statIntervalMs")?,
        open_for_ms: positive(saved, "retryTimeoutMs")?,
    };
    breaker.write(&mut rule, resource, options);
    if unsigned(saved, "statSlidingWindowBucketCount")? > 1 {
        rule.note_once("a breaker's counts start again with each window, where statSlidingWindowBucketCount made them slide");
    }
    if unsigned(saved, "probeNum")? > 1 {
        rule.note_once("one good probe closes a breaker, whatever its probeNum was");
    }
    Ok(rule)
}
