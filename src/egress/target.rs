use std::sync::Arc;

use http::Uri;

use crate::{
    config::{Call, ConfigDuration, Stamp, Upstream, write_resource},
    limiter::Instant,
    routing::{Matched, Rules},
};

/// A call, where it goes, and the rules that were in force when it arrived.
pub struct Target {
    pub call: Call,
    pub matched: Matched,
    pub arrived: Instant,
    pub upstream: Option<Arc<Upstream>>,
    /// The path and query to send.
    pub uri: Uri,
    pub rules: Arc<Rules>,
    /// Whether no part of the path may be shown, as for a redirect's target, which may be signed.
    pub hides_path: bool,
}

impl Target {
    /// It has no upstream's settings until `upstream` is set.
    pub fn new(call: Call, uri: Uri, rules: Arc<Rules>, arrived: Instant) -> Self {
        let matched = rules.matching(&call);
        Self { call, matched, arrived, upstream: None, uri, rules, hides_path: false }
    }

    pub(super) fn resource(&self) -> String {
        let mut resource = String::with_capacity(128);
        let hidden = if self.hides_path { u64::MAX } else { self.matched.keyed_segments() };
        let upstream = self.upstream.as_deref().or_else(|| {
            let path = self.call.path.as_deref().filter(|_| !self.hides_path)?;
            self.rules.upstream_above(&self.call.origin, path)
        });
        write_resource(&mut resource, &self.call, upstream, hidden);
        resource
    }

    /// Whether the configuration names this very origin.
    pub(super) fn is_trusted(&self) -> bool {
        self.upstream.is_some() || self.rules.named_origins().contains(&self.call.origin)
    }

    /// The upstream whose `vendor`, `budget_wait` and `account_headers` hold for the call.
    pub(super) fn vendor_settings(&self) -> Option<&Upstream> {
        self.upstream.as_deref().or_else(|| self.rules.upstream_for_budgets(&self.call))
    }

    pub(super) fn stamp(&self) -> Option<&Stamp> {
        self.upstream.as_ref()?.stamp.as_ref()
    }

    pub(super) fn response_timeout(&self) -> ConfigDuration {
        self.upstream.as_ref().map_or(Upstream::DEFAULT_TIMEOUT, |it| it.response_timeout)
    }

    pub(super) fn read_timeout(&self) -> ConfigDuration {
        self.upstream.as_ref().map_or(Upstream::DEFAULT_TIMEOUT, |it| it.read_timeout)
    }
}
