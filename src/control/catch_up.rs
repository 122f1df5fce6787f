//! Loads the changes that other nodes have committed.

use std::{sync::Arc, time::Duration};

use tokio::sync::MutexGuard;

use super::{Control, History, Snapshot, size};
use crate::{
    config::Config,
    store::{Revision, StoreError},
};

/// The wait is bounded, because each queued change takes seconds to fail while the database is
/// down.
const WRITE_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

impl Control {
    /// Puts in force everything that was committed before this call.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let stored = self.store.versions().await?;
        let known = self.snapshot();
        if (stored.revision, stored.tokens) != (known.revision, known.tokens_version) {
            drop(self.lock_for_write().await?);
        }
        Ok(())
    }

    /// Catches up if a client has `seen` a newer revision, which it may have got from another node.
    pub async fn reach(&self, seen: &Revision) -> Result<(), StoreError> {
        match self.snapshot().revision.since(seen) {
            _ if !self.store.is_shared() => Ok(()),
            Some(0..) => Ok(()),
            Some(_) => self.catch_up().await,
            // The revision is probably from another database. Reporting that does not need this
            // database, so a read error is ignored.
            None => self.catch_up().await.or(Ok(())),
        }
    }

    /// Takes the write lock and brings the snapshot up to date.
    pub(super) async fn lock_for_write(&self) -> Result<MutexGuard<'_, ()>, StoreError> {
        if !self.store.is_shared() {
            return Ok(self.writing.lock().await);
        }
        let guard = tokio::time::timeout(WRITE_LOCK_TIMEOUT, self.writing.lock()).await;
        let guard = guard.map_err(|_| StoreError::Timeout)?;
        self.reload().await?;
        Ok(guard)
    }

    /// Reads only what has changed.
    pub(super) async fn reload(&self) -> Result<(), StoreError> {
        // The versions are read first, so that the data read afterwards is at least as new.
        let stored = self.store.versions().await?;
        let mut snapshot = self.snapshot();
        let is_first = snapshot.revision == Revision::default();
        let has_new_tokens = is_first || stored.tokens != snapshot.tokens_version;
        if !has_new_tokens && stored.revision == snapshot.revision {
            return Ok(());
        }
        if has_new_tokens {
            let tokens = self.store.load_tokens().await?.into_iter();
            let tokens = tokens.map(|stored| (stored.token.name.clone(), stored));
            snapshot.tokens = Arc::new(tokens.collect());
            snapshot.tokens_version = stored.tokens;
        }
        if stored.revision != snapshot.revision
            && !self.replay(&mut snapshot, &stored.revision).await?
        {
            let (revision, config) = self.store.load_config().await?;
            snapshot.history = History::load(&self.store, &revision).await?.into();
            snapshot.config = reuse_equal_items(&config, &snapshot.config).into();
            snapshot.size = size::of(&config);
            snapshot.revision = revision;
        }
        self.publish(snapshot);
        Ok(())
    }

    /// Applies the revisions up to `last`, unless there are too many or they are from another
    /// history.
    async fn replay(&self, snapshot: &mut Snapshot, last: &Revision) -> Result<bool, StoreError> {
        let Some(missed) = History::between(&self.store, &snapshot.revision, last).await? else {
            return Ok(false);
        };
        let config = Arc::make_mut(&mut snapshot.config);
        for revised in &missed {
            snapshot.size = size::after(snapshot.size, &revised.changes);
            for change in &revised.changes {
                config.set(change.kind, &change.name, change.after.clone());
            }
        }
        snapshot.history = snapshot.history.with_all(missed).into();
        snapshot.revision = last.clone();
        Ok(true)
    }
}

/// Rebuilds `new` with `old`'s items where they are equal, so that those are seen as unchanged.
fn reuse_equal_items(new: &Config, old: &Config) -> Config {
    new.items()
        .map(|item| old.get(item.kind(), item.name()).filter(|old| *old == item).unwrap_or(item))
        .cloned()
        .collect()
}
