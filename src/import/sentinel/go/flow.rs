//! Flow rules: a rate over any interval.

use super::{positive, queues, unsigned};
use crate::import::{
    Options,
    sentinel::{
        flow::set_counted,
        rule::Rule,
        saved::{Saved, Skip, left_out, require},
    },
};

const EXACT_WINDOW: &str = "rates hold in every span of their interval, where Sentinel Go counts in \
    buckets that let more through at their edges; bursts may be refused sooner";
const COLD_FACTOR: u64 = 3;

pub fn convert(saved: &Saved, options: Options) -> Result<Rule, Skip> {
    let mut rule = Rule::default();
    let warms_up = match saved
        .choice("tokenCalculateStrategy", &["Direct", "WarmUp", "MemoryAdaptive"])?
    {
        0 => false,
        1 => true,
        2 => {
            return left_out(
                "its limit follows its own process's memory, which Outweir does not see; keep it \
                 in Sentinel, or write a rate rule with a fixed limit",
            );
        }
        _ => return left_out("Sentinel never applies it; give tokenCalculateStrategy 0 or 1"),
    };
    let threshold = rule.amount(saved, "threshold")?;
    let queues = queues(saved)?;
    let interval_ms =
        Some(unsigned(saved, "statIntervalInMs")?).filter(|ms| *ms > 0).unwrap_or(1000);
    let (limit, per_ms) = if queues {
        spacing(&mut rule, threshold, interval_ms)
    } else {
        (rule.rounded_down(threshold), interval_ms)
    };
    rule.set_type("rate");
    rule.set("limit", limit.saturating_mul(options.instances.get().into()));
    rule.set_span("per", per_ms);
    if queues {
        rule.set("algorithm", "pace");
        rule.set_span("max_wait", unsigned(saved, "maxQueueingTimeMs")?);
    } else {
        rule.note_once(EXACT_WINDOW);
    }
    if warms_up {
        set_warm_up(&mut rule, saved, per_ms)?;
    }
    set_relation(&mut rule, saved, queues)?;
    Ok(rule)
}

/// Returns a whole number of calls, and the milliseconds that preserve the rule's interval.
fn spacing(rule: &mut Rule, threshold: f64, interval_ms: u64) -> (u64, u64) {
    if threshold.fract() == 0.0 {
        return (threshold as u64, interval_ms);
    }
    let is_whole = |times: &u64| {
        let calls = threshold * *times as f64;
        calls >= 1.0 && (calls - calls.round()).abs() < 1e-9
    };
    let (limit, per_ms) = match (2..=100).find(is_whole) {
        Some(times) => {
            ((threshold * times as f64).round() as u64, interval_ms.saturating_mul(times))
        }
        None => {
            let calls = threshold.ceil();
            (calls as u64, (interval_ms as f64 * calls / threshold).ceil() as u64)
        }
    };
    rule.note(format!("a threshold of {threshold} is {limit} per {per_ms}ms, which keeps its gap"));
    if threshold < 1.0 {
        rule.note("with a threshold under 1, Sentinel Go's queue admits nothing; this one admits calls at that gap");
    }
    (limit, per_ms)
}

fn set_warm_up(rule: &mut Rule, saved: &Saved, per_ms: u64) -> Result<(), Skip> {
    let period_ms = positive(saved, "warmUpPeriodSec")?.saturating_mul(1000);
    let factor = unsigned(saved, "warmUpColdFactor")?;
    require(factor != 1, "warmUpColdFactor must be above 1")?;
    if period_ms < per_ms {
        rule.note("its warm-up is shorter than its interval, and is dropped");
        return Ok(());
    }
    rule.set_span("warm_up", period_ms);
    if !matches!(factor, 0 | COLD_FACTOR) {
        rule.note(format!(
            "a warm-up starts from a third of the limit, where its warmUpColdFactor gave 1/{factor}"
        ));
    }
    Ok(())
}

fn set_relation(rule: &mut Rule, saved: &Saved, queues: bool) -> Result<(), Skip> {
    let relation = saved.choice("relationStrategy", &["CurrentResource", "AssociatedResource"])?;
    require(matches!(relation, 0 | 1), "relationStrategy must be 0 or 1")?;
    if relation == 0 {
        return Ok(());
    }
    let other = saved.text("refResource")?;
    require(other.is_some(), "this relationStrategy needs a refResource")?;
    match other {
        _ if queues => {
            rule.note("Sentinel's queue spaces the rule's own calls, so refResource plays no part");
        }
        Some(other) if Some(&other) != saved.text("resource")?.as_ref() => {
            set_counted(rule, &other)?
        }
        _ => {}
    }
    Ok(())
}
