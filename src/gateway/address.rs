//! The gateway's own address, as its callers see it.

use std::net::IpAddr;

use http::{HeaderMap, HeaderValue, header, uri::Authority};

use super::{reference::Absolute, request_metadata::RequestMetadata};
use crate::{auth::is_loopback_host, config::Origin};

/// Where callers reach the gateway.
pub enum PublicAddress {
    /// A base URL without a final slash.
    Fixed(String),
    /// At each request's own `Host`.
    AsAsked { scheme: &'static str },
}

impl PublicAddress {
    /// It is empty for a request with no `Host`, so that what follows it is a relative URL.
    pub(super) fn url(&self, request: &RequestMetadata) -> String {
        match (self, str::from_utf8(&request.host)) {
            (Self::Fixed(url), _) => url.clone(),
            (Self::AsAsked { scheme }, Ok(host)) if !host.is_empty() => {
                format!("{scheme}://{host}")
            }
            (Self::AsAsked { .. }, _) => String::new(),
        }
    }

    /// Whether an origin is the gateway's public one, or the one that this request was sent to.
    pub(super) fn is_at(&self, origin: &Origin, request: &RequestMetadata) -> bool {
        let host = str::from_utf8(&request.host).unwrap_or_default();
        Origin::of_authority(origin.scheme(), host).is_ok_and(|asked| asked == *origin)
            || Absolute::parse(&self.url(request)).is_some_and(|own| own.origin == *origin)
    }

    /// Removes an `Origin` that names the gateway itself, as WebSocket libraries send it, and says
    /// whether it did. One that a web page may have sent stays, and so needs a token.
    pub(super) fn take_own_origin(&self, headers: &mut HeaderMap) -> bool {
        let is_own = self.is_own_origin(headers);
        if is_own {
            headers.remove(header::ORIGIN);
        }
        is_own
    }

    fn is_own_origin(&self, headers: &HeaderMap) -> bool {
        let agent = headers.get(header::USER_AGENT);
        if agent.is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/")) {
            return false;
        }
        let origin = headers.get(header::ORIGIN).and_then(|origin| origin.to_str().ok());
        let Some(named) = origin.and_then(authority_of) else { return false };
        let is_named = |authority: &str| authority.eq_ignore_ascii_case(named);
        if matches!(self, Self::Fixed(url) if authority_of(url).is_some_and(is_named)) {
            return true;
        }
        // A page can point a name of its own at the gateway, and can change `User-Agent` in a
        // fetch. It cannot do so in a WebSocket handshake, which is its only way to send `Upgrade`.
        headers.get(header::HOST).is_some_and(|host| {
            host.to_str().is_ok_and(is_named)
                && (headers.contains_key(header::UPGRADE) || is_loopback_host(host) || is_ip(host))
        })
    }
}

fn authority_of(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split('/').next()
}

fn is_ip(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes())
        .is_ok_and(|authority| authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok())
}
