//! Takes in what other nodes have committed.

use std::{sync::Arc, time::Duration};

use tokio::sync::MutexGuard;

use super::{Control, History, Snapshot, size};
use crate::{
    config::Config,
    store::{Revision, StoreError},
};

/// While the database is silent, each change in the queue takes seconds to fail.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(5);

impl Control {
    /// Puts in force all that had been committed when it was called.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let stored = self.store.versions().await?;
        let known = self.snapshot();
        if (stored.revision, stored.tokens) != (known.revision, known.tokens_version) {
            drop(self.turn().await?);
        }
        Ok(())
    }

    /// For a client that may have `seen` this revision on another node first.
    pub async fn reach(&self, seen: &Revision) -> Result<(), StoreError> {
        match self.snapshot().revision.since(seen) {
            _ if !self.store.is_shared() => Ok(()),
            Some(0..) => Ok(()),
            Some(_) => self.catch_up().await,
            // Most likely it is another database's, which can be said without this one.
            None => self.catch_up().await.or(Ok(())),
        }
    }

    /// The right to change the snapshot, which is then the latest.
    pub(super) async fn turn(&self) -> Result<MutexGuard<'_, ()>, StoreError> {
        if !self.store.is_shared() {
            return Ok(self.writing.lock().await);
        }
        let turn = tokio::time::timeout(MAX_WAIT_FOR_TURN, self.writing.lock()).await;
        let turn = turn.map_err(|_| StoreError::Timeout)?;
        self.reload().await?;
        Ok(turn)
    }

    /// Reads only what has changed.
    pub(super) async fn reload(&self) -> Result<(), StoreError> {
        // The versions first: what is read after them is no older.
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
            snapshot.config = sharing(&config, &snapshot.config).into();
            snapshot.size = size::of(&config);
            snapshot.revision = revision;
        }
        self.publish(snapshot);
        Ok(())
    }

    /// Applies the revisions up to `last`, unless they are too many or of another history.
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

/// `new`, made of `old`'s items where they are equal, so that those are seen to be untouched.
fn sharing(new: &Config, old: &Config) -> Config {
    new.items()
        .map(|item| old.get(item.kind(), item.name()).filter(|old| *old == item).unwrap_or(item))
        .cloned()
        .collect()
}
