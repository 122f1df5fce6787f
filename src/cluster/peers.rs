//! What this node knows of the others.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{FoundCall, Heartbeat, Message, NodeInfo, RuleReport};
use crate::{clock::unix_ms, config::Name, limiter::BudgetState, traffic::RecentCall};

/// A node that has said nothing for this long is taken to be in trouble, and then forgotten.
const SILENT_AFTER_MS: u64 = 3500;
const FORGET_AFTER_MS: u64 = 300_000;
/// How long the other nodes have to say whether they served a call.
const FIND_TIMEOUT: Duration = Duration::from_secs(2);
/// No ID or recorded header is longer.
const MAX_ID_BYTES: usize = 1024;

/// The last message of each other node. It is empty on a server that runs alone.
pub struct Peers {
    heartbeats: Mutex<BTreeMap<String, Arc<Heartbeat>>>,
    found_calls: broadcast::Sender<FoundCall>,
}

impl Default for Peers {
    fn default() -> Self {
        Self { heartbeats: Mutex::default(), found_calls: broadcast::Sender::new(256) }
    }
}

impl Peers {
    /// The newest call on the other nodes that has `text` as one of its IDs. Heartbeats carry only
    /// so many calls, so each node is asked.
    pub async fn find_call(
        &self,
        text: &str,
        publish: &(dyn Fn(Message) + Sync),
    ) -> Option<RecentCall> {
        let mut silent: HashSet<_> = self.current().iter().map(|it| it.node.id.clone()).collect();
        if silent.is_empty() || text.len() > MAX_ID_BYTES {
            return None;
        }
        let question = rand::random();
        let mut answers = self.found_calls.subscribe();
        publish(Message::FindCall { question, text: text.into() });
        let mut calls = Vec::new();
        let collect = async {
            while !silent.is_empty() {
                match answers.recv().await {
                    Ok(found) if found.question == question => {
                        silent.remove(&found.node);
                        calls.extend(found.call);
                    }
                    Ok(_) | Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => return,
                }
            }
        };
        let _ = tokio::time::timeout(FIND_TIMEOUT, collect).await;
        calls.into_iter().map(|call| *call).max_by_key(RecentCall::request_id)
    }

    pub fn handle_found_call(&self, found: FoundCall) {
        // Nobody listens unless this node has asked.
        let _ = self.found_calls.send(found);
    }

    pub fn handle(&self, mut heartbeat: Heartbeat) {
        heartbeat.node.heard_ms = unix_ms();
        self.heartbeats.lock().insert(heartbeat.node.id.clone(), heartbeat.into());
    }

    pub fn forget(&self, node: &str) {
        self.heartbeats.lock().remove(node);
    }

    pub fn nodes(&self) -> Vec<NodeInfo> {
        let (mut peers, now) = (self.heartbeats.lock(), unix_ms());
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
        self.heartbeats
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
        for heartbeat in self.heartbeats.lock().values_mut() {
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
