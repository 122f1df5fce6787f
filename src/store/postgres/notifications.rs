//! Notifications of other nodes' changes. One says only that there is something to read.

use std::{convert::Infallible, time::Duration};

use sqlx::{
    Executor,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::sync::Notify;

use super::{Pool, QUICK_TIMEOUT, RECONNECT_AFTER, within};
use crate::store::StoreError;

/// Silence may also mean that the connection is cut off.
const TEST_AFTER: Duration = Duration::from_secs(2);

impl Pool {
    /// Wakes `changed` at each notification, and after each reconnect for those that were missed.
    pub async fn listen(&self, changed: &Notify) -> Infallible {
        loop {
            if let Err(error) = self.listen_once(changed).await {
                tracing::debug!(%error, "not listening to the database");
            }
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    async fn listen_once(&self, changed: &Notify) -> Result<(), StoreError> {
        // A pool of its own each time, so that a connection that hangs is in nobody's way.
        let pool = PgPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
        let pool = pool.connect_lazy_with(self.address.0.clone());
        let mut listener = within(QUICK_TIMEOUT, PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        // A paused listener would keep the server from emptying its queue of notifications.
        within(QUICK_TIMEOUT, listener.execute("SET idle_session_timeout = '30s'")).await?;
        within(QUICK_TIMEOUT, listener.listen("outweir")).await?;
        changed.notify_one();
        loop {
            let test = tokio::time::Instant::now() + TEST_AFTER;
            while let Ok(received) = tokio::time::timeout_at(test, listener.try_recv()).await {
                let Some(_) = received? else { return Ok(()) };
                changed.notify_one();
            }
            within(QUICK_TIMEOUT, listener.execute("SELECT 1")).await?;
        }
    }
}
