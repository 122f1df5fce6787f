//! Flow rules: rates and concurrency limits.

use std::collections::BTreeSet;

use super::{
    resource::Resource,
    rule::Rule,
    saved::{Saved, Skip, left_out, require},
};
use crate::{config::Name, import::Options};

const EXACT_WINDOW: &str = "rates hold in every span of a second, where Sentinel's half-second \
    buckets let up to twice the count through; bursts may be refused sooner";
const CALLERS: &str = "an origin is now a caller: a service proves its name with a token or its \
    network, or on loopback declares it in Outweir-Caller";

/// A flow rule that Sentinel loads.
pub struct Flow {
    /// `None` for a concurrency limit.
    shaping: Option<Shaping>,
    strategy: i64,
    reference: Option<String>,
    pub origin: String,
}

struct Shaping {
    warm_up_ms: Option<u64>,
    queue_ms: Option<u64>,
}

impl Flow {
    pub fn read(saved: &Saved) -> Result<Self, Skip> {
        let grade = saved.whole("grade")?.unwrap_or(1);
        let strategy = saved.whole("strategy")?.unwrap_or(0);
        let behavior = saved.whole("controlBehavior")?.unwrap_or(0);
        let reference = saved.text("refResource")?;
        require(
            saved.number("count")?.is_none_or(|count| count >= 0.0),
            "count must be 0 or more",
        )?;
        require(matches!(grade, 0 | 1), "grade must be 0 or 1")?;
        require(strategy >= 0 && behavior >= 0, "strategy and controlBehavior must be 0 or more")?;
        let is_direct = grade == 0 || !matches!(strategy, 1 | 2);
        require(is_direct || reference.is_some(), "this strategy needs a refResource")?;
        let positive = |name, default| -> Result<u64, Skip> {
            let value = saved.whole(name)?.unwrap_or(default);
            require(value > 0, &format!("{name} must be above 0"))?;
            Ok(value.unsigned_abs())
        };
        let mut shaping = (grade == 1).then_some(Shaping { warm_up_ms: None, queue_ms: None });
        if let Some(shaping) = &mut shaping {
            if matches!(behavior, 1 | 3) {
                shaping.warm_up_ms = Some(positive("warmUpPeriodSec", 10)?.saturating_mul(1000));
            }
            if matches!(behavior, 2 | 3) {
                shaping.queue_ms = Some(positive("maxQueueingTimeMs", 500)?);
            }
        }
        let origin = saved.text("limitApp")?.unwrap_or("default".into());
        Ok(Self { shaping, strategy, reference, origin })
    }
}

/// `named` are the origins that the resource's flow rules name.
pub fn convert(saved: &Saved, named: &BTreeSet<String>, options: Options) -> Result<Rule, Skip> {
    let flow = Flow::read(saved)?;
    let mut rule = Rule::default();
    let count = rule.amount(saved, "count")?;
    let scale = rule.scale(saved, options)?;
    match &flow.shaping {
        Some(shaping) => set_rate(&mut rule, shaping, count, scale),
        None => set_concurrency(&mut rule, count, scale),
    }
    let queues = flow.shaping.as_ref().is_some_and(|shaping| shaping.queue_ms.is_some());
    let mut reads_total = false;
    match (flow.strategy, &flow.reference) {
        (0, _) => {}
        (1, Some(_)) if queues => {
            rule.note("Sentinel's queue spaces the rule's own calls, so refResource plays no part");
        }
        (1, Some(own)) if Some(own) == saved.text("resource")?.as_ref() => {
            if flow.origin != "default" {
                return left_out(
                    "it checks some origins against the total of all; write one rule for all \
                     callers, and a lower one with callers for these",
                );
            }
        }
        (1, Some(other)) => {
            set_counted(&mut rule, other)?;
            reads_total = true;
        }
        (2, Some(_)) => {
            return left_out(
                "Outweir does not see the entry that led to a call (strategy 2, chain); have \
                 those calls send a name in Outweir-Resource, and write a rule that matches it",
            );
        }
        _ => return left_out("Sentinel never applies it; give strategy 0, or 1 and a refResource"),
    }
    set_callers(&mut rule, &flow, named, reads_total)?;
    Ok(rule)
}

pub fn set_concurrency(rule: &mut Rule, count: f64, scale: u64) {
    rule.set_type("concurrency");
    let limit = rule.rounded_down(count);
    rule.set("limit", limit.saturating_mul(scale));
    rule.note_once("a call is in flight until its body ends, not only until its headers");
}

/// Makes another resource's calls count against the rule's budget.
pub fn set_counted(rule: &mut Rule, resource: &str) -> Result<(), Skip> {
    let counted = Resource::read(resource)?;
    rule.set("counts", counted.selector.clone());
    rule.counted = Some(counted);
    rule.role = format!("related-{}", rule.role);
    Ok(())
}

fn set_rate(rule: &mut Rule, shaping: &Shaping, count: f64, scale: u64) {
    rule.set_type("rate");
    let (limit, per_ms) = match shaping.queue_ms {
        Some(_) => spacing(count),
        None => (rule.rounded_down(count), 1000),
    };
    rule.set("limit", limit.saturating_mul(scale));
    rule.set_span("per", per_ms);
    match shaping.queue_ms {
        Some(wait) => {
            rule.set("algorithm", "pace");
            rule.set_span("max_wait", wait);
            if count > 0.0 && count < 0.5 && shaping.warm_up_ms.is_none() {
                rule.note("a queueing count under 0.5 stops Sentinel from loading any flow rule of its file");
            } else if count.fract() != 0.0 {
                rule.note(format!(
                    "a count of {count} is {limit} per {per_ms}ms, which keeps Sentinel's gap"
                ));
            }
        }
        None => rule.note_once(EXACT_WINDOW),
    }
    match shaping.warm_up_ms {
        None => {}
        Some(ms) if ms < per_ms => {
            rule.note("its warm-up is shorter than its per, and is dropped; give a whole count to keep it");
        }
        Some(ms) => {
            rule.set_span("warm_up", ms);
            if shaping.queue_ms.is_some() {
                rule.note(
                    "while it warms up, gaps are not rounded to milliseconds as Sentinel's are",
                );
            } else if (1.0..3.0).contains(&count) {
                rule.note("with a count under 3, Sentinel's warm-up admits nothing; this admits at least 1 a second");
            }
        }
    }
}

/// Returns whole calls and milliseconds that match Sentinel's interval to the nanosecond.
fn spacing(count: f64) -> (u64, u64) {
    const MS: u64 = 1_000_000;
    if count.fract() == 0.0 {
        return (count as u64, 1000);
    }
    if count < 0.5 || (count <= 1000.0 && 1000u64.is_multiple_of(count.round() as u64)) {
        return (1, (1000.0 / count).round() as u64);
    }
    let gap = ((1e9 / count).round() as u64).max(1);
    // The shortest period that gives the interval is the most readable: 3.3 is 33 per 10s.
    let over = |ms: u64| ((count * ms as f64 / 1000.0).round() as u64, ms);
    let keeps_gap =
        |&(calls, ms): &(u64, u64)| ((ms * MS) as f64 / calls as f64).round() as u64 == gap;
    if gap.is_multiple_of(MS) {
        return (1, gap / MS);
    }
    (2..=1000).map(|seconds| over(seconds * 1000)).find(keeps_gap).unwrap_or((MS, gap))
}

fn set_callers(
    rule: &mut Rule,
    flow: &Flow,
    named: &BTreeSet<String>,
    reads_total: bool,
) -> Result<(), Skip> {
    match flow.origin.as_str() {
        "default" => return Ok(()),
        "other" => {
            let is_named = |name: &&String| {
                name.parse::<Name>().is_ok() && !matches!(name.as_str(), "default" | "other")
            };
            // The list keeps one name more than a rule may have, so that validation reports the
            // excess.
            let named: Vec<_> = named.iter().filter(is_named).take(1001).cloned().collect();
            if !named.is_empty() {
                rule.set("except_callers", named);
            }
            if reads_total {
                rule.note("it now applies to unnamed callers too; list callers to narrow it");
            } else {
                rule.set("key", "caller");
                if flow.shaping.as_ref().is_some_and(|s| s.queue_ms.or(s.warm_up_ms).is_some()) {
                    rule.note("each caller now has its own queue and warm-up, which Sentinel shares among them; without key they share one budget");
                }
            }
        }
        name if name.parse::<Name>().is_ok() => rule.set("callers", vec![name]),
        name if name.contains(',') => {
            return left_out(
                "Sentinel reads this limitApp as one name, commas and all, so it never applied to \
                 those callers; write a rule for each, or one with several callers",
            );
        }
        _ => {
            return left_out(
                "a caller's name has 1 to 64 letters, digits, dots, dashes and underscores; change \
                 limitApp",
            );
        }
    }
    rule.role = format!("{} {}", rule.role, flow.origin);
    rule.note_once(CALLERS);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fractional_count_keeps_its_gap_in_the_plainest_numbers() {
        for (count, expected) in [
            (0.5, (1, 2000)),
            (1.5, (1, 667)),
            (2.5, (1, 400)),
            (3.3, (33, 10_000)),
            (7.0, (7, 1000)),
        ] {
            assert_eq!(spacing(count), expected, "{count}");
        }
        let (calls, ms) = spacing(std::f64::consts::PI);
        assert_eq!((ms as f64 * 1e6 / calls as f64).round(), 318_309_886.0);
    }
}
