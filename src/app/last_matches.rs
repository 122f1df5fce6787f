//! Keeps when each rule last matched across restarts, and shares it between nodes.

use std::{sync::Arc, time::Duration};

use super::Services;
use crate::{admission::LastMatches, store::StoreError};

const METADATA_KEY: &str = "last_matches";
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A rule in use is stored again only when its stored time is this many seconds behind.
const MOST_BEHIND: u64 = 60;

impl Services {
    pub async fn run_match_saver(self: Arc<Self>) {
        let mut synced = LastMatches::new();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.node.is_alone() && !is_ahead(&self.engine.last_matches(), &synced, MOST_BEHIND)
            {
                continue;
            }
            match self.sync_last_matches(MOST_BEHIND).await {
                Ok(stored) => synced = stored,
                Err(error) => tracing::debug!(%error, "could not store when rules last matched"),
            }
        }
    }

    /// Gives what is stored afterwards. If two nodes write at once, the loser writes again later.
    pub(super) async fn sync_last_matches(&self, slack: u64) -> Result<LastMatches, StoreError> {
        let text = self.store.metadata(METADATA_KEY).await?.unwrap_or_default();
        let stored = serde_json::from_str(&text).unwrap_or_default();
        let merged = self.engine.merge_last_matches(&stored);
        if !is_ahead(&merged, &stored, slack) {
            return Ok(stored);
        }
        self.store.set_metadata(METADATA_KEY, &serde_json::json!(merged).to_string()).await?;
        Ok(merged)
    }
}

fn is_ahead(own: &LastMatches, stored: &LastMatches, slack: u64) -> bool {
    own.iter().any(|(key, at)| stored.get(key).is_none_or(|old| *at > old.saturating_add(slack)))
}
