use std::{sync::Arc, time::Duration};

use super::{Control, Edit};
use crate::{
    clock,
    config::{Author, Role},
};

/// The longest sleep between checks, since the wall clock can jump and the database can be down.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Control {
    /// Deletes rules as they expire. Calls ignore them from that instant, even if this is late.
    pub async fn run_expiry(self: Arc<Self>) {
        let mut changes = self.current.subscribe();
        let author = Author { name: "expires_at".into(), role: Role::Admin };
        loop {
            let first = changes
                .borrow_and_update()
                .config
                .flow_rules()
                .filter_map(|rule| rule.expires_at)
                .min();
            let left = first.map(|at| {
                Duration::try_from(clock::timestamp().duration_until(at)).unwrap_or_default()
            });
            match left {
                None => drop(changes.changed().await),
                Some(Duration::ZERO) => {
                    if let Err(error) = self.submit(&author, Edit::DropExpired).await {
                        tracing::warn!(%error, "could not delete an expired rule");
                        tokio::time::sleep(RECHECK_INTERVAL).await;
                    }
                }
                Some(left) => {
                    drop(tokio::time::timeout(left.min(RECHECK_INTERVAL), changes.changed()).await)
                }
            }
        }
    }
}
