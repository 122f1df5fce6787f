//! Validation findings, including those that need a running server.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::Web;
use crate::{
    config::{
        Author, Item, Kind, Name,
        lint::{Finding, Lint},
    },
    control::{Applied, Edit, Rejection, Snapshot},
    egress::journal_key_name,
    store::Revision,
};

type Flagged = Arc<HashSet<(Kind, Name)>>;

/// Caches which items have findings at one revision, so that a live list need not check them again.
#[derive(Default)]
pub struct FlaggedCache(Mutex<Option<(Revision, Flagged)>>);

impl Web {
    /// Missing secrets are not included, since they can change without a new revision.
    pub fn flagged(&self, snapshot: &Snapshot) -> Flagged {
        let mut cached = self.flagged.0.lock();
        if let Some((_, flagged)) = cached.as_ref().filter(|(of, _)| *of == snapshot.revision) {
            return flagged.clone();
        }
        let lint = self.control.lint(&snapshot.config);
        let items = snapshot.config.items().filter(|item| !lint.findings(item).is_empty());
        let flagged = Flagged::new(items.map(|item| (item.kind(), item.name().clone())).collect());
        *cached = Some((snapshot.revision.clone(), flagged.clone()));
        flagged
    }

    /// Makes a change. Its warnings also name the secrets that the server lacks.
    pub async fn submit(&self, author: &Author, edit: Edit) -> Result<Applied, Rejection> {
        let is_upstream = |item: &&Item| matches!(item, Item::Upstream(_));
        let mut upstreams: Vec<_> = edit.written().iter().filter(is_upstream).cloned().collect();
        let mut applied = self.control.submit(author, edit).await?;
        if upstreams.is_empty() {
            let restored = applied.changes.iter().filter_map(|change| change.after.as_ref());
            upstreams.extend(restored.filter(is_upstream).cloned());
        }
        applied.warnings.extend(upstreams.iter().flat_map(|item| self.missing_secrets(item)));
        Ok(applied)
    }

    pub fn findings(&self, lint: &Lint, item: &Item) -> Vec<Finding> {
        let mut findings = lint.findings(item);
        findings.extend(self.missing_secrets(item));
        findings
    }

    pub fn missing_secrets(&self, item: &Item) -> Vec<Finding> {
        let Item::Upstream(upstream) = item else { return Vec::new() };
        let missing = upstream.secret_fields().filter_map(|(path, name)| {
            let why = self.secrets.fault_of(name)?;
            Some(Finding::warning(item, &path, format!("{why}; until then its calls get 502")))
        });
        // On SQLite the journal makes its own secret.
        let needs_journal_key = upstream.journal.is_some() && self.store.is_shared();
        let why = needs_journal_key.then(|| self.secrets.fault_of(&journal_key_name())).flatten();
        let journal_key = why.map(|why| {
            let message =
                format!("{why}, the same on every node; until then its journaled calls get 503");
            Finding::warning(item, &["journal"], message)
        });
        missing.chain(journal_key).collect()
    }
}
