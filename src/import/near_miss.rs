//! Imported rules that validation refuses as near misses, and their possible fixes.

use serde_json::Value;

use crate::config::{
    Config, Item, Name, Selector,
    lint::{Finding, Lint, Severity},
    reading::Step,
};

const SELECTORS: [&str; 2] = ["match", "counts"];

/// A refused item, and what can be imported in its place.
pub struct NearMiss {
    pub name: Name,
    pub errors: Vec<Finding>,
    /// Each fix with the text that it writes, such as `github`.
    pub fixes: Vec<(Fix, String)>,
    /// `None` leaves the item out.
    pub chosen: Option<Fix>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fix {
    /// Write the upstream or caller that each name resembles.
    Likely,
    /// Like `Likely` for callers, but treats a bare name as one sent in `Outweir-Resource`.
    Resource,
}

impl Fix {
    pub const ALL: [Self; 2] = [Self::Likely, Self::Resource];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Likely => "likely",
            Self::Resource => "resource",
        }
    }

    /// Returns the fixed item and the text written into it, if the result is valid.
    pub(super) fn apply<'a>(
        self,
        item: &Item,
        errors: &[Finding],
        config: &'a Config,
        lint: &Lint<'a>,
    ) -> Option<(Item, String)> {
        let mut fields = item.to_json();
        let mut written = Vec::new();
        for Finding { error, .. } in errors {
            let value = value_at(&mut fields, &error.path)?;
            let text = value.as_str()?;
            let meant = match self {
                _ if !is_selector(&error.path) => lint.caller_like(text)?.to_string(),
                Self::Likely => upstream_meant(text, config, lint)?.to_string(),
                Self::Resource => Selector::of_resource(text.parse().ok()?).to_string(),
            };
            *value = meant.clone().into();
            written.push(meant);
        }
        let mended = item.kind().read(&fields).ok()?;
        lint.new_errors(&mended, None).is_empty().then(|| (mended, written.join(" and ")))
    }
}

/// Writes `resource:` before each bare name that is a near miss. Returns whether there was one.
pub(super) fn mark_resources(fields: &mut Value, lint: &Lint, item: &Item) -> bool {
    let mut has_marked = false;
    for Finding { severity, error, .. } in lint.findings(item) {
        if severity == Severity::Error
            && is_selector(&error.path)
            && let Some(value) = value_at(fields, &error.path)
            && let Some(name) = value.as_str().and_then(|text| text.parse().ok())
        {
            *value = Selector::of_resource(name).to_string().into();
            has_marked = true;
        }
    }
    has_marked
}

fn upstream_meant<'a>(name: &str, config: &'a Config, lint: &Lint<'a>) -> Option<&'a Name> {
    let mut upstreams = config.upstreams();
    let on_host = upstreams.find(|it| it.url.origin().host().eq_ignore_ascii_case(name));
    on_host.map(|upstream| &upstream.name).or_else(|| lint.upstream_like(name))
}

fn is_selector(path: &[Step]) -> bool {
    matches!(path, [Step::Key(key)] if SELECTORS.contains(&key.as_str()))
}

fn value_at<'a>(fields: &'a mut Value, path: &[Step]) -> Option<&'a mut Value> {
    path.iter().try_fold(fields, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    })
}
