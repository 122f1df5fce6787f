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
mod named_paths;
mod names;
mod outcome;
mod path_tree;
mod query;
mod readings;
mod recent;
mod rule_counters;
mod seconds;
mod series;
mod slice;
mod stored;
mod subject;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::{Arc, atomic::AtomicBool};

pub use alerts::{About, Alert, AlertKind, Alerts, Announced};
pub use calls::{CallRecord, Labels};
pub use feed::{Feed, Published};
pub use labels::{Bounded, OTHER};
pub use minutes::Minutes;
pub use names::{origin_name, place_name, resource_name};
pub use outcome::{Counts, Outcome};
use parking_lot::{Mutex, RwLock};
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, core::Collector,
};
pub use readings::{AllocatorReading, BreakerReading, BudgetReading, OriginReading, Readings};
pub use recent::{MAX_RECENT, MAX_UNKNOWN, Position, Recent, RecentCall, RecentCalls};
pub use rule_counters::{Count, RuleCounters};
pub use slice::{Slice, SocketTally, Tally};
pub use subject::{Filter, NO_UPSTREAM, Subject, UNROUTED};
pub use survey::{Step, Survey};

use self::{
    calls::Handles, latency::Latencies, meters::Meters, seconds::Seconds, series::SeriesTable,
};

/// No counter falls when the configuration changes; each label set is bounded instead.
pub struct Telemetry {
    registry: Registry,
    meters: Meters,
    ids_issued: IntCounterVec,
    subscribers: IntGaugeVec,
    rules: Bounded<RuleCounters>,
    allocators: Bounded<IntCounter>,
    /// Only a call that is not found here takes the lock of `series`.
    handles: RwLock<Handles>,
    series: Mutex<SeriesTable>,
    seconds: Seconds,
    /// Tells this node's series from other nodes'.
    node: u64,
    pub started_ms: u64,
    /// Whether any node has had a call for an upstream or origin, in this run or an earlier one.
    pub has_had_calls: AtomicBool,
    pub feed: Feed,
    pub minutes: Minutes,
    pub recent: Arc<Recent>,
    pub alerts: Alerts,
}

impl Telemetry {
    /// `node` is for one of several.
    pub fn new(node: Option<u64>) -> prometheus::Result<Self> {
        Self::started_at(node, crate::config::unix_ms())
    }

    fn started_at(node: Option<u64>, started_ms: u64) -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let ids_issued = Opts::new("outweir_ids_issued_total", "IDs issued.");
        // The second before the start is closed before any call, so that there is one to show.
        let open_ms = (started_ms / 1000).saturating_sub(1) * 1000;
        Ok(Self {
            meters: Meters::new(&registry)?,
            ids_issued: register(&registry, IntCounterVec::new(ids_issued, &["allocator"])?)?,
            subscribers: gauge(
                &registry,
                "outweir_subscribers",
                "Open event streams and long polls.",
                &["transport"],
            )?,
            rules: Bounded::new(0, 50_000),
            allocators: Bounded::new(0, 50_000),
            handles: RwLock::default(),
            series: SeriesTable::new(open_ms).into(),
            seconds: Seconds::new(),
            node: node.unwrap_or(0),
            started_ms,
            has_had_calls: false.into(),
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
