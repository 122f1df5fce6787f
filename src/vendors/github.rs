//! GitHub: fixed windows for each named resource, and secondary limits that no header foretells.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use jiff::Timestamp;

use super::{
    reply::{Reply, counter},
    retry_after,
};
use crate::{
    config::{Route, VendorCall, looks_like_id},
    limiter::{self, Answer, PauseScope, Refill, Report, Reported},
};

const REMAINING: &str = "x-ratelimit-remaining";
const RESET: &str = "x-ratelimit-reset";
const REQUEST_ID: &str = "x-github-request-id";
const RESOURCE: &str = "x-ratelimit-resource";
/// What GitHub asks for after a secondary limit that names no time.
const MINUTE: limiter::Duration = limiter::Duration::from_secs(60);

/// Many vendors copy GitHub's other headers, but not its rules.
pub fn wrote(headers: &HeaderMap) -> bool {
    let is_githubs = |name: &HeaderValue| {
        ["core", "search", "code_search", "graphql"].iter().any(|known| name == known)
            || headers.contains_key("x-ratelimit-used")
    };
    headers.contains_key(REQUEST_ID) || headers.get(RESOURCE).is_some_and(is_githubs)
}

pub fn read(reply: &Reply) -> Report {
    let remaining = reply.count(REMAINING);
    let limit = remaining.map(|remaining| {
        let reset = reply.text(RESET).and_then(|text| reply.reset(text));
        let reported = counter("requests", reply.count("x-ratelimit-limit"), remaining, reset);
        Reported { refill: Refill::AtReset, ..reported }
    });
    let mut report =
        Report { bucket: reply.name(RESOURCE), limits: Vec::from_iter(limit), ..reply.report() };
    let is_secondary = remaining != Some(0);
    report.pause = match reply.status {
        // A 403 that names no time cannot be told from a lack of permission.
        StatusCode::FORBIDDEN => retry_after::pause(reply),
        StatusCode::TOO_MANY_REQUESTS if is_secondary && reply.text("retry-after").is_none() => {
            wrote(reply.headers).then_some(MINUTE)
        }
        _ => report.pause,
    };
    if report.pause.is_some() && reply.status != StatusCode::SERVICE_UNAVAILABLE {
        report.answer = Answer::Refused;
        report.pause_scope = if is_secondary { PauseScope::Account } else { PauseScope::Path };
    }
    report
}

pub fn route(method: &Method, path: &str, sent: &VendorCall) -> Route {
    // GitHub Enterprise Server puts the API under a prefix.
    let path = path.strip_prefix("/api/v3").or(path.strip_prefix("/api")).unwrap_or(path);
    let bucket = expected_bucket(path);
    // A conditional call is free if nothing has changed, which only the vendor can tell.
    let resource = match sent.is_conditional {
        true => format!("Conditional calls to {bucket}"),
        false => resource(method, path, sent.uri.query()),
    };
    Route {
        resource: Some(resource),
        bucket: Some(bucket.into()),
        scope: String::new(),
        is_free: sent.is_conditional || path == "/rate_limit",
    }
}

/// A reply that names another bucket overrules this, for its own resource.
fn expected_bucket(path: &str) -> &'static str {
    let mut segments = path.split('/').skip(1);
    match (segments.next(), segments.next()) {
        (Some("search"), Some("code")) => "code_search",
        (Some("search"), _) => "search",
        (Some("graphql"), _) => "graphql",
        (Some("scim"), _) => "scim",
        (Some("app-manifests"), _) => "integration_manifest",
        _ if path.ends_with("/audit-log") => "audit_log",
        _ if path.contains("/audit-log/streams") => "audit_log_streaming",
        _ if path.ends_with("/dependency-graph/snapshots") => "dependency_snapshots",
        _ if path.ends_with("/dependency-graph/sbom") => "dependency_sbom",
        _ if path.ends_with("/code-scanning/sarifs") => "code_scanning_upload",
        _ if path.ends_with("/runners/registration-token") => "actions_runner_registration",
        _ => "core",
    }
}

/// The path without owners' names and IDs, and the query's names, since some choose a bucket.
fn resource(method: &Method, path: &str, query: Option<&str>) -> String {
    let names = match path.split('/').nth(1) {
        Some("repos") => 1..3,
        Some("orgs" | "users" | "enterprises") => 1..2,
        _ => 0..0,
    };
    let mut resource = format!("{method} ");
    for (place, segment) in path.split('/').skip(1).enumerate() {
        let is_id = names.contains(&place) || looks_like_id(segment);
        resource.extend(["/", if is_id { "{id}" } else { segment }]);
    }
    for pair in query.into_iter().flat_map(|query| query.split('&')) {
        match pair.split('=').next().unwrap_or(pair) {
            "page" | "per_page" | "after" | "before" | "q" | "sort" | "order" => {}
            name if name.ends_with("type") => resource.extend(["&", pair]),
            name => resource.extend(["&", name]),
        }
    }
    resource
}

/// Octokit's throttling plugin ignores a 429 without these.
pub fn refusal_hints(retry_after: Duration, now: Timestamp) -> Vec<(HeaderName, HeaderValue)> {
    let at = now.as_duration().unsigned_abs().saturating_add(retry_after);
    let reset = at.as_secs().saturating_add((at.subsec_nanos() > 0).into());
    vec![
        (HeaderName::from_static(REMAINING), HeaderValue::from_static("0")),
        (HeaderName::from_static(RESET), reset.into()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Vendor, vendors::tests::*};

    fn reply(status: u16, remaining: &str, more: Lines) -> Report {
        let usual = [
            ("x-ratelimit-limit", "30"),
            (REMAINING, remaining),
            (RESET, "1800000010"),
            (RESOURCE, "search"),
        ];
        report_of(Vendor::Github, status, &[&usual, more].concat())
    }

    #[test]
    fn a_window_ends_at_an_instant() {
        let report = reply(200, "7", &[]);
        let Reported { limit, remaining, reset, .. } = report.limits[0];
        assert_eq!((limit, remaining), (Some(30), 7));
        assert_eq!(
            reset.map(|it| (it.after, it.is_instant)),
            Some((9750 * MS.as_nanos() as i64, true))
        );
        assert_eq!(report.bucket.as_deref(), Some("search"));
    }

    #[test]
    fn a_secondary_limit_pauses_everything() {
        let pause = |report: Report| (report.pause, report.pause_scope == PauseScope::Account);
        assert_eq!(pause(reply(403, "7", &[("retry-after", "2")])), (Some(2000 * MS), true));
        assert_eq!(pause(reply(403, "0", &[("retry-after", "2")])), (Some(2000 * MS), false));
        assert_eq!(pause(reply(429, "7", &[])), (Some(MINUTE), true));
        assert_eq!(pause(reply(403, "7", &[])), (None, false));
    }

    #[test]
    fn paths_name_their_resource() {
        for (path, bucket) in [
            ("/repos/a/search", "core"),
            ("/search/issues", "search"),
            ("/search/code", "code_search"),
            ("/graphql", "graphql"),
        ] {
            assert_eq!(expected_bucket(path), bucket);
        }
    }

    #[test]
    fn the_hinted_reset_is_rounded_up() {
        assert_eq!(refusal_hints(Duration::from_secs(2), now())[1].1, "1800000003");
    }
}
