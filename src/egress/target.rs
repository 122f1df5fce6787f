use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};

use crate::{
    admission::{Matched, Rules},
    config::{Call, HeaderSource, Upstream, Vendor, headers::linear_get, write_resource},
    limiter::Nanos,
    server::Client,
};

static ANTHROPIC_KEYS: [HeaderName; 2] =
    [header::AUTHORIZATION, HeaderName::from_static("x-api-key")];
/// Anthropic's API requires it on every call, so it tells the vendor on any host.
const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");

/// A call, and where it goes.
pub struct Target<'a> {
    pub call: Call,
    pub matched: Matched,
    pub arrived: Nanos,
    pub upstream: Option<&'a Upstream>,
    /// The path and query to send.
    pub uri: Uri,
    pub rules: &'a Arc<Rules>,
    pub client: &'a Client,
    /// The ID that the call carries, once it has one.
    pub stamp: OnceLock<HeaderValue>,
    /// Whether no part of the path may be shown, as for a redirect's target, which may be signed.
    pub hides_path: bool,
}

impl Target<'_> {
    pub(super) fn resource(&self) -> String {
        let mut resource = String::with_capacity(128);
        let hidden = if self.hides_path { u64::MAX } else { self.matched.keyed_segments() };
        let upstream = self.upstream.or_else(|| {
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

    /// Anthropic takes a key in either of two headers, and its SDKs put their placeholder in one
    /// or the other. Left beside the held key, it would be judged as a second credential.
    pub(super) fn remove_placeholder_key(&self, headers: &mut HeaderMap) {
        let Some(upstream) = self.upstream else { return };
        let holds_key = upstream.headers.iter().any(|(name, source)| {
            matches!(source, HeaderSource::Secret { .. })
                && ANTHROPIC_KEYS.iter().any(|key| name.eq_ignore_ascii_case(key.as_str()))
        });
        let is_anthropic = || {
            self.call.vendor.as_ref().is_some_and(|sent| sent.vendor == Vendor::Anthropic)
                || linear_get(headers, &ANTHROPIC_VERSION).is_some()
        };
        if holds_key && is_anthropic() {
            for name in &ANTHROPIC_KEYS {
                headers.remove(name);
            }
        }
    }
}
