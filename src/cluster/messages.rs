use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Tombstone;
use crate::{
    admission::Usage,
    clock::unix_ms,
    config::{self, HighWaterMark, Name, Pause},
    limiter::{BreakerState, BudgetState},
    metrics::{OriginGauges, RuleCounters},
    traffic::{Alert, RecentCall, TimeBucket},
};

/// A node that has said nothing for this long is taken to be in trouble, and then forgotten.
const SILENT_AFTER_MS: u64 = 3500;
const FORGET_AFTER_MS: u64 = 300_000;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Heartbeat(Box<Heartbeat>),
    Paused(Vec<Pause>),
    Cleared(Tombstone),
    /// A node's ID.
    Stopped(String),
}

/// What one node did in the last second, and how it stands.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Heartbeat {
    pub node: NodeInfo,
    #[serde(rename = "slice")]
    pub bucket: TimeBucket,
    pub origins: Vec<OriginGauges>,
    pub calls: Vec<RecentCall>,
    pub alerts: Vec<Alert>,
    pub rules: HashMap<Name, RuleReport>,
    /// Each allocator's mark, and the IDs a second that this node draws.
    pub allocators: HashMap<Name, (HighWaterMark, f64)>,
    pub vendor_budgets: Vec<BudgetState>,
    pub tombstones: Vec<Tombstone>,
    /// The reports that have come to it since its last heartbeat, and a few older ones.
    pub followers: Vec<FollowerReport>,
    /// Its open event streams, and its long polls.
    pub subscribers: [u64; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FollowerReport {
    pub name: Name,
    /// Empty if it has applied nothing.
    pub applied: String,
    pub error: Option<String>,
    pub counts: Option<Arc<config::Usage>>,
    pub at_ms: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Node)]
pub struct NodeInfo {
    /// New at each start.
    pub id: String,
    pub host: String,
    pub gateway: String,
    pub version: String,
    /// Of the configuration that it enforces.
    pub revision: String,
    pub started_ms: u64,
    /// When it was last heard from.
    pub heard_ms: u64,
    pub calls_per_second: u64,
    pub in_flight: u64,
    pub waiting: u64,
    pub sockets: u64,
    /// What is wrong with it, if anything: `draining`, `no redis`, `no database` or `silent`.
    pub troubles: Vec<String>,
}

/// One rule on one node, or on several together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RuleReport {
    pub pass: u64,
    pub block: u64,
    pub shadow: u64,
    pub used: u64,
    pub waiting: u64,
    pub breaker: BreakerState,
}

impl RuleReport {
    pub fn new(counters: &RuleCounters, Usage { used, waiting, breaker, .. }: Usage) -> Self {
        Self {
            pass: counters.pass.get(),
            block: counters.block.get(),
            shadow: counters.shadow.get(),
            used,
            waiting,
            breaker,
        }
    }
}

/// The last message of each other node. It is empty on a server that runs alone.
#[derive(Default)]
pub struct Peers(Mutex<BTreeMap<String, Arc<Heartbeat>>>);

impl Peers {
    pub fn handle(&self, mut heartbeat: Heartbeat) {
        heartbeat.node.heard_ms = unix_ms();
        self.0.lock().insert(heartbeat.node.id.clone(), heartbeat.into());
    }

    pub fn forget(&self, node: &str) {
        self.0.lock().remove(node);
    }

    pub fn nodes(&self) -> Vec<NodeInfo> {
        let (mut peers, now) = (self.0.lock(), unix_ms());
        peers.retain(|_, heartbeat| now < heartbeat.node.heard_ms + FORGET_AFTER_MS);
        let describe = |mut node: NodeInfo| {
            if now >= node.heard_ms + SILENT_AFTER_MS {
                node.troubles = vec!["silent".into()];
                node.calls_per_second = 0;
                node.in_flight = 0;
                node.waiting = 0;
                node.sockets = 0;
            }
            node
        };
        peers.values().map(|heartbeat| describe(heartbeat.node.clone())).collect()
    }

    /// Those that are not silent.
    pub fn current(&self) -> Vec<Arc<Heartbeat>> {
        self.0
            .lock()
            .values()
            .filter(|heartbeat| unix_ms() < heartbeat.node.heard_ms + SILENT_AFTER_MS)
            .cloned()
            .collect()
    }

    /// `own` with what the other nodes know, in order.
    pub fn budgets(&self, own: Vec<BudgetState>) -> Vec<BudgetState> {
        let mut by_id: HashMap<_, _> = own.into_iter().map(|it| (it.id.clone(), it)).collect();
        for budget in self.current().iter().flat_map(|heartbeat| &heartbeat.vendor_budgets) {
            let entry = by_id.entry(budget.id.clone());
            entry.and_modify(|known| known.absorb(budget)).or_insert_with(|| budget.clone());
        }
        let mut budgets: Vec<_> = by_id.into_values().collect();
        BudgetState::sort(&mut budgets);
        budgets
    }

    /// Drops a budget from the nodes' last heartbeats. False if none has it.
    pub fn forget_budget(&self, id: &str) -> bool {
        let mut is_found = false;
        for heartbeat in self.0.lock().values_mut() {
            if heartbeat.vendor_budgets.iter().any(|budget| budget.id == id) {
                Arc::make_mut(heartbeat).vendor_budgets.retain(|budget| budget.id != id);
                is_found = true;
            }
        }
        is_found
    }

    /// `own` with the other nodes' part added.
    pub fn rule(&self, name: &Name, own: RuleReport) -> RuleReport {
        self.current().iter().filter_map(|heartbeat| heartbeat.rules.get(name)).fold(
            own,
            |sum, rule| RuleReport {
                pass: sum.pass + rule.pass,
                block: sum.block + rule.block,
                shadow: sum.shadow + rule.shadow,
                used: sum.used + rule.used,
                waiting: sum.waiting + rule.waiting,
                breaker: sum.breaker.max(rule.breaker),
            },
        )
    }
}
