//! To a cookie jar, all upstreams are one host. So each cookie is given a `Path` under its own
//! upstream's route, and loses the attributes that are about the vendor's host and scheme.

use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};

use crate::{
    config::{Origin, Upstream},
    egress::edit_values,
};

const SET_COOKIE2: HeaderName = HeaderName::from_static("set-cookie2");
/// Goes before a name such as `__Host-id`, which jars accept only with `Secure` or `Path=/`.
const RENAMED: &[u8] = b"outweir-";

pub fn is_set_cookie(name: &HeaderName) -> bool {
    name == header::SET_COOKIE || name == SET_COOKIE2
}

/// Rewrites the cookies in the reply to `sent`. `gateway` is the URL at which the caller is served.
pub fn confine_all(headers: &mut HeaderMap, upstream: &Upstream, sent: &Uri, gateway: &str) {
    let scope = Scope {
        upstream,
        sent_path: sent.path(),
        gateway_path: gateway.match_indices('/').nth(2).map_or("", |(start, _)| &gateway[start..]),
        is_secure: gateway.starts_with("https:"),
    };
    for name in [header::SET_COOKIE, SET_COOKIE2] {
        edit_values(headers, name, |cookie| {
            HeaderValue::from_bytes(&scope.confine(cookie.as_bytes())?).ok()
        });
    }
}

/// Gives the cookies of a request the names under which the vendor set them.
pub fn restore_names(headers: &mut HeaderMap) {
    let has_renamed =
        |value: &HeaderValue| split(value.as_bytes()).any(|it| original(it).is_some());
    if !headers.get_all(header::COOKIE).iter().any(has_renamed) {
        return;
    }
    edit_values(headers, header::COOKIE, |value| {
        let cookies = split(value.as_bytes()).map(|cookie| original(cookie).unwrap_or(cookie));
        HeaderValue::from_bytes(&cookies.collect::<Vec<_>>().join(&b"; "[..])).ok()
    });
}

fn original(cookie: &[u8]) -> Option<&[u8]> {
    cookie.strip_prefix(RENAMED).filter(|name| name.starts_with(b"__"))
}

fn split(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b';').map(<[u8]>::trim_ascii)
}

struct Scope<'a> {
    upstream: &'a Upstream,
    sent_path: &'a str,
    /// What a load balancer puts before every route.
    gateway_path: &'a str,
    is_secure: bool,
}

impl Scope<'_> {
    /// `None` for a cookie that a jar would not have taken from the vendor.
    fn confine(&self, cookie: &[u8]) -> Option<Vec<u8>> {
        // Nothing is trimmed, since some jars read a `;` in a quoted value as a part of it.
        let mut parts = cookie.split(|byte| *byte == b';');
        let pair = parts.next()?;
        let mut out = if self.must_rename(pair) { [RENAMED, pair].concat() } else { pair.to_vec() };
        let mut path = String::new();
        let mut domain = String::new();
        for attribute in parts.filter(|attribute| !attribute.trim_ascii().is_empty()) {
            let text = String::from_utf8_lossy(attribute);
            let (name, value) = text.split_once('=').unwrap_or((&text, ""));
            let value = value.trim().trim_matches('"');
            match &*name.trim().to_ascii_lowercase() {
                "path" => path = value.to_owned(),
                "domain" => domain = value.trim_start_matches('.').to_ascii_lowercase(),
                "port" => {}
                // A jar refuses the second and third on a cookie that is not `Secure`.
                "secure" | "partitioned" if !self.is_secure => {}
                "samesite" if !self.is_secure && value.eq_ignore_ascii_case("none") => {}
                _ => {
                    out.push(b';');
                    out.extend_from_slice(attribute);
                }
            }
        }
        if !domain.is_empty() && !domain_matches(self.upstream.url.origin(), &domain) {
            return None;
        }
        let path = if path.starts_with('/') { &path } else { default_path(self.sent_path) };
        out.extend_from_slice(b"; Path=");
        out.extend_from_slice(self.gateway_path.as_bytes());
        out.extend_from_slice(self.route_of(path).as_bytes());
        Some(out)
    }

    fn must_rename(&self, pair: &[u8]) -> bool {
        let starts_with = |prefix: &[u8]| {
            pair.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        };
        starts_with(b"__Host-")
            || (!self.is_secure && (starts_with(b"__Secure-") || starts_with(b"__Http-")))
    }

    /// The gateway's path that covers the same calls as the vendor's `path`.
    fn route_of(&self, path: &str) -> String {
        let Upstream { name, url, .. } = self.upstream;
        if path_matches(url.path(), path) {
            return format!("/{name}");
        }
        match url.strip(path) {
            Some(rest) => format!("/{name}{rest}"),
            // No call of this upstream gets it, but a program can still read it from its jar.
            None => format!("/_/cookies/{name}{path}"),
        }
    }
}

/// RFC 6265, 5.1.3.
fn domain_matches(origin: &Origin, domain: &str) -> bool {
    let Some(subdomain) = origin.host().strip_suffix(domain) else { return false };
    subdomain.is_empty() || (subdomain.ends_with('.') && origin.ip().is_none())
}

/// RFC 6265, 5.1.4.
fn path_matches(request_path: &str, cookie_path: &str) -> bool {
    let Some(rest) = request_path.strip_prefix(cookie_path) else { return false };
    rest.is_empty() || rest.starts_with('/') || cookie_path.ends_with('/')
}

/// The folder of the request's path, or the last one before a `;`, which would end the attribute.
fn default_path(request_path: &str) -> &str {
    let usable = request_path.split(';').next().unwrap_or_default();
    match usable.rsplit_once('/') {
        Some((folder, _)) if !folder.is_empty() => folder,
        _ => "/",
    }
}
