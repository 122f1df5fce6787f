//! The latest revisions, in memory, so that following the configuration costs no query.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{Control, Rejection};
use crate::{
    config::{Config, Invalid},
    store::{Revised, Revision, Store, StoreError},
};

const MAX_REVISIONS: usize = 1000;
/// The most changes kept across all revisions. The latest revision is kept however large it is.
const MAX_CHANGES: usize = 20_000;
const PRUNED: &str = "is older than the history that is kept; choose one from the history";

/// Consecutive revisions, oldest first, ending with the snapshot's revision.
#[derive(Clone, Default)]
pub struct History(VecDeque<Arc<Revised>>);

impl History {
    pub(super) async fn load(store: &Store, last: &Revision) -> Result<Self, StoreError> {
        let revisions = store.load_revisions(last, MAX_REVISIONS, MAX_CHANGES).await?;
        Ok(Self(revisions.into_iter().map(Arc::new).collect()))
    }

    /// Returns all revisions after `known` up to `last`, if they fit in the in-memory history.
    pub(super) async fn between(
        store: &Store,
        known: &Revision,
        last: &Revision,
    ) -> Result<Option<Vec<Revised>>, StoreError> {
        let count = last.since(known).and_then(|count| usize::try_from(count).ok());
        let Some(count @ ..=MAX_REVISIONS) = count else { return Ok(None) };
        let revisions = store.load_revisions(last, count, MAX_CHANGES).await?;
        Ok((revisions.len() == count).then_some(revisions))
    }

    pub(super) fn with(&self, revised: Revised) -> Self {
        self.with_all(vec![revised])
    }

    pub(super) fn with_all(&self, revisions: Vec<Revised>) -> Self {
        let mut kept = self.0.clone();
        kept.extend(revisions.into_iter().map(Arc::new));
        let mut changes: usize = kept.iter().map(|revised| revised.changes.len()).sum();
        while kept.len() > MAX_REVISIONS || (changes > MAX_CHANGES && kept.len() > 1) {
            changes -= kept.pop_front().map_or(0, |oldest| oldest.changes.len());
        }
        Self(kept)
    }

    /// The revision that follows this one, if it is in memory.
    pub fn after(&self, revision: &Revision) -> Option<&Arc<Revised>> {
        self.0.get(self.index_after(revision)?)
    }

    fn index_after(&self, revision: &Revision) -> Option<usize> {
        let base = self.0.front()?.revision.previous()?;
        usize::try_from(revision.since(&base)?).ok()
    }
}

impl Control {
    /// Keeps the stored history within `most_changes`.
    pub async fn run_pruner(self: Arc<Self>, most_changes: u32) {
        let mut snapshots = self.subscribe();
        loop {
            if let Err(error) = self.store.prune_revisions(most_changes).await {
                tracing::warn!(%error, "could not delete old revisions; the next change tries again");
            }
            // The delay batches a burst of changes into one pass.
            tokio::time::sleep(Duration::from_secs(1)).await;
            let _ = snapshots.changed().await;
        }
    }

    /// Whether the history still has a revision before this one. A read error counts as true.
    pub async fn has_older(&self, revision: &Revision) -> bool {
        let history = self.snapshot().history;
        let is_older = |number| number < revision.number();
        revision.number() > 1
            && (history.0.front().is_some_and(|oldest| is_older(oldest.revision.number()))
                || self.store.oldest_revision().await.ok().is_none_or(is_older))
    }

    /// Returns the revisions in memory, oldest first.
    pub fn recent_revisions(&self) -> Vec<Arc<Revised>> {
        self.snapshot().history.0.iter().cloned().collect()
    }

    /// Returns up to `most` revisions, newest first, from the latest or from the one before
    /// `before`. The database is read only for a page that is older than the in-memory history.
    pub async fn revisions(
        &self,
        before: Option<&Revision>,
        most: usize,
    ) -> Result<Vec<Arc<Revised>>, Rejection> {
        let Some(last) = self.last_before(before).await? else { return Ok(Vec::new()) };
        let snapshot = self.snapshot();
        Ok(match snapshot.history.index_after(&last) {
            Some(end @ 1..) => {
                snapshot.history.0.iter().take(end).rev().take(most).cloned().collect()
            }
            _ => {
                let older = self.store.load_revisions(&last, most, MAX_CHANGES).await?;
                older.into_iter().rev().map(Arc::new).collect()
            }
        })
    }

    /// Returns up to `most` revisions, newest first, whose author or changed items have `part` in
    /// their name. A revision that matches by item includes only the matching changes.
    pub async fn search_revisions(
        &self,
        before: Option<&Revision>,
        part: &str,
        most: usize,
    ) -> Result<Vec<Arc<Revised>>, Rejection> {
        if part.is_empty() {
            return self.revisions(before, most).await;
        }
        let Some(last) = self.last_before(before).await? else { return Ok(Vec::new()) };
        let found = self.store.search_revisions(&last, part, most, MAX_CHANGES).await?;
        Ok(found.into_iter().rev().map(Arc::new).collect())
    }

    async fn last_before(&self, before: Option<&Revision>) -> Result<Option<Revision>, Rejection> {
        let last = match before {
            Some(before) => {
                self.reach(before).await?;
                check_known(before, &self.snapshot().revision)
                    .map_err(|why| why.under("before"))?;
                before.previous()
            }
            None => Some(self.snapshot().revision),
        };
        Ok(last.filter(|last| last.number() > 0))
    }

    pub async fn revision(&self, revision: &Revision) -> Result<Arc<Revised>, Rejection> {
        self.reach(revision).await?;
        let snapshot = self.snapshot();
        check_known(revision, &snapshot.revision).map_err(|why| why.under("revision"))?;
        if let Some(revised) = revision.previous().and_then(|it| snapshot.history.after(&it)) {
            return Ok(revised.clone());
        }
        let stored = self.store.load_revisions(revision, 1, MAX_CHANGES).await?.pop();
        let why = match revision.number() {
            0 => "is that of an empty database, which made no change",
            _ => PRUNED,
        };
        Ok(stored.ok_or_else(|| Invalid::field("revision", why))?.into())
    }

    /// Returns the configuration as it was at that revision.
    pub async fn config_at(&self, revision: &Revision) -> Result<Config, Rejection> {
        self.reach(revision).await?;
        let snapshot = self.snapshot();
        check_known(revision, &snapshot.revision).map_err(|why| why.under("revision"))?;
        let mut config = Config::clone(&snapshot.config);
        match snapshot.history.index_after(revision) {
            Some(first) => {
                let later = snapshot.history.0.iter().skip(first).rev();
                for change in later.flat_map(|revised| &revised.changes) {
                    config.set(change.kind, &change.name, change.before.clone());
                }
            }
            None => {
                if !self.store.rewind(&mut config, &snapshot.revision, revision).await? {
                    return Err(Invalid::field("revision", PRUNED).into());
                }
            }
        }
        Ok(config)
    }
}

fn check_known(revision: &Revision, latest: &Revision) -> Result<(), Invalid> {
    match latest.since(revision) {
        Some(0..) => Ok(()),
        Some(_) => Err(format!("{revision} does not exist; the latest is {latest}").into()),
        None => Err(format!(
            "{revision} is from another database, or from before a restore; choose one from the history"
        )
        .into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Change, Kind};

    fn revision(number: i64) -> Revision {
        format!("abc-{number}").parse().unwrap()
    }

    fn history(sizes: impl IntoIterator<Item = usize>) -> History {
        let change =
            Change { kind: Kind::Caller, name: "a".parse().unwrap(), before: None, after: None };
        (1..).zip(sizes).fold(History::default(), |history, (number, size)| {
            let changes = vec![change.clone(); size];
            history.with(Revised {
                revision: revision(number),
                author: String::new(),
                at_ms: 0,
                changes,
            })
        })
    }

    #[test]
    fn keeps_a_thousand_revisions() {
        let history = history([1; 1005]);
        let after = |number| Some(history.after(&revision(number))?.revision.number());
        assert_eq!([4, 5, 1004, 1005].map(after), [None, Some(6), Some(1005), None]);
        assert!(history.after(&"def-5".parse().unwrap()).is_none());
    }

    #[test]
    fn large_revisions_push_out_older_ones_but_the_latest_stays() {
        assert_eq!(history([1, MAX_CHANGES - 1, 1]).0.len(), 2);
        assert_eq!(history([1, MAX_CHANGES + 1]).0.len(), 1);
    }
}
