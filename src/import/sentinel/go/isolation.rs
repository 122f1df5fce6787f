//! Isolation rules: concurrency limits.

use super::METRIC_TYPES;
use crate::import::{
    Options,
    sentinel::{
        flow::set_concurrency,
        rule::Rule,
        saved::{Saved, Skip, require},
    },
};

pub fn convert(saved: &Saved, options: Options) -> Result<Rule, Skip> {
    let mut rule = Rule::default();
    let threshold = rule.amount(saved, "threshold")?;
    let is_concurrency = saved.choice("metricType", METRIC_TYPES)? == 0;
    require(is_concurrency, "an isolation rule's metricType must be 0")?;
    require(threshold >= 1.0, "an isolation rule's threshold must be above 0")?;
    set_concurrency(&mut rule, threshold, options.instances.get().into());
    Ok(rule)
}
