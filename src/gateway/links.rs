//! A client that follows `Location` or `Link` must stay behind the gateway, and its limits.

use http::{HeaderMap, HeaderValue, header};
use url::{Position, Url};

use crate::{
    egress::{Target, edit_values},
    model::{Origin, Upstream},
};

/// Where callers reach the gateway.
pub enum PublicAddress {
    /// A base URL without a final slash.
    Fixed(String),
    /// At each request's own `Host`.
    AsAsked { scheme: &'static str },
}

impl PublicAddress {
    fn url(&self, host: Option<&[u8]>) -> String {
        match (self, host.and_then(|host| str::from_utf8(host).ok())) {
            (Self::Fixed(url), _) => url.clone(),
            (Self::AsAsked { scheme }, Some(host)) => format!("{scheme}://{host}"),
            (Self::AsAsked { .. }, None) => String::new(),
        }
    }
}

pub fn point_at_gateway(
    headers: &mut HeaderMap,
    target: &Target<'_>,
    address: &PublicAddress,
    gateway_host: Option<&[u8]>,
) {
    let Some(upstream) = target.upstream else { return };
    let rewrite = |reference: &str| {
        let gateway = address.url(gateway_host);
        let base = Url::parse(&format!("{}{}", target.call.origin, target.uri)).ok();
        base.and_then(|base| rewritten(reference, &base, upstream, &gateway))
            .unwrap_or_else(|| reference.to_owned())
    };
    let with = |value: &HeaderValue, edit: &dyn Fn(&str) -> String| {
        let edited =
            str::from_utf8(value.as_bytes()).ok().and_then(|text| edit(text).try_into().ok());
        edited.or_else(|| Some(value.clone()))
    };
    edit_values(headers, header::LOCATION, |value| with(value, &rewrite));
    edit_values(headers, header::LINK, |value| {
        with(value, &|links| map_link_targets(links, rewrite))
    });
}

/// `None` leaves the reference as it is.
fn rewritten(reference: &str, base: &Url, upstream: &Upstream, gateway: &str) -> Option<String> {
    let url = base.join(reference).ok()?;
    let same_origin = Origin::of_url(&url).is_ok_and(|origin| origin == *upstream.url.origin());
    match upstream.url.strip(url.path()).filter(|_| same_origin) {
        Some(rest) => {
            Some(format!("{gateway}/{}{rest}{}", upstream.name, &url[Position::AfterPath..]))
        }
        // Left relative, it would be read against the gateway, and name another upstream.
        None => Url::parse(reference).is_err().then(|| url.into()),
    }
}

/// Maps each `<target>` of a `Link` header, and nothing inside its quoted parameters.
fn map_link_targets(links: &str, map: impl Fn(&str) -> String) -> String {
    let mut out = String::with_capacity(links.len());
    let (mut rest, mut quoted) = (links.chars(), false);
    while let Some(c) = rest.next() {
        out.push(c);
        match c {
            '\\' if quoted => out.extend(rest.next()),
            '"' => quoted = !quoted,
            '<' if !quoted => {
                let Some((target, after)) = rest.as_str().split_once('>') else {
                    return out + rest.as_str();
                };
                out.extend([&map(target), ">"]);
                rest = after.chars();
            }
            _ => {}
        }
    }
    out
}
