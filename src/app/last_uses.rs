//! Keeps when each rule last matched and each token was last used, across restarts and nodes.

use std::{sync::Arc, time::Duration};

use super::Services;
use crate::{auth::LastUses, store::StoreError};

/// The names of the metadata that holds each set of times.
const RULES: &str = "last_matches";
const TOKENS: &str = "token_uses";
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A time is stored again only when the stored one is this many seconds behind.
const MOST_BEHIND: u64 = 60;

impl Services {
    pub async fn run_last_use_saver(self: Arc<Self>) {
        let mut sets = [RULES, TOKENS].map(|name| (name, LastUses::new()));
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for (name, synced) in &mut sets {
                if self.node.is_alone() && !is_ahead(&self.merge(name, synced), synced, MOST_BEHIND)
                {
                    continue;
                }
                match self.sync(name, MOST_BEHIND).await {
                    Ok(stored) => *synced = stored,
                    Err(error) => {
                        tracing::debug!(%error, name, "could not store the times of last use")
                    }
                }
            }
        }
    }

    pub(super) async fn sync_last_uses(&self) -> Result<(), StoreError> {
        self.sync(RULES, 0).await?;
        self.sync(TOKENS, 0).await.map(drop)
    }

    /// Gives what is stored afterwards. If two nodes write at once, the loser writes again later.
    async fn sync(&self, name: &'static str, slack: u64) -> Result<LastUses, StoreError> {
        let text = self.store.metadata(name).await?.unwrap_or_default();
        let stored = serde_json::from_str(&text).unwrap_or_default();
        let merged = self.merge(name, &stored);
        if !is_ahead(&merged, &stored, slack) {
            return Ok(stored);
        }
        self.store.set_metadata(name, &serde_json::json!(merged).to_string()).await?;
        Ok(merged)
    }

    fn merge(&self, name: &str, stored: &LastUses) -> LastUses {
        match name {
            RULES => self.engine.merge_last_matches(stored),
            _ => self.auth.merge_last_uses(stored),
        }
    }
}

fn is_ahead(own: &LastUses, stored: &LastUses, slack: u64) -> bool {
    own.iter().any(|(key, at)| stored.get(key).is_none_or(|old| *at > old.saturating_add(slack)))
}
