//! One second of traffic: the data of a `metrics` event.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Map, Value, json};

use super::{Filter, OriginReading, Outcome, Slice, Subject, Survey, Tally};

/// Each list holds this many of the busiest.
const MOST_ROWS: usize = 100;

pub fn frame(slice: &Slice, origins: &[OriginReading], filter: Filter) -> Value {
    let (takes_all, end_ms) = (filter.takes_all(), slice.start_ms + 1000);
    let mut survey = Survey::new(filter, end_ms, 1000, 1);
    survey.add(slice);
    let rows = |name: &str, label: fn(&Subject) -> &str| {
        let mut sums: Vec<_> = survey.by(label).into_iter().collect();
        sums.sort_by_key(|(_, tally)| Reverse(tally.weight()));
        sums.iter()
            .take(MOST_ROWS)
            .map(|(label, tally)| figures(json!({name: label}), tally))
            .collect::<Vec<_>>()
    };
    let called: BTreeMap<_, _> = survey.by(|subject| &*subject.origin);
    let origins =
        origins.iter().filter(|reading| takes_all || called.contains_key(&*reading.origin));

    let mut frame = figures(json!({"at_ms": end_ms}), &survey.total());
    frame["uncertain"] = survey.uncertain.into();
    frame["origins"] = origins.take(MOST_ROWS).map(origin).collect();
    frame["resources"] = rows("resource", |subject| &subject.resource).into();
    frame["callers"] = rows("caller", |subject| &subject.caller).into();
    frame
}

fn origin(reading: &OriginReading) -> Value {
    let mut object = json!(reading);
    object["limit"] = reading.cap().into();
    object
}

fn figures(mut object: Value, tally: &Tally) -> Value {
    let calls = Outcome::ALL
        .map(|outcome| (outcome.as_str().to_owned(), tally.calls.of(&[outcome]).into()));
    object["calls"] = Map::from_iter(calls).into();
    object["p50_ms"] = tally.latencies.percentile(50).into();
    object["p99_ms"] = tally.latencies.percentile(99).into();
    object["in_flight"] = tally.in_flight.into();
    object["waiting"] = tally.waiting.into();
    object
}
