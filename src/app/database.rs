//! A node's ties to its database: its instance lock, other nodes' changes, and the alert when it is away.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};

use super::{Services, Settings};
use crate::{
    store::{DataFolder, InstanceLock, LockMode, LockStatus, Store, StoreError},
    traffic::{About, AlertKind},
};

/// For a notification that is lost without a reconnect.
const POLL: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Holds the instance lock until it is dropped or left.
pub struct LockKeeper {
    pub status: watch::Receiver<LockStatus>,
    /// The task that keeps the instance lock ends when this has no receiver.
    kept: Option<watch::Receiver<()>>,
    task: Option<tokio::task::JoinHandle<()>>,
}

impl LockKeeper {
    fn of(mut lock: InstanceLock) -> Self {
        let (report, status) = watch::channel(LockStatus::Held);
        let (keeping, kept) = watch::channel(());
        let task = tokio::spawn(async move {
            tokio::select! {
                never = lock.keep(&report) => match never {},
                () = keeping.closed() => lock.leave().await,
            }
        });
        Self { status, kept: Some(kept), task: Some(task) }
    }

    pub async fn leave(&mut self) {
        self.kept = None;
        if let Some(task) = self.task.take() {
            let _ = task.await;
        }
    }
}

pub async fn open(
    settings: &Settings,
    folder: &DataFolder,
) -> Result<(Store, LockKeeper), StoreError> {
    let Some(url) = &settings.database else {
        let status = watch::channel(LockStatus::Held).1;
        return Ok((Store::open(folder).await?, LockKeeper { status, kept: None, task: None }));
    };
    let mode = if settings.redis.is_some() { LockMode::Cluster } else { LockMode::Alone };
    let (store, lock) = Store::connect(&url.parse()?, mode).await?;
    Ok((store, LockKeeper::of(lock)))
}

/// Returns when another node has started beside one that has no Redis.
pub async fn until_displaced(mut status: watch::Receiver<LockStatus>) {
    if status.wait_for(|status| *status == LockStatus::Displaced).await.is_err() {
        std::future::pending().await
    }
}

impl Services {
    pub async fn run_database_watch(self: Arc<Self>, status: watch::Receiver<LockStatus>) {
        let changed = Notify::new();
        tokio::select! {
            never = self.store.listen(&changed) => match never {},
            never = self.follow(&changed) => match never {},
            never = self.alert_while_away(status.clone()) => match never {},
            () = until_displaced(status) => {
                tracing::error!("another node has started on this database; refusing all calls");
                self.engine.close();
            }
        }
    }

    pub async fn run_disk_watch(self: Arc<Self>) {
        loop {
            if let Some(why) = self.store.take_disk_fault().await {
                let message = format!(
                    "SQLite cannot write, as when its disk is full, so changes are refused and IDs and quotas run out: {why}"
                );
                let about = About::Database("sqlite".into());
                self.telemetry.alerts.raise(AlertKind::DatabaseAway, about, message);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn follow(&self, changed: &Notify) -> Infallible {
        loop {
            match self.auth.catch_up().await.and(self.control.catch_up().await) {
                Ok(()) => drop(tokio::time::timeout(POLL, changed.notified()).await),
                Err(error @ StoreError::Damaged(..)) => {
                    let message = format!("This node cannot follow changes: {error}");
                    self.telemetry.alerts.raise(AlertKind::DatabaseAway, about(), message);
                    tokio::time::sleep(POLL).await;
                }
                Err(_) => tokio::time::sleep(AFTER_FAILURE).await,
            }
        }
    }

    async fn alert_while_away(&self, status: watch::Receiver<LockStatus>) -> Infallible {
        let mut was_away = false;
        loop {
            let now = status.borrow().clone();
            match &now {
                // A connection that is made again at once needs no report.
                LockStatus::Away(why) if was_away => self.telemetry.alerts.raise(
                    AlertKind::DatabaseAway,
                    about(),
                    format!("PostgreSQL is away, so the last rules stay in force, changes are refused, and IDs and long rates will run out: {why}"),
                ),
                _ => {}
            }
            was_away = matches!(now, LockStatus::Away(_));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

fn about() -> About {
    About::Database("postgresql".into())
}
