//! A node's ties to its database: its seat, other nodes' changes, and the alert when it is away.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};

use super::{Services, Settings};
use crate::{
    store::{Company, DataFolder, Seat, Standing, Store, StoreError},
    traffic::{About, AlertKind},
};

/// For a notification that is lost without a reconnect.
const POLL: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Holds the seat until it is dropped or left.
pub struct Tenure {
    pub standing: watch::Receiver<Standing>,
    /// The task that keeps the seat ends when this has no receiver.
    kept: Option<watch::Receiver<()>>,
    task: Option<tokio::task::JoinHandle<()>>,
}

impl Tenure {
    fn of(mut seat: Seat) -> Self {
        let ((report, standing), (keeping, kept)) =
            (watch::channel(Standing::Seated), watch::channel(()));
        let task = tokio::spawn(async move {
            tokio::select! {
                never = seat.keep(&report) => match never {},
                () = keeping.closed() => seat.leave().await,
            }
        });
        Self { standing, kept: Some(kept), task: Some(task) }
    }

    pub async fn leave(&mut self) {
        self.kept = None;
        if let Some(task) = self.task.take() {
            let _ = task.await;
        }
    }
}

pub async fn open(settings: &Settings, folder: &DataFolder) -> Result<(Store, Tenure), StoreError> {
    let Some(url) = &settings.database else {
        let standing = watch::channel(Standing::Seated).1;
        return Ok((Store::open(folder).await?, Tenure { standing, kept: None, task: None }));
    };
    let company = if settings.redis.is_some() { Company::Cluster } else { Company::Alone };
    let (store, seat) = Store::connect(&url.parse()?, company).await?;
    Ok((store, Tenure::of(seat)))
}

/// Returns when another node has started beside one that has no Redis.
pub async fn until_displaced(mut standing: watch::Receiver<Standing>) {
    if standing.wait_for(|standing| *standing == Standing::Displaced).await.is_err() {
        std::future::pending().await
    }
}

impl Services {
    pub async fn run_database_watch(self: Arc<Self>, standing: watch::Receiver<Standing>) {
        let changed = Notify::new();
        tokio::select! {
            never = self.store.listen(&changed) => match never {},
            never = self.follow(&changed) => match never {},
            never = self.alert_while_away(standing.clone()) => match never {},
            () = until_displaced(standing) => {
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

    async fn alert_while_away(&self, standing: watch::Receiver<Standing>) -> Infallible {
        let mut was_away = false;
        loop {
            let now = standing.borrow().clone();
            match &now {
                // A connection that is made again at once is no news.
                Standing::Away(why) if was_away => self.telemetry.alerts.raise(
                    AlertKind::DatabaseAway,
                    about(),
                    format!("PostgreSQL is away, so calls go on under the last rules and changes are refused: {why}"),
                ),
                _ => {}
            }
            was_away = matches!(now, Standing::Away(_));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

fn about() -> About {
    About::Database("postgresql".into())
}
