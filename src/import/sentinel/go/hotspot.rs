//! Hotspot rules: a budget for each value of an argument.

use super::{METRIC_TYPES, queues};
use crate::import::{
    Options,
    sentinel::{
        param::{Keyed, KeyedRate, Override, argument},
        rule::Rule,
        saved::{Saved, Skip, require},
    },
};

pub fn convert(saved: &Saved, options: Options) -> Result<Rule, Skip> {
    let mut rule = Rule::default();
    let count = rule.amount(saved, "threshold")?;
    let metric = saved.choice("metricType", METRIC_TYPES)?;
    let seconds = saved.whole("durationInSec")?.unwrap_or(0);
    require(matches!(metric, 0 | 1), "metricType must be 0 or 1")?;
    require(metric == 0 || seconds > 0, "durationInSec must be above 0")?;
    let has_index = saved.whole("paramIndex")?.is_some_and(|index| index > 0);
    require(
        !has_index || saved.text("paramKey")?.is_none(),
        "give paramIndex or paramKey, not both",
    )?;
    let rate = KeyedRate::read(saved, seconds, queues(saved)?)?;
    let keyed = Keyed { count, rate: (metric == 1).then_some(rate), items: items(saved)? };
    keyed.write(&mut rule, &argument(saved)?, options.instances.get().into());
    Ok(rule)
}

/// Go's data sources hold a list, but a rule that a program has printed holds a map.
fn items(saved: &Saved) -> Result<Vec<Override>, Skip> {
    if let Some(map) = saved.map("specificItems") {
        return Ok(map
            .iter()
            .map(|(value, count)| (Some(value.clone()), count.as_i64()))
            .collect());
    }
    let mut items = Vec::new();
    for item in saved.objects("specificItems")? {
        items.push((item.text("valStr")?, item.whole("threshold")?));
    }
    Ok(items)
}
