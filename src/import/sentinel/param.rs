//! Hot-parameter rules: a budget for each value of a header.

use serde_json::Map;

use super::{
    rule::Rule,
    saved::{Saved, Skip, require},
};
use crate::import::{Options, text::quoted};

const REFILL: &str = "a bucket refills steadily, where Sentinel's refills once its whole duration \
    has passed; the long-run rate is the same";

pub fn convert(saved: &Saved, options: Options) -> Result<Rule, Skip> {
    let mut rule = Rule::default();
    let count = rule.amount(saved, "count")?;
    let scale = rule.scale(saved, options)?;
    let index = saved.whole("paramIdx")?;
    let grade = saved.whole("grade")?.unwrap_or(1);
    let seconds = saved.whole("durationInSec")?.unwrap_or(1);
    require(index.is_some(), "a param rule needs a paramIdx")?;
    require(matches!(grade, 0 | 1), "grade must be 0 or 1")?;
    require(seconds > 0, "durationInSec must be above 0")?;
    let rate = KeyedRate::read(saved, seconds, saved.whole("controlBehavior")? == Some(2))?;
    let mut items = Vec::new();
    for item in saved.objects("paramFlowItemList")? {
        items.push((item.text("object")?, item.whole("count")?));
    }
    let keyed = Keyed { count, rate: (grade == 1).then_some(rate), items };
    keyed.write(&mut rule, &argument(saved)?, scale);
    rule.ignore_limit_app(saved)?;
    Ok(rule)
}

/// Describes where a rule of either dialect reads its value from.
pub fn argument(saved: &Saved) -> Result<String, Skip> {
    let index = saved.whole("paramIdx")?.or(saved.whole("paramIndex")?).unwrap_or(0);
    Ok(match saved.text("paramKey")? {
        Some(key) => format!("the attachment {}", quoted(&key)),
        None => format!("argument {index}"),
    })
}

/// A limit for each value, of either dialect.
pub struct Keyed {
    pub count: f64,
    /// `None` for a concurrency limit.
    pub rate: Option<KeyedRate>,
    pub items: Vec<Override>,
}

/// A value and its own limit. A saved item may lack either.
pub type Override = (Option<String>, Option<i64>);

pub struct KeyedRate {
    seconds: u64,
    burst_count: u64,
    /// `None` if calls over the limit are refused at once.
    queue_ms: Option<u64>,
}

impl KeyedRate {
    pub fn read(saved: &Saved, seconds: i64, queues: bool) -> Result<Self, Skip> {
        let extra = saved.whole("burstCount")?.unwrap_or(0);
        let wait = saved.whole("maxQueueingTimeMs")?.unwrap_or(0);
        require(extra >= 0 && wait >= 0, "burstCount and maxQueueingTimeMs must be 0 or more")?;
        Ok(Self {
            seconds: seconds.unsigned_abs(),
            burst_count: extra.unsigned_abs(),
            queue_ms: queues.then_some(wait.unsigned_abs()),
        })
    }

    fn write(&self, rule: &mut Rule, limit: u64, scale: u64) {
        rule.set_span("per", self.seconds.saturating_mul(1000));
        if let Some(wait) = self.queue_ms {
            rule.set("algorithm", "pace");
            // Sentinel refuses a wait equal to the limit here, and its waits are whole
            // milliseconds.
            rule.set_span("max_wait", wait.saturating_sub(1));
            rule.note_once("a key's gaps are not rounded to milliseconds as Sentinel's are");
            return;
        }
        rule.set("algorithm", "bucket");
        // An unset burst follows later edits of the limit.
        if self.burst_count > 0 {
            rule.set("burst", limit.saturating_add(self.burst_count).saturating_mul(scale));
        }
        rule.note_once(REFILL);
    }
}

impl Keyed {
    pub fn write(self, rule: &mut Rule, argument: &str, scale: u64) {
        let limit = rule.rounded_down(self.count);
        rule.set_type(if self.rate.is_some() { "rate" } else { "concurrency" });
        rule.role = format!("key-{}", rule.role);
        rule.set("limit", limit.saturating_mul(scale));
        if let Some(rate) = &self.rate {
            rate.write(rule, limit, scale);
        }
        rule.set("key", "header:Outweir-Key");
        self.write_overrides(rule, scale);
        rule.note(format!(
            "send {argument} in the header Outweir-Key; a call without it is not limited"
        ));
    }

    fn write_overrides(self, rule: &mut Rule, scale: u64) {
        let mut overrides = Map::new();
        for (value, count) in self.items {
            let (Some(value), Some(limit)) = (value, count.and_then(|it| u64::try_from(it).ok()))
            else {
                rule.note("an item with no value, or no count of 0 or more, is dropped");
                continue;
            };
            if value.trim() != value {
                rule.note(format!(
                    "a header's value has no space at its ends, so no call matches the item {}",
                    quoted(&value)
                ));
            }
            let limit = limit.saturating_mul(scale);
            if overrides.insert(value.clone(), limit.into()).is_some_and(|earlier| earlier != limit)
            {
                rule.note(format!(
                    "a header has no type, so the last item for {} stands",
                    quoted(&value)
                ));
            }
        }
        if !overrides.is_empty() {
            rule.set("overrides", overrides);
        }
    }
}
