//! Discord: short windows, one for each bucket and channel, guild or webhook.

use http::{HeaderMap, Method, StatusCode};

use super::{
    MAX_NAME,
    reply::{Reply, counter},
};
use crate::{
    config::Route,
    limiter::{Duration, PauseScope, Refill, Report, Reported},
};

/// The pause after a ban that names no time.
const MINUTE: Duration = Duration::from_secs(60);
const BUCKET: &str = "x-ratelimit-bucket";
const RESET_AFTER: &str = "x-ratelimit-reset-after";
const GLOBAL: &str = "x-ratelimit-global";

/// Others copy some of these headers, and must not get Discord's wide pauses. Its paths tell them apart.
pub fn wrote(headers: &HeaderMap, path: &str) -> bool {
    const ROUTES: [&str; 8] = [
        "channels",
        "guilds",
        "webhooks",
        "interactions",
        "users",
        "applications",
        "gateway",
        "invites",
    ];
    let has_its_headers = headers.contains_key(GLOBAL)
        || [BUCKET, RESET_AFTER, "x-ratelimit-reset"]
            .iter()
            .all(|name| headers.contains_key(*name));
    has_its_headers && route_segments(path).next().is_some_and(|first| ROUTES.contains(&first))
}

fn route_segments(path: &str) -> impl Iterator<Item = &str> {
    let is_version = |text: &str| text.strip_prefix('v').is_some_and(|n| n.parse::<u8>().is_ok());
    path.split('/').skip(1).skip_while(move |text| *text == "api" || is_version(text))
}

pub fn read(reply: &Reply) -> Report {
    let limit = reply.count("x-ratelimit-remaining").map(|remaining| {
        let reset = [RESET_AFTER, "x-ratelimit-reset"]
            .into_iter()
            .find_map(|name| reply.reset(reply.text(name)?));
        let reported = counter("requests", reply.count("x-ratelimit-limit"), remaining, reset);
        Reported { refill: Refill::AtReset, ..reported }
    });
    let mut report =
        Report { bucket: reply.name(BUCKET), limits: Vec::from_iter(limit), ..reply.report() };
    let is_global = reply.text(GLOBAL).is_some_and(|text| text.eq_ignore_ascii_case("true"))
        || reply.text("x-ratelimit-scope") == Some("global");
    let has_limit_headers = reply.headers.keys().any(|it| it.as_str().starts_with("x-ratelimit-"));
    if reply.status == StatusCode::TOO_MANY_REQUESTS && !has_limit_headers {
        // Discord's edge has banned this address, whatever the token.
        report.pause_scope = PauseScope::Origin;
        report.pause = report.pause.or(Some(MINUTE));
    } else if is_global {
        report.pause_scope = PauseScope::Account;
    }
    report
}

pub fn route(method: &Method, path: &str) -> Route {
    let segments = route_segments(path);
    let (mut key, mut scope) = (format!("{method} "), String::new());
    let mut before = ["", ""];
    for (place, segment) in segments.enumerate() {
        let is_token = matches!(before[0], "webhooks" | "interactions");
        let is_major = matches!(before[1], "channels" | "guilds" | "webhooks" | "interactions");
        if (place == 1 && is_major) || (place == 2 && is_token) {
            scope.extend(["/", segment]);
        }
        // Invite codes and emoji can look like words.
        let is_word = !is_token
            && !matches!(before[1], "invites" | "templates" | "reactions")
            && segment.len() <= 32
            && segment.bytes().all(|byte| byte.is_ascii_lowercase() || b"@-_".contains(&byte));
        key.extend(["/", if is_word { segment } else { "{id}" }]);
        before = [before[1], segment];
    }
    // Methods and words are ASCII, so any place is a boundary.
    key.truncate(MAX_NAME);
    Route { bucket: Some(key.clone()), resource: Some(key), scope, is_free: false }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Vendor, vendors::tests::*};

    #[test]
    fn a_length_of_time_is_preferred_to_an_instant() {
        let lines = [
            ("x-ratelimit-limit", "5"),
            ("x-ratelimit-remaining", "4"),
            ("x-ratelimit-reset", "1800000009.5"),
            (RESET_AFTER, "1.25"),
            (BUCKET, "abcd1234"),
        ];
        let report = report_of(Vendor::Discord, 200, &lines);
        let reset = report.limits[0].reset.unwrap();
        assert_eq!((reset.after, reset.is_instant), (1250 * MS.as_nanos() as i64, false));
        assert_eq!(report.bucket.as_deref(), Some("abcd1234"));
    }

    #[test]
    fn only_the_global_limit_pauses_everything() {
        let all = |scope| {
            report_of(Vendor::Discord, 429, &[("retry-after", "1"), ("x-ratelimit-scope", scope)])
                .pause_scope
                == PauseScope::Account
        };
        assert_eq!(["global", "user", "shared"].map(all), [true, false, false]);
    }

    #[test]
    fn ids_and_secrets_stay_out_of_the_bucket() {
        for (path, bucket, scope) in [
            ("/api/v10/channels/12/messages/34", "POST /channels/{id}/messages/{id}", "/12"),
            ("/api/webhooks/12/secret", "POST /webhooks/{id}/{id}", "/12/secret"),
            ("/api/v10/invites/rust", "POST /invites/{id}", ""),
            ("/api/v10/users/@me", "POST /users/@me", ""),
        ] {
            let route = route(&Method::POST, path);
            assert_eq!((&*route.bucket.unwrap(), &*route.scope), (bucket, scope));
        }
    }
}
