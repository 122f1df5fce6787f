//! The journal's background work. None of it touches the database until an upstream has a journal.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::Journal;
use crate::{
    clock::unix_ms,
    config::Config,
    store::{JournalGap, StoreError},
    traffic::RequestId,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Entries are pruned ten times in their `keep`, but at least this often.
const LONGEST_PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// A batch holds SQLite's write lock, which a call's commit may have to wait for.
const PRUNE_BATCH: usize = 100;

impl Journal {
    /// For each upstream that has had a journal, how many of its entries are unknown.
    pub fn unresolved(&self) -> Vec<(String, u64)> {
        self.unresolved.lock().clone()
    }

    /// The span whose keys are missing, until an admin acknowledges it.
    pub async fn gap(&self) -> Result<Option<JournalGap>, StoreError> {
        if !self.may_have_gap.load(Relaxed) {
            return Ok(None);
        }
        let gap = self.store.journal_gap().await?;
        self.may_have_gap.fetch_and(gap.is_some(), Relaxed);
        Ok(gap)
    }

    /// Whether journaled calls were being refused for a gap at the last look.
    pub fn has_gap(&self) -> bool {
        self.may_have_gap.load(Relaxed)
    }

    /// Counts the unknown entries, and adds to them those of nodes that have died.
    pub async fn run_monitor(&self, config: impl Fn() -> Arc<Config>) {
        let mut retention = self.stored_retention().await;
        let mut absent = Vec::new();
        loop {
            retention.extend(retention_in(&config()));
            if !retention.is_empty() {
                // The database's absence has an alert of its own.
                let _ = self.abandon_dead_nodes(&mut absent).await;
                let _ = self.count_unresolved(retention.keys().cloned().collect()).await;
                let _ = self.gap().await;
            }
            sleep(INTERVAL).await;
        }
    }

    /// `absent` are the nodes that had no session at the last look. One look is not enough, since a
    /// restart of PostgreSQL ends every session.
    async fn abandon_dead_nodes(&self, absent: &mut Vec<String>) -> Result<(), StoreError> {
        let absent_before = std::mem::take(absent);
        if self.node.is_empty() {
            return Ok(());
        }
        let mut nodes = self.store.nodes_with_pending_entries().await?;
        nodes.retain(|node| *node != self.node);
        if !nodes.is_empty() {
            let connected = self.store.connected_nodes().await?;
            nodes.retain(|node| !connected.contains(node));
        }
        for node in nodes.iter().filter(|node| absent_before.contains(node)) {
            self.store.abandon_entries_of(node).await?;
        }
        *absent = nodes;
        Ok(())
    }

    async fn count_unresolved(&self, upstreams: Vec<String>) -> Result<(), StoreError> {
        let mut counts: BTreeMap<_, _> = upstreams.into_iter().map(|name| (name, 0)).collect();
        counts.extend(self.store.count_unresolved().await?);
        *self.unresolved.lock() = counts.into_iter().collect();
        Ok(())
    }

    /// Deletes settled entries that are older than their upstream's `keep`. An upstream that has
    /// lost its journal keeps its last setting.
    pub async fn run_pruner(&self, config: impl Fn() -> Arc<Config>) {
        let mut stored = self.stored_retention().await;
        let mut last_pruned = BTreeMap::<String, Instant>::new();
        loop {
            let mut retention = stored.clone();
            retention.extend(retention_in(&config()));
            if retention != stored && self.store.set_journal_retention(&retention).await.is_ok() {
                stored = retention.clone();
            }
            for (upstream, keep_ms) in retention {
                let interval = Duration::from_millis(keep_ms / 10).min(LONGEST_PRUNE_INTERVAL);
                if last_pruned.get(&upstream).is_some_and(|at| at.elapsed() < interval) {
                    continue;
                }
                let is_current =
                    || retention_in(&config()).get(&upstream).is_none_or(|it| *it == keep_ms);
                if let Err(error) = self.prune(&upstream, keep_ms, is_current).await {
                    tracing::warn!(%error, upstream, "could not prune the journal; trying again later");
                }
                last_pruned.insert(upstream, Instant::now());
            }
            sleep(INTERVAL).await;
        }
    }

    /// It stops as soon as `keep` is changed, since a setting that was too short may be undone.
    async fn prune(
        &self,
        upstream: &str,
        keep_ms: u64,
        is_current: impl Fn() -> bool,
    ) -> Result<(), StoreError> {
        let cutoff_ms = unix_ms().saturating_sub(keep_ms);
        let before = RequestId::first_at(cutoff_ms).to_string();
        let mut after = String::new();
        while is_current() {
            let began = Instant::now();
            let batch =
                self.store.prune_journal(upstream, [&after, &before], cutoff_ms, PRUNE_BATCH);
            let Some(last) = batch.await? else { break };
            after = last;
            // Calls get at least half of the disk's time.
            sleep(began.elapsed()).await;
        }
        Ok(())
    }

    async fn stored_retention(&self) -> BTreeMap<String, u64> {
        loop {
            match self.store.journal_retention().await {
                Ok(retention) => return retention,
                Err(_) => sleep(INTERVAL).await,
            }
        }
    }
}

fn retention_in(config: &Config) -> BTreeMap<String, u64> {
    let journaled = config.upstreams().filter_map(|upstream| {
        let keep = upstream.journal.as_ref()?.keep.duration();
        Some((upstream.name.to_string(), keep.as_millis() as u64))
    });
    journaled.collect()
}
