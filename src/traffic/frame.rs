//! One second of traffic: the data of a `metrics` event.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Map, Value, json};

use super::{Filter, RangeQuery, SeriesKey, Stats, TimeBucket};
use crate::metrics::{OriginGauges, Outcome};

/// Each list holds this many of the busiest.
const MOST_ROWS: usize = 100;

pub fn frame(bucket: &TimeBucket, origins: &[OriginGauges], filter: Filter) -> Value {
    let takes_all = filter.takes_all();
    let end_ms = bucket.start_ms + 1000;
    let mut query = RangeQuery::new(filter, end_ms, 1000, 1);
    query.add(bucket);
    let rows = |name: &str, label: fn(&SeriesKey) -> &str| {
        let mut sums: Vec<_> = query.by(label).into_iter().collect();
        sums.sort_by_key(|(_, stats)| Reverse(stats.weight()));
        sums.iter()
            .take(MOST_ROWS)
            .map(|(label, stats)| figures(json!({name: label}), stats))
            .collect::<Vec<_>>()
    };
    let called: BTreeMap<_, _> = query.by(|series_key| &*series_key.origin);
    let origins = origins.iter().filter(|gauges| takes_all || called.contains_key(&*gauges.origin));

    let mut frame = figures(json!({"at_ms": end_ms}), &query.total());
    frame["uncertain"] = query.uncertain.into();
    frame["origins"] = origins.take(MOST_ROWS).map(origin).collect();
    frame["resources"] = rows("resource", |series_key| &series_key.resource).into();
    frame["callers"] = rows("caller", |series_key| &series_key.caller).into();
    frame
}

fn origin(gauges: &OriginGauges) -> Value {
    let mut object = json!(gauges);
    object["limit"] = gauges.cap().into();
    object
}

fn figures(mut object: Value, stats: &Stats) -> Value {
    let calls = Outcome::ALL
        .map(|outcome| (outcome.as_str().to_owned(), stats.calls.of(&[outcome]).into()));
    object["calls"] = Map::from_iter(calls).into();
    object["p50_ms"] = stats.latencies.percentile(50).into();
    object["p99_ms"] = stats.latencies.percentile(99).into();
    object["in_flight"] = stats.in_flight.into();
    object["waiting"] = stats.waiting.into();
    object
}
