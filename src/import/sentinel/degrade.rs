//! Degrade rules: circuit breakers.

use serde_json::json;

use super::{
    resource::{Adapter, Resource},
    rule::Rule,
    saved::{Saved, Skip, require},
};
use crate::import::Options;

const TRANSPORT_ONLY: &str = "breakers on okhttp: and httpclient: resources count only transport \
    failures, as those adapters did; to count 5xx replies too, give 500-599 as their error statuses";
const SPRING: &str = "breakers on Spring's resources count transport failures and 5xx replies. \
    RestTemplate and Feign count 4xx replies too by default; to keep that, give 400-599 as their \
    error statuses";
const REPORTED: &str = "a breaker on any other resource counted the errors that the application \
    reported to Sentinel, and now counts transport failures and 5xx replies";

pub fn convert(saved: &Saved, resource: &Resource, options: Options) -> Result<Rule, Skip> {
    let mut rule = Rule::default();
    let count = rule.amount(saved, "count")?;
    let positive = |name, default| -> Result<u64, Skip> {
        let value = saved.whole(name)?.unwrap_or(default);
        require(value > 0, &format!("a degrade rule's {name} must be above 0"))?;
        Ok(value.unsigned_abs())
    };
    let grade = saved.whole("grade")?.unwrap_or(0);
    require((0..=2).contains(&grade), "grade must be 0, 1 or 2")?;
    let trip = match grade {
        0 => {
            let ratio = saved.number("slowRatioThreshold")?.unwrap_or(1.0);
            require((0.0..=1.0).contains(&ratio), "slowRatioThreshold must be from 0 to 1")?;
            Trip::SlowRatio { ratio, slow_after_ms: count.round() as u64 }
        }
        1 => {
            require(count <= 1.0, "an error ratio's count must be at most 1")?;
            if count == 1.0 {
                rule.note("a ratio of 1 never opens Sentinel's breaker, and opens this one when every call fails; switch it off to keep it closed");
            }
            Trip::ErrorRatio(count)
        }
        _ => Trip::ErrorCount(count as u64),
    };
    let breaker = Breaker {
        trip,
        min_calls: positive("minRequestAmount", 5)?,
        window_ms: positive("statIntervalMs", 1000)?,
        open_for_ms: positive("timeWindow", 0)?.saturating_mul(1000),
    };
    breaker.write(&mut rule, resource, options);
    rule.ignore_limit_app(saved)?;
    Ok(rule)
}

/// A breaker of either dialect, in Outweir's terms.
pub struct Breaker {
    pub trip: Trip,
    pub min_calls: u64,
    pub window_ms: u64,
    pub open_for_ms: u64,
}

pub enum Trip {
    SlowRatio { ratio: f64, slow_after_ms: u64 },
    ErrorRatio(f64),
    ErrorCount(u64),
}

impl Breaker {
    pub fn write(self, rule: &mut Rule, resource: &Resource, options: Options) {
        rule.set_type("breaker");
        let (role, trip, threshold) = match self.trip {
            Trip::SlowRatio { ratio, .. } => ("slow-breaker", "slow_ratio", json!(ratio)),
            Trip::ErrorRatio(ratio) => ("ratio-breaker", "error_ratio", json!(ratio)),
            Trip::ErrorCount(count) => ("count-breaker", "error_count", json!(count)),
        };
        rule.role = role.into();
        rule.set("trip", trip);
        rule.set("threshold", threshold);
        let (statuses, note) = match resource.adapter {
            Adapter::HttpClient => (json!([]), TRANSPORT_ONLY),
            Adapter::Spring => (json!(["500-599"]), SPRING),
            Adapter::Unknown => (json!(["500-599"]), REPORTED),
        };
        if let Trip::SlowRatio { slow_after_ms, .. } = self.trip {
            rule.set_span("slow_after", slow_after_ms);
            rule.note_once("a slow call is timed from sending to the reply's headers, without its time in a queue");
        } else {
            rule.note_once(note);
        }
        rule.set("min_calls", self.min_calls);
        rule.set_span("window", self.window_ms);
        rule.set_span("open_for", self.open_for_ms);
        rule.set("error_statuses", statuses);
        if options.instances.get() > 1 {
            rule.note_once(format!(
                "a breaker now sees the calls of all instances together; {} leaves its threshold \
                 and its least number of calls as they were",
                options.instances_label()
            ));
        }
    }
}
