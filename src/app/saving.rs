//! Keeps on disk what a restart must not forget: spent quota and vendors' pauses.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Services;
use crate::{
    clock::unix_ms,
    cluster::{Cleared, News},
    config::Pause,
    limiter::Source,
    store::StoreError,
};

const LOOK_AT_ALL: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

impl Services {
    /// At the start. One of several nodes learns its quota when it joins the others.
    pub(super) async fn load_saved(&self) -> Result<(), StoreError> {
        let Self { node, store, engine, .. } = self;
        if node.is_alone() {
            let quotas = store.load_quotas().await?;
            let was_shared = quotas.iter().any(|quota| !quota.node.is_empty());
            engine.restore(quotas);
            if was_shared {
                store.save_quotas(None, &engine.quotas()).await?;
            }
        }
        self.restore_pauses(store.load_pauses().await?);
        self.sync_last_matches(0).await?;
        self.load_traffic().await
    }

    pub(super) fn restore_pauses(&self, mut pauses: Vec<Pause>) {
        let rules = self.engine.rules();
        for pause in &mut pauses {
            rules.upgrade_pause(pause, |name| self.secrets.get(name).ok());
        }
        self.engine.restore_pauses(&pauses);
    }

    /// Tells other nodes of the holds that this one has met or lifted. Gives those worth storing.
    fn share_pauses(&self) -> Vec<Pause> {
        // A shorter pause is over before a restart is.
        const WORTH_SAVING_MS: u64 = 1000;
        for id in self.engine.take_lifted() {
            self.node.tell_cleared(Cleared::Budget(id.to_string()));
        }
        let is_long = |pause: &Pause| pause.until_ms > unix_ms() + WORTH_SAVING_MS;
        let pauses = self.engine.pauses();
        let own = pauses.iter().filter(|(_, source)| *source == Source::Reply);
        let news = own.map(|(pause, _)| pause).filter(|pause| pause.is_told || is_long(pause));
        let signed = |pause: &Pause| Pause { node: self.node.id.clone(), ..pause.clone() };
        self.node.tell(News::Paused(news.take(1000).map(signed).collect()));
        pauses.into_iter().map(|(pause, _)| pause).filter(is_long).collect()
    }

    /// Commits all the grants that are wanted at once, however many budgets they are for.
    pub async fn run_grants(self: Arc<Self>) {
        let mut next_look = Instant::now();
        loop {
            let _ = tokio::time::timeout_at(next_look, self.engine.until_grants_wanted()).await;
            let all = Instant::now() >= next_look;
            if all {
                next_look = Instant::now() + LOOK_AT_ALL;
            }
            let mut grants = self.engine.request_grants(all);
            grants.iter_mut().for_each(|grant| grant.quota.node.clone_from(&self.node.id));
            if grants.is_empty() {
                continue;
            }
            let committed = self
                .priority_store
                .put_quotas(&Vec::from_iter(grants.iter().map(|grant| &grant.quota)))
                .await;
            self.engine.receive_grants(&grants, committed.is_ok());
            if let Err(error) = committed {
                tracing::error!(%error, "could not commit quota");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }

    pub async fn run_pause_saver(self: Arc<Self>) {
        let mut saved_any = true;
        loop {
            self.engine.until_pauses_change().await;
            loop {
                let pauses = self.share_pauses();
                let saved = if saved_any || !pauses.is_empty() {
                    self.store.save_pauses(&pauses).await
                } else {
                    Ok(())
                };
                tokio::time::sleep(AFTER_FAILURE).await;
                match saved {
                    Ok(()) => break saved_any = !pauses.is_empty(),
                    Err(error) => {
                        tracing::warn!(%error, "could not store vendors' pauses; trying again")
                    }
                }
            }
        }
    }

    /// At a clean stop: saves all that is only in memory.
    pub async fn close(&self) -> Result<(), StoreError> {
        self.save_traffic().await;
        let mut quotas = self.engine.quotas();
        quotas.iter_mut().for_each(|quota| quota.node.clone_from(&self.node.id));
        let quotas = self.store.save_quotas(Some(&self.node.id), &quotas).await;
        let pauses = self.store.save_pauses(&self.share_pauses()).await;
        let ids = self.ids.give_back().await;
        if let Err(error) = self.sync_last_matches(0).await {
            tracing::warn!(%error, "could not store when rules last matched");
        }
        self.close_stores().await;
        quotas.and(pauses).and(ids)
    }
}
