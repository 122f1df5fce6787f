//! Keeps on disk what a restart must not forget: spent quota, vendors' pauses, and traffic.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Parts;
use crate::{
    cluster::{Cleared, News},
    flow::Source,
    model::{Pause, unix_ms},
    store::StoreError,
    telemetry::MAX_UNKNOWN,
};

const LOOK_AT_ALL: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

impl Parts {
    /// At the start. One of several nodes learns its quota when it joins the others.
    pub(super) async fn load_saved(&self) -> Result<(), StoreError> {
        let Self { node, store, engine, telemetry, .. } = self;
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
        let stored = store.load_unknown_calls().await?;
        stored
            .iter()
            .filter_map(|call| serde_json::from_str(call).ok())
            .for_each(|call| telemetry.recent.recall(call));
        Ok(())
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
                .store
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

    pub async fn run_minute_saver(self: Arc<Self>) {
        const RETRY: Duration = Duration::from_secs(5);
        loop {
            self.telemetry.minutes.until_unsaved().await;
            while let Err(error) = self.save_minutes().await {
                tracing::warn!(%error, "could not store a minute of traffic; trying again");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn save_minutes(&self) -> Result<(), StoreError> {
        while let Some(minute) = self.telemetry.minutes.oldest_unsaved() {
            self.store.add_minute(minute.start_ms, &minute.bytes).await?;
            self.telemetry.minutes.mark_saved(&minute);
        }
        Ok(())
    }

    pub async fn run_unknown_saver(self: Arc<Self>) {
        loop {
            self.telemetry.recent.until_unsaved().await;
            let parts = self.clone();
            // A task of its own, so that a stop cannot drop calls that have been taken.
            let _ = tokio::spawn(async move { parts.save_unknown().await }).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn save_unknown(&self) {
        let calls = self.telemetry.recent.take_unsaved();
        let rows: Vec<_> =
            calls.iter().map(|call| (call.at_us, serde_json::json!(call).to_string())).collect();
        if !rows.is_empty()
            && let Err(error) = self.store.add_unknown_calls(&rows, MAX_UNKNOWN).await
        {
            tracing::warn!(%error, "could not store unknown outcomes; trying again");
            self.telemetry.recent.return_unsaved(calls);
        }
    }

    async fn save_traffic(&self) {
        self.save_unknown().await;
        self.telemetry.close_second(unix_ms().next_multiple_of(1000), &mut self.origins());
        self.telemetry.minutes.close();
        if let Err(error) = self.save_minutes().await {
            tracing::warn!(%error, "could not store the last minutes of traffic");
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
        self.store.close().await;
        quotas.and(pauses).and(ids)
    }
}

#[cfg(test)]
mod tests {
    use sqlx::{Connection, SqliteConnection};

    use super::*;
    use crate::app::{App, Settings};

    #[tokio::test]
    async fn a_minute_whose_write_fails_is_written_later() {
        let folder = tempfile::tempdir().unwrap();
        let app = App::start(Settings::new(folder.path().into())).await.unwrap();
        let file = folder.path().join("outweir.db");
        let mut database = SqliteConnection::connect(file.to_str().unwrap()).await.unwrap();
        let mut run = async |sql: &'static str| sqlx::raw_sql(sql).execute(&mut database).await;
        run("ALTER TABLE minutes RENAME TO away").await.unwrap();
        let (minutes, store) = (&app.parts.telemetry.minutes, &app.parts.store);
        minutes.close();
        tokio::time::sleep(Duration::from_millis(500)).await;
        let minute = minutes.oldest_unsaved().unwrap();
        run("ALTER TABLE away RENAME TO minutes").await.unwrap();
        let saved = async {
            while minutes.oldest_unsaved().is_some() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), saved).await.unwrap();
        let (mut copies, span_ms) = (0, minute.start_ms..minute.start_ms + 1);
        store
            .read_minutes(span_ms, |bytes| copies += u8::from(bytes == minute.bytes))
            .await
            .unwrap();
        assert_eq!(copies, 1);
        app.stop().await.unwrap();
    }
}
