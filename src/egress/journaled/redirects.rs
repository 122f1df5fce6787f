//! Redirects that make a caller send a journaled call again.

use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use crate::{
    config::{Origin, Scheme, path},
    egress::Target,
};

/// Whether it is a redirect that clients follow by sending the call again (RFC 9110, 15.4).
pub fn keeps_method(status: StatusCode, method: &Method) -> bool {
    matches!(status.as_u16(), 307 | 308)
        || (matches!(status.as_u16(), 301 | 302) && method != Method::POST)
}

/// Whether the redirect plainly leads under the upstream's `url`, where the journal sees the call.
pub fn leads_to_route(headers: &HeaderMap, target: &Target) -> bool {
    let is_on_route = |location: &HeaderValue| {
        let uri: Uri = location.to_str().ok()?.parse().ok()?;
        let url = &target.upstream.as_ref()?.url;
        let is_same_origin = match (uri.scheme_str(), uri.authority()) {
            (Some(scheme), Some(host)) => {
                Origin::of_authority(Scheme::parse(scheme)?, host.as_str()).ok()? == *url.origin()
            }
            (None, None) => !uri.path().starts_with("//"),
            _ => false,
        };
        let is_plain = !uri.path().contains('\\') && !path::climbs_out(url.strip(uri.path())?);
        Some(is_same_origin && is_plain)
    };
    let mut locations = headers.get_all(header::LOCATION).into_iter();
    // The route of an upstream that it failed over to has another journal, or none.
    !target.is_failover
        && locations.next().and_then(is_on_route) == Some(true)
        && locations.next().is_none()
}
