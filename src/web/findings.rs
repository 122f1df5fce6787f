//! Validation's findings, with those that only a running server can make.

use super::Web;
use crate::{
    control::{Applied, Edit, Rejection},
    model::{
        Author, Item,
        lint::{Finding, Lint},
    },
};

impl Web {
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
        missing.collect()
    }
}
