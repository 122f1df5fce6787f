//! What Outweir counts: Prometheus metrics, series for the console, recent calls and alerts.

mod alerts;
mod calls;
mod exposition;
mod feed;
mod frame;
mod labels;
mod latency;
mod meters;
mod minutes;
mod outcome;
mod readings;
mod recent;
mod rule_counters;
mod slice;
mod subject;
mod survey;

use std::sync::Arc;

pub use alerts::{About, Alert, AlertKind, Alerts, Announced};
pub use calls::{CallRecord, Labels};
pub use feed::{Feed, Published};
pub use labels::{Bounded, OTHER};
pub use minutes::Minutes;
pub use outcome::{Counts, Outcome};
use parking_lot::RwLock;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector,
};
pub use readings::{AllocatorReading, BreakerReading, BudgetReading, OriginReading, Readings};
pub use recent::{MAX_RECENT, MAX_UNKNOWN, Recent, RecentCall};
pub use rule_counters::{Count, RuleCounters};
pub use slice::{Slice, SocketTally, Tally};
pub use subject::{Filter, Subject, UNROUTED};
pub use survey::{Step, Survey};

use self::{
    calls::{Account, Live},
    latency::Latencies,
    meters::{CallerMeters, ResourceMeters},
};

const SECONDS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

/// No series is ever removed, so no counter falls; each label set is bounded instead.
pub struct Telemetry {
    registry: Registry,
    calls: IntCounterVec,
    caller_calls: IntCounterVec,
    durations: HistogramVec,
    waits: HistogramVec,

    ids_issued: IntCounterVec,
    subscribers: IntGaugeVec,
    resources: Bounded<ResourceMeters>,
    origins: Bounded<str>,
    callers: Bounded<CallerMeters>,
    rules: Bounded<RuleCounters>,
    allocators: Bounded<IntCounter>,
    accounts: RwLock<foldhash::HashMap<Box<[u8]>, Arc<Account>>>,
    other: Arc<Live>,
    /// Tells this node's series from other nodes'.
    node: u64,
    pub started_ms: u64,
    pub feed: Feed,
    pub minutes: Minutes,
    pub recent: Arc<Recent>,
    pub alerts: Alerts,
}

impl Telemetry {
    /// `node` is for one of several.
    pub fn new(node: Option<u64>) -> prometheus::Result<Self> {
        let (registry, started_ms) = (Registry::new(), crate::model::unix_ms());
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let histogram = |name, help, label| {
            let options = HistogramOpts::new(name, help).buckets(SECONDS.into());
            register(&registry, HistogramVec::new(options, &[label])?)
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
            ids_issued: counter("outweir_ids_issued_total", "IDs issued.", &["allocator"])?,
            subscribers: gauge(
                &registry,
                "outweir_subscribers",
                "Open event streams and long polls.",
                &["transport"],
            )?,
            resources: Bounded::new(2000, 2000),
            origins: Bounded::new(500, 2000),
            callers: Bounded::new(2000, 10_000),
            rules: Bounded::new(0, 50_000),
            allocators: Bounded::new(0, 50_000),
            accounts: RwLock::default(),
            other: Live::new(Subject::other().into()).into(),
            node: node.unwrap_or(0),
            started_ms,
            recent: Arc::default(),
            alerts: Alerts::default(),
            feed: Feed::default(),
            minutes: Minutes::new(started_ms),
            registry,
        })
    }

    pub fn rule(&self, name: &str) -> Arc<RuleCounters> {
        self.rules.get(name, true, |_| Arc::default())
    }

    pub fn ids_issued(&self, allocator: &str) -> Arc<IntCounter> {
        self.allocators
            .get(allocator, true, |name| self.ids_issued.with_label_values(&[name]).into())
    }

    pub fn subscribers(&self, transport: &'static str) -> IntGauge {
        self.subscribers.with_label_values(&[transport])
    }

    fn origin_label(&self, origin: &str, configured: bool) -> Arc<str> {
        self.origins.get(origin, configured, |label| label.into())
    }
}

fn gauge(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> prometheus::Result<IntGaugeVec> {
    register(registry, IntGaugeVec::new(Opts::new(name, help), labels)?)
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
