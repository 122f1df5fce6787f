//! Validates a change, giving the errors that refuse it and the warnings that accompany it.

use std::collections::HashSet;

use super::Edit;
use crate::config::{
    Change, Config, Conflict, Invalid, Item, Kind,
    lint::{Finding, GatewayAddress, Lint, stranded_rules},
};

impl Edit {
    /// Refuses near misses, except those already stored or restored from the history.
    pub(super) fn check_near_misses(&self, lint: &Lint, changes: &[Change]) -> Result<(), Invalid> {
        let mut invalid = Invalid::default();
        if !matches!(self, Self::Put(..) | Self::Apply { .. }) {
            return Ok(());
        }
        let errors = changes.iter().flat_map(|change| match &change.after {
            Some(item) => lint.new_errors(item, change.before.as_ref()),
            None => Vec::new(),
        });
        for error in errors {
            let item = (error.kind, error.name.clone());
            invalid.add(self.locate(Conflict { item, invalid: error.invalid() }));
            if invalid.is_full() {
                break;
            }
        }
        invalid.or_ok(())
    }

    /// The items that the edit's author submitted, changed or not.
    pub fn written(&self) -> &[Item] {
        match self {
            Self::Put(item, _) => std::slice::from_ref(item),
            Self::Apply { document, .. } => &document.items,
            _ => &[],
        }
    }

    /// The findings for the items that the edit writes or restores, and those it causes in others.
    pub(super) fn warnings(
        &self,
        [before, after]: [&Config; 2],
        gateway: &GatewayAddress,
        changes: &[Change],
    ) -> Vec<Finding> {
        let [old, new] = [before, after].map(|config| Lint::of_server(config, gateway));
        let restored = changes.iter().filter_map(|change| change.after.as_ref());
        let mut seen = HashSet::new();
        let mut warnings = Vec::new();
        for item in self.written().iter().chain(restored) {
            if after.get(item.kind(), item.name()).is_some()
                && seen.insert((item.kind(), item.name()))
            {
                warnings.extend(new.findings(item));
            }
        }
        if changes.iter().any(|change| matches!(change.kind, Kind::Upstream | Kind::Caller)) {
            for item in after.items().filter(|it| !seen.contains(&(it.kind(), it.name()))) {
                let mut caused = new.findings(item);
                let known = if caused.is_empty() { Vec::new() } else { old.findings(item) };
                caused.retain(|finding| !known.iter().any(|known| known.error == finding.error));
                warnings.extend(caused);
            }
            let warned: HashSet<_> = warnings.iter().map(|it| (it.kind, it.name.clone())).collect();
            let stranded = stranded_rules(before, after).into_iter();
            warnings.extend(stranded.filter(|it| !warned.contains(&(it.kind, it.name.clone()))));
        }
        warnings.extend(changes.iter().filter_map(lost_journal));
        warnings
    }
}

/// A key belongs to an upstream's name, so a rename loses it too.
fn lost_journal(change: &Change) -> Option<Finding> {
    let has_journal = |item: &&Item| matches!(item, Item::Upstream(it) if it.journal.is_some());
    let before = change.before.as_ref().filter(has_journal)?;
    let message =
        "its journal ends, so a retry of an earlier call is sent again, here or under a new name";
    let is_lost = change.after.as_ref().filter(has_journal).is_none();
    is_lost.then(|| Finding::warning(before, &["journal"], message.into()))
}
