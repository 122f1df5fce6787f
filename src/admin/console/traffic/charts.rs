//! What each chart shows. `static/chart.js` draws it.

use std::iter::repeat_n;

use serde::Serialize;

use crate::{
    config::Config,
    metrics::Outcome,
    traffic::{RangeQuery, SocketStats, Stats, Step, origin_name},
};

pub const SERVED: &[Outcome] = &[Outcome::Success, Outcome::Redirect];
pub const ERRORS: &[Outcome] = &[Outcome::ClientError, Outcome::ServerError];
pub const REFUSED: &[Outcome] = &[Outcome::Refused];
pub const FAILED: &[Outcome] = &[Outcome::NotSent, Outcome::Unknown, Outcome::Aborted];

#[derive(Serialize)]
pub struct Chart {
    #[serde(skip)]
    pub title: String,
    pub unit: &'static str,
    start_ms: u64,
    end_ms: u64,
    step_ms: u64,
    /// The start and end of each span of several steps for which only a total is known.
    undivided: Vec<[u64; 2]>,
    pub series: Vec<Series>,
}

#[derive(Serialize)]
pub struct Series {
    pub name: String,
    /// A colour, by its CSS class.
    pub tone: &'static str,
    /// `area` (stacked), `line` or `limit`.
    pub shape: &'static str,
    /// One value for each step.
    values: Vec<Option<f64>>,
    /// For a rate, the calls in each step. An undivided span's calls are all in its first step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<u64>,
}

/// A rate rule that applies to all the calls of a view.
pub struct RateLimit {
    pub rule: String,
    pub per_second: f64,
    pub since_ms: u64,
}

impl Chart {
    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn new(query: &RangeQuery, title: &str, unit: &'static str, series: Vec<Series>) -> Self {
        let RangeQuery { start_ms, end_ms, step_ms, .. } = *query;
        let undivided = query.steps().filter(|step| width(query, step) > 1);
        let undivided = undivided.map(|step| [step.span_ms.start, step.span_ms.end]).collect();
        Self { title: title.into(), unit, start_ms, end_ms, step_ms, undivided, series }
    }
}

impl Series {
    fn new(
        query: &RangeQuery,
        name: &str,
        [tone, shape]: [&'static str; 2],
        value: impl Fn(&Step) -> Option<f64>,
    ) -> Self {
        let values = |step| repeat_n(value(step).map(shortened), width(query, step));
        let values = query.steps().flat_map(values).collect();
        Self { name: name.into(), tone, shape, values, calls: Vec::new() }
    }
}

/// How many chart steps one query step covers.
fn width(query: &RangeQuery, step: &Step) -> usize {
    ((step.span_ms.end - step.span_ms.start) / query.step_ms) as usize
}

/// Keeps four significant digits, so that one call in a long step does not round to zero.
fn shortened(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

pub fn charts(query: &RangeQuery, limit: Option<RateLimit>, config: &Config) -> Vec<Chart> {
    vec![outcomes(query, limit), latency(query), sockets(query, config), under_way(query)]
}

fn outcomes(query: &RangeQuery, limit: Option<RateLimit>) -> Chart {
    let rate = |name, tone, count: fn(&Stats) -> u64| {
        let calls = |step: &Step| count(&step.stats);
        let in_first = |step| [calls(step)].into_iter().chain([0].into_iter().cycle());
        Series {
            calls: query.steps().flat_map(|it| in_first(it).take(width(query, it))).collect(),
            ..Series::new(query, name, [tone, "area"], |step| step.each_second(calls(step)))
        }
    };
    let mut series = vec![
        rate("2xx and 3xx", "good", |it| it.calls.of(SERVED)),
        rate("Vendor's 429", "limited", |it| it.rate_limited),
        rate("Other 4xx, 5xx", "other", |it| it.calls.of(ERRORS).saturating_sub(it.rate_limited)),
        rate("Failed", "bad", |it| it.calls.of(FAILED)),
        rate("Refused", "warn", |it| it.calls.of(REFUSED)),
    ];
    if let Some(RateLimit { rule, per_second, since_ms }) = limit {
        let in_force = |step: &Step| (step.span_ms.end > since_ms).then_some(per_second);
        series.push(Series::new(query, &format!("Limit of {rule}"), ["ink", "limit"], in_force));
    }
    Chart::new(query, "Calls by outcome", "calls/s", series)
}

fn latency(query: &RangeQuery) -> Chart {
    let line = |name, tone, percent| {
        Series::new(query, name, [tone, "line"], |step| step.stats.latencies.percentile(percent))
    };
    let series = vec![
        line("Median", "good", 50),
        line("90th percentile", "quiet", 90),
        line("99th percentile", "other", 99),
    ];
    Chart::new(query, "Latency", "ms", series)
}

fn sockets(query: &RangeQuery, config: &Config) -> Chart {
    let origin = query.most_pressed_origin();
    let sockets = |step: &Step| Some(step.sockets.get(origin?).copied().unwrap_or_default());
    let open = |name, tone, count: fn(SocketStats) -> u64| {
        Series::new(query, name, [tone, "area"], |step| step.each_second(count(sockets(step)?)))
    };
    let mut series =
        vec![open("In use", "good", |it| it.busy), open("Idle", "quiet", |it| it.idle)];
    let cap = |step: &Step| sockets(step).filter(|it| it.cap > 0).map(|it| it.cap as f64);
    if query.steps().any(|step| cap(step).is_some()) {
        series.push(Series::new(query, "Cap", ["ink", "limit"], cap));
    }
    let title = origin.map(|origin| format!("Sockets to {}", origin_name(origin, config)));
    Chart::new(query, title.as_deref().unwrap_or("Sockets"), "sockets", series)
}

fn under_way(query: &RangeQuery) -> Chart {
    let series = vec![
        Series::new(query, "In flight", ["good", "area"], |it| it.each_second(it.stats.in_flight)),
        Series::new(query, "Waiting", ["warn", "area"], |it| it.each_second(it.stats.waiting)),
    ];
    Chart::new(query, "In flight and waiting", "calls", series)
}
