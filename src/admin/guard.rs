//! Authentication and CSRF checks, which every request to the admin port passes first.

use std::net::IpAddr;

use axum::{
    Extension,
    extract::{FromRequestParts, Request},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, Uri, header, request::Parts};

use super::{Problem, Shared, console};
use crate::{
    auth::{Bearer, Credential, FORWARDED_HOST, Throttled, after_scheme},
    config::{Author, Digest, headers::LOGIN_COOKIE},
};

/// The client's address, as reported by any trusted proxies.
#[derive(Clone, Copy)]
pub struct Source(pub IpAddr);

/// An authenticated user with a role.
#[derive(Clone)]
pub struct User {
    pub author: Author,
    pub credential: Credential,
    /// The CSRF token for this login's forms. A bearer token needs none, since browsers never send
    /// one automatically.
    pub csrf: Option<String>,
    /// The request's URI, which may name a notice for the page to show.
    pub uri: Uri,
}

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(no_token)
    }
}

pub async fn check(
    web: Shared,
    Extension(Source(source)): Extension<Source>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let is_open = matches!(path, "/healthz" | "/readyz" | "/login")
        || path.starts_with("/static/")
        || (path == "/metrics" && web.public_metrics);
    let (credential, csrf) = presented(request.headers()).unzip();
    let csrf = csrf.flatten();

    if !request.method().is_safe() && !matches!(credential, Some(Credential::Token(_))) {
        // Forms carry a CSRF token. API requests have none, so the browser's headers must show that
        // they are same-origin.
        let needs_proof = csrf.is_some() && is_for_programs(path);
        if !is_same_origin(request.headers()).unwrap_or(!needs_proof) {
            return Problem::new(
                StatusCode::FORBIDDEN,
                "this request did not come from the console's own pages",
            )
            .into_response();
        }
    }
    if let Some(credential) = credential.filter(|_| !is_open) {
        web.refresh_on_miss(credential).await;
    }
    if let Some(Credential::Token(token)) = credential {
        if is_open {
            // The token is ignored, so that a probe is never throttled and reveals nothing about
            // it.
            return next.run(request).await;
        }
        if let Err(throttled) = web.auth.throttle(token, source) {
            return retry_later(throttled, Problem::new(StatusCode::TOO_MANY_REQUESTS, throttled));
        }
    }
    match credential.and_then(|credential| Some((credential, web.auth.bearer(credential)?))) {
        Some((credential, Bearer::User(author))) => {
            let uri = request.uri().clone();
            request.extensions_mut().insert(User { author, credential, csrf, uri });
        }
        _ if is_open => {}
        Some((_, Bearer::Caller)) if path == "/metrics" => {}
        Some((_, Bearer::Caller)) => {
            let detail = "a caller's token is for the gateway; this port needs a token with a role";
            return Problem::new(StatusCode::FORBIDDEN, detail).into_response();
        }
        None if is_for_programs(path) => return no_token().into_response(),
        None => return console::to_login(request).await,
    }
    next.run(request).await
}

/// Whether a route answers with problem documents rather than pages.
pub fn is_for_programs(path: &str) -> bool {
    let path = path.trim_start_matches('/');
    path.starts_with("api/") || path.starts_with("metrics")
}

pub fn retry_later(throttled: Throttled, reply: impl IntoResponse) -> Response {
    ([(header::RETRY_AFTER, throttled.seconds)], reply).into_response()
}

pub fn no_token() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "a valid token is needed, as Authorization: Bearer TOKEN",
    )
}

fn presented(headers: &HeaderMap) -> Option<(Credential, Option<String>)> {
    if let Some(token) =
        headers.get(header::AUTHORIZATION).and_then(|value| after_scheme(value, "bearer"))
    {
        return Some((Credential::Token(Digest::of(token)), None));
    }
    let cookies = headers.get_all(header::COOKIE).into_iter();
    let mut pairs = cookies.flat_map(|list| list.as_bytes().split(|byte| *byte == b';'));
    let cookie = pairs.find_map(|pair| {
        pair.trim_ascii().strip_prefix(LOGIN_COOKIE.as_bytes())?.strip_prefix(b"=")
    })?;
    let csrf = Digest::of([b"form ", cookie].concat()).to_string();
    Some((Credential::Login(Digest::of(cookie)), Some(csrf)))
}

/// Returns `None` if the headers do not say. `SameSite` is not enough, because all ports of a host
/// are one site.
fn is_same_origin(headers: &HeaderMap) -> Option<bool> {
    if let Some(site) = headers.get("sec-fetch-site") {
        return Some(site == "same-origin");
    }
    let origin = headers.get(header::ORIGIN)?.to_str().unwrap_or_default();
    let authority = origin.split_once("://").map(|(_, authority)| authority);
    // A proxy may have moved `Host` to `X-Forwarded-Host`. A cross-site page cannot make a browser
    // send that header.
    let mut hosts = [header::HOST, FORWARDED_HOST].into_iter().filter_map(|name| headers.get(name));
    Some(authority.is_some_and(|authority| hosts.any(|host| host == authority)))
}
