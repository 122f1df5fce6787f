//! Chooses the proxy for a call, and reads the replies that a proxy makes itself.

use std::sync::Arc;

use http::{HeaderName, Response, StatusCode};

use super::{Egress, Failure, headers::basic_login};
use crate::{
    config::{Name, Origin, ProxyChoice, ProxyUrl, Upstream},
    upstream::{DialError, Proxy},
};

const SQUID_ERROR: HeaderName = HeaderName::from_static("x-squid-error");
const SQUID_LOOKUP: HeaderName = HeaderName::from_static("x-cache-lookup");
/// Squid's names for the errors that come before it has written anything to the origin.
const UNSENT_ERRORS: [&str; 6] = [
    "ERR_CACHE_ACCESS_DENIED",
    "ERR_CONNECT_FAIL",
    "ERR_DNS_FAIL",
    "ERR_FORWARDING_DENIED",
    "ERR_INVALID_URL",
    "ERR_INVALID_REQ",
];

impl Egress {
    pub fn proxy_url<'a>(
        &'a self,
        origin: &Origin,
        upstream: Option<&'a Upstream>,
    ) -> Option<&'a ProxyUrl> {
        match upstream.and_then(|upstream| upstream.proxy.as_ref()) {
            Some(ProxyChoice::Direct) => None,
            Some(ProxyChoice::Through(url)) => Some(url),
            None => self.default_proxy.for_origin(origin),
        }
    }

    /// Adds the login to the proxy's URL. `upstream` is the one that it was chosen for.
    pub(super) async fn proxy_at(
        &self,
        url: &ProxyUrl,
        upstream: Option<&Upstream>,
    ) -> Result<Arc<Proxy>, Failure> {
        let authorization = match (url.user(), url.password()) {
            (None, _) => None,
            (Some(user), Some(password)) => Some(basic_login(&user, &password)),
            (Some(user), None) => {
                let default = Name::from_static(ProxyUrl::DEFAULT_SECRET);
                let own = upstream.and_then(|upstream| upstream.proxy_password.as_ref());
                let password = self.secrets.current(own.map_or(&default, |it| &it.secret)).await?;
                Some(basic_login(&user, &password))
            }
        };
        Ok(Proxy { origin: url.origin.clone(), authorization }.into())
    }
}

/// The failure that a reply to a call in absolute form stands for, if the proxy has made it.
pub fn failure_in<B>(response: &Response<B>) -> Option<Failure> {
    let status = response.status();
    let error = response.headers().get(SQUID_ERROR).and_then(|value| value.to_str().ok());
    let is_unsent =
        |error: &str| UNSENT_ERRORS.contains(&error.split(' ').next().unwrap_or_default());
    // Squid can also deny a reply. It has then looked in its cache, as it does for any call it allows.
    let lookup = response.headers().get(SQUID_LOOKUP);
    let is_denied = error.is_some_and(|error| error.starts_with("ERR_ACCESS_DENIED"))
        && lookup.is_some_and(|lookup| lookup.as_bytes().starts_with(b"NONE"));
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || is_denied
        || error.is_some_and(is_unsent)
    {
        return Some(DialError::ProxyRefused(status).into());
    }
    error.map(|_| Failure::NoReplyToProxy(status))
}
