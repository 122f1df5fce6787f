//! The Prometheus series that calls move, each resolved once.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
};

use super::{Bounded, OTHER, Outcome, register, responses::Responses};

const SECONDS: [f64; 17] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0,
    600.0,
];

/// A counter for each outcome, made when first needed so that unused series are not exported.
pub struct ByOutcome {
    family: IntCounterVec,
    labels: Vec<String>,
    counters: [OnceLock<IntCounter>; Outcome::ALL.len()],
}

impl ByOutcome {
    fn new(family: &IntCounterVec, labels: &[&str]) -> Self {
        let labels = labels.iter().map(|label| (*label).to_owned()).collect();
        Self { family: family.clone(), labels, counters: Default::default() }
    }

    pub fn count(&self, outcome: Outcome) {
        self.counter(outcome).inc();
    }

    fn counter(&self, outcome: Outcome) -> &IntCounter {
        let resolve = || self.family.with_label_values(&self.labels_with(outcome));
        self.counters[outcome as usize].get_or_init(resolve)
    }

    fn labels_with(&self, outcome: Outcome) -> Vec<&str> {
        self.labels.iter().map(String::as_str).chain([outcome.as_str()]).collect()
    }

    fn remove(&self) {
        for outcome in Outcome::ALL {
            if self.counters[outcome as usize].get().is_some() {
                let _ = self.family.remove_label_values(&self.labels_with(outcome));
            }
        }
    }
}

pub struct ResourceMetrics {
    pub calls: ByOutcome,
    durations: HistogramVec,
    duration: OnceLock<Histogram>,
}

impl ResourceMetrics {
    pub fn took(&self, time: Duration) {
        self.duration
            .get_or_init(|| self.durations.with_label_values(&self.calls.labels))
            .observe(time.as_secs_f64());
    }
}

pub struct CallerMetrics {
    pub calls: ByOutcome,
    pub wait: Histogram,
    /// Holding it keeps the origin's label, and so `wait`, from expiring.
    pub responses: Arc<Responses>,
}

/// The families that calls move, and the bounds on their labels.
pub struct CallMetrics {
    calls: IntCounterVec,
    caller_calls: IntCounterVec,
    statuses: IntCounterVec,
    durations: HistogramVec,
    waits: HistogramVec,
    resources: Bounded<ResourceMetrics>,
    origins: Bounded<str>,
    /// For each origin's label.
    responses: Bounded<Responses>,
    callers: Bounded<CallerMetrics>,
    /// For each origin's label, the callers that `callers` has no room for.
    other_callers: Bounded<CallerMetrics>,
}

impl CallMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help, labels: &[&str]| {
            register(registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let histogram = |name, help, label| {
            let options = HistogramOpts::new(name, help).buckets(SECONDS.into());
            register(registry, HistogramVec::new(options, &[label])?)
        };
        Ok(Self {
            calls: counter(
                "outweir_calls_total",
                "Calls that have ended.",
                &["resource", "outcome"],
            )?,
            caller_calls: counter(
                "outweir_caller_calls_total",
                "Calls that have ended, by who made them.",
                &["caller", "origin", "outcome"],
            )?,
            statuses: counter(
                "outweir_upstream_responses_total",
                "Replies from upstreams, by their status.",
                &["origin", "status"],
            )?,
            durations: histogram(
                "outweir_call_duration_seconds",
                "Time from admission to the end of the reply.",
                "resource",
            )?,
            waits: histogram(
                "outweir_wait_duration_seconds",
                "Time that calls waited for admission.",
                "origin",
            )?,
            resources: Bounded::new(2000, 5000),
            origins: Bounded::new(500, 2000),
            responses: Bounded::new(2001, 2001),
            callers: Bounded::new(2000, 10_000),
            other_callers: Bounded::new(2001, 2001),
        })
    }

    pub fn origin_label(&self, origin: &str, configured: bool) -> Arc<str> {
        self.origins.get(origin, configured, |label| label.into())
    }

    pub fn of_resource(&self, resource: &str, configured: bool) -> Arc<ResourceMetrics> {
        self.resources.get(resource, configured, |label| {
            let calls = ByOutcome::new(&self.calls, &[label]);
            // Prometheus sees no increase in a counter that starts at 1, and a single one matters.
            calls.counter(Outcome::Unknown);
            let durations = self.durations.clone();
            Arc::new(ResourceMetrics { calls, durations, duration: OnceLock::new() })
        })
    }

    /// `origin` is from [`Self::origin_label`].
    pub fn of_caller(
        &self,
        origin: Arc<str>,
        caller: &str,
        configured: bool,
    ) -> Arc<CallerMetrics> {
        let make = |caller: &str| {
            Arc::new(CallerMetrics {
                calls: ByOutcome::new(&self.caller_calls, &[caller, &origin]),
                wait: self.waits.with_label_values(&[&*origin]),
                responses: self
                    .responses
                    .get(&origin, true, |_| Responses::new(&self.statuses, origin.clone()).into()),
            })
        };
        let key = [&origin, " ", caller].concat();
        if caller != OTHER && self.callers.has_room(&key, configured) {
            self.callers.get(&key, configured, |_| make(caller))
        } else {
            self.other_callers.get(&origin, true, |_| make(OTHER))
        }
    }

    /// Stops exporting the labels that no series uses any more, where room is running short.
    pub fn expire(&self) {
        self.resources.expire(|metrics| {
            metrics.calls.remove();
            let _ = self.durations.remove_label_values(&metrics.calls.labels);
        });
        if self.origins.is_crowded() {
            // An origin's label is in use for as long as one of its callers' is.
            self.callers.remove_unused(|metrics| metrics.calls.remove());
            self.other_callers.remove_unused(|metrics| metrics.calls.remove());
            self.responses.remove_unused(Responses::remove);
        } else {
            self.callers.expire(|metrics| metrics.calls.remove());
        }
        self.origins.expire(|origin| {
            let _ = self.waits.remove_label_values(&[origin]);
        });
    }
}
