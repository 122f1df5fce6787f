//! Several nodes, with the coordinator's pages in memory and a seeded delay on every message.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::task::JoinSet;

use super::*;
use crate::{
    admission::lease::{Grant, LeaseSource, Request},
    limiter::{self, BudgetPage, LeaseRecord, Source, WriteOutcome},
};

pub const NODES: usize = 3;
const COORDINATOR_DELAY: Range<f64> = 0.0002..0.003;
/// A node publishes its holds at most this often, and leaves out the short ones.
const PUBLISH_INTERVAL: f64 = 0.25;
const SHORT_HOLD_MS: u64 = 1000;

/// The delays of messages. A stall holds up all of them, as on a loaded machine.
pub struct Network {
    rng: Mutex<StdRng>,
    began: Instant,
    stalls: Vec<Range<f64>>,
}

impl Network {
    /// For a minute it stalls about twice a second, for up to `longest_stall` seconds.
    pub fn new(seed: u64, longest_stall: f64) -> Arc<Self> {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut stalls = Vec::new();
        let mut end = 0.0;
        while end < 60.0 {
            let start = end + rng.random::<f64>();
            end = start + longest_stall * rng.random::<f64>();
            stalls.push(start..end);
        }
        Arc::new(Self { rng: Mutex::new(rng), began: Instant::now(), stalls })
    }

    pub async fn delay(&self, seconds: Range<f64>) {
        let now = self.began.elapsed().as_secs_f64();
        let delay = self.rng.lock().random_range(seconds);
        let stall = self.stalls.iter().find(|stall| stall.contains(&(now + delay)));
        wait(stall.map_or(delay, |stall| stall.end - now + delay / 10.0)).await;
    }
}

#[derive(Default)]
struct StoredPage {
    version: u64,
    records: BTreeMap<usize, (Instant, LeaseRecord)>,
}

pub struct Cluster {
    pub nodes: [Arc<Gateway>; NODES],
    pub network: Arc<Network>,
    pages: Mutex<BTreeMap<Arc<str>, StoredPage>>,
}

impl Cluster {
    /// The nodes exchange leases and holds until the set of tasks is dropped.
    pub fn start(network: Arc<Network>) -> (Arc<Self>, JoinSet<()>) {
        let nodes = [(); NODES].map(|()| Gateway::start_as(Deployment::Node));
        let cluster = Arc::new(Self { nodes, network, pages: Mutex::default() });
        let mut tasks = JoinSet::new();
        for node in 0..NODES {
            tasks.spawn(cluster.clone().carry_leases(node));
            tasks.spawn(cluster.clone().publish_holds(node));
        }
        (cluster, tasks)
    }

    /// The IDs under which the nodes list budgets that have limits.
    pub fn budget_ids(&self) -> BTreeSet<String> {
        let budgets = self.nodes.iter().flat_map(|node| node.engine.budgets());
        budgets.filter(|budget| !budget.limits.is_empty()).map(|budget| budget.id).collect()
    }

    async fn carry_leases(self: Arc<Self>, node: usize) {
        let engine = &self.nodes[node].engine;
        loop {
            engine.until_lease_requested(LeaseSource::Coordinator).await;
            let requests = engine.poll_requests(LeaseSource::Coordinator, usize::MAX);
            if requests.is_empty() {
                continue;
            }
            self.network.delay(COORDINATOR_DELAY).await;
            let answer = |(gate, _, request)| (gate, self.answer(node, request));
            let grants: Vec<_> = requests.into_iter().map(answer).collect();
            self.network.delay(COORDINATOR_DELAY).await;
            engine.handle_grants(&grants);
        }
    }

    fn answer(&self, node: usize, request: Request) -> Grant {
        let mut pages = self.pages.lock();
        match request {
            Request::ReadBudget(name) => {
                let page = pages.entry(name.clone()).or_default();
                let others = page.records.iter().filter(|(writer, _)| **writer != node);
                let records = others.map(|(_, (at, record))| (at.elapsed().into(), record.clone()));
                Grant::BudgetRead(BudgetPage {
                    name,
                    version: page.version,
                    records: records.collect(),
                    peers: NODES as u32 - 1,
                })
            }
            Request::WriteBudget { name, version, record } => {
                let page = pages.entry(name).or_default();
                if page.version != version {
                    return Grant::BudgetWritten(WriteOutcome::Conflict);
                }
                page.version += 1;
                page.records.insert(node, (Instant::now(), record));
                Grant::BudgetWritten(WriteOutcome::Written)
            }
            other => panic!("no rule is in force, yet a node asked for {other:?}"),
        }
    }

    async fn publish_holds(self: Arc<Self>, node: usize) {
        let engine = &self.nodes[node].engine;
        loop {
            engine.until_pauses_change().await;
            let unix_now = limiter::Instant::from_millis((self.nodes[node].unix() * 1e3) as u64);
            let lifted = engine.take_lifted();
            let mut pauses = Vec::new();
            for (pause, source) in engine.pauses_at(|| unix_now) {
                let is_long = pause.until_ms > unix_now.as_millis() + SHORT_HOLD_MS;
                if source == Source::Reply && (pause.is_told || is_long) {
                    pauses.push(pause);
                }
            }
            for other in (0..NODES).filter(|other| *other != node) {
                let other = &self.nodes[other].engine;
                for id in &lifted {
                    other.forget_budget(id, None);
                }
                other.restore_pauses_at(&pauses, || unix_now);
            }
            wait(PUBLISH_INTERVAL).await;
        }
    }
}
