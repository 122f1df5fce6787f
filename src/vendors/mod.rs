//! What vendors say of their limits, turned into plain facts. Nothing here does IO.
//!
//! A header that is negative, huge, malformed or contradictory is left out: it is not known.

mod anthropic;
mod discord;
#[cfg(test)]
mod fuzz;
mod github;
mod ietf;
mod openai;
mod reply;
mod retry_after;
mod tokens;

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use jiff::Timestamp;
pub use tokens::model_call;

use self::reply::Reply;
use crate::{
    flow::Report,
    model::{Call, Vendor},
};

const MAX_LIMITS: usize = 8;
/// Of a bucket, a model or a limit, in bytes.
const MAX_NAME: usize = 100;

/// The budget that a call is expected to spend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Calls with one key spend one bucket, whatever the vendor turns out to call it.
    pub key: String,
    /// A guess until a reply names it. Users see it, so it holds no ID or secret.
    pub bucket: String,
    /// Splits the bucket further. It may hold a secret, so it is only ever hashed.
    pub scope: String,
}

impl Route {
    fn named(bucket: &str) -> Self {
        Self { key: bucket.to_owned(), bucket: bucket.to_owned(), scope: String::new() }
    }

    fn of_model(model: Option<&str>) -> Self {
        Self::named(model.filter(|model| is_name(model)).unwrap_or("other"))
    }
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME).contains(&text.len()) && !text.contains(char::is_control)
}

/// The vendor behind a well-known API host.
pub fn of_host(host: &str) -> Option<Vendor> {
    match host {
        "api.github.com" => Some(Vendor::Github),
        "api.openai.com" => Some(Vendor::Openai),
        "api.anthropic.com" => Some(Vendor::Anthropic),
        "discord.com" | "discordapp.com" => Some(Vendor::Discord),
        _ if host.ends_with(".api.openai.com") || host.ends_with(".openai.azure.com") => {
            Some(Vendor::Openai)
        }
        _ => None,
    }
}

/// The vendor whose scheme a reply's headers follow.
pub fn detect(headers: &HeaderMap) -> Option<Vendor> {
    let is_about_limits = |name: &str| name.as_bytes().windows(9).any(|it| it == b"ratelimit");
    if !headers.keys().any(|name| is_about_limits(name.as_str())) {
        return None;
    }
    // Discord's names include GitHub's, and some of Anthropic's replies carry OpenAI's too.
    if anthropic::wrote(headers) {
        Some(Vendor::Anthropic)
    } else if openai::wrote(headers) {
        Some(Vendor::Openai)
    } else if discord::wrote(headers) {
        Some(Vendor::Discord)
    } else if github::wrote(headers) {
        Some(Vendor::Github)
    } else {
        ietf::wrote(headers).then_some(Vendor::Ietf)
    }
}

/// What a reply that came at `now` says.
pub fn read(vendor: Vendor, status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Report {
    let reply = Reply { status, headers, now };
    let mut report = match vendor {
        Vendor::None => return Report::default(),
        Vendor::Auto => retry_after::read(&reply),
        Vendor::Github => github::read(&reply),
        Vendor::Openai => openai::read(&reply),
        Vendor::Anthropic => anthropic::read(&reply),
        Vendor::Discord => discord::read(&reply),
        Vendor::Ietf => ietf::read(&reply),
    };
    if reply.is_cached() {
        report.limits.clear();
    }
    report
        .limits
        .retain(|told| told.limit.is_none_or(|limit| limit > 0 && told.remaining <= limit));
    report.limits.truncate(MAX_LIMITS);
    report.pauses_all &= report.pause.is_some();
    report
}

/// Which budget a call will spend. `None` is the credential's only one.
pub fn route(vendor: Vendor, call: &Call, model: Option<&str>) -> Option<Route> {
    let path = call.path.as_deref().unwrap_or_default();
    match vendor {
        Vendor::Github => Some(github::route(path)),
        Vendor::Openai => Some(Route::of_model(openai::deployment(path).or(model))),
        Vendor::Anthropic => Some(anthropic::route(path, model)),
        Vendor::Discord => Some(discord::route(&call.method, path)),
        Vendor::Auto | Vendor::Ietf | Vendor::None => None,
    }
}

/// Whether the call's body may name a model.
pub fn wants_body(vendor: Vendor, call: &Call) -> bool {
    const MODEL_APIS: [&str; 4] = ["/completions", "/embeddings", "/responses", "/messages"];
    let path = call.path.as_deref().unwrap_or_default();
    call.method == Method::POST
        && match vendor {
            Vendor::Openai | Vendor::Anthropic => true,
            Vendor::Auto => MODEL_APIS.iter().any(|end| path.ends_with(end)),
            _ => false,
        }
}

/// What the vendor's SDKs need in a refusal, besides `Retry-After`, before they wait and retry.
pub fn refusal_hints(
    vendor: Vendor,
    retry_after: Duration,
    now: Timestamp,
) -> Vec<(HeaderName, HeaderValue)> {
    match vendor {
        Vendor::Github => github::refusal_hints(retry_after, now),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::Nanos;

    pub const MS: Nanos = 1_000_000;
    pub type Lines<'a> = &'a [(&'static str, &'a str)];

    /// Fri, 15 Jan 2027 08:00:00.250 GMT.
    pub fn now() -> Timestamp {
        Timestamp::from_millisecond(1_800_000_000_250).unwrap()
    }

    pub fn headers(lines: Lines) -> HeaderMap {
        lines
            .iter()
            .map(|(name, text)| (HeaderName::from_static(name), text.parse().unwrap()))
            .collect()
    }

    pub fn told(vendor: Vendor, status: u16, lines: Lines) -> Report {
        read(vendor, StatusCode::from_u16(status).unwrap(), &headers(lines), now())
    }

    #[test]
    fn vendors_are_told_by_their_headers() {
        let plain = |reset| [("x-ratelimit-remaining", "1"), ("x-ratelimit-reset", reset)];
        let cases: [(Lines, _); 8] = [
            (&[("retry-after", "1")], None),
            (&plain("30"), None),
            (&plain("1800000030"), Some(Vendor::Github)),
            (
                &[("x-ratelimit-reset-after", "1.5"), ("x-ratelimit-bucket", "a")],
                Some(Vendor::Discord),
            ),
            (&[("x-ratelimit-remaining-tokens", "1")], Some(Vendor::Openai)),
            (&[("anthropic-ratelimit-requests-remaining", "1")], Some(Vendor::Anthropic)),
            (&[("ratelimit", "\"a\";r=1")], Some(Vendor::Ietf)),
            (&[("ratelimit-remaining", "1")], Some(Vendor::Ietf)),
        ];
        for (lines, vendor) in cases {
            assert_eq!(detect(&headers(lines)), vendor, "{lines:?}");
        }
    }

    #[test]
    fn nonsense_is_not_known() {
        for (limit, remaining) in [
            ("-1", "-1"),
            ("5", "6"),
            ("0", "0"),
            ("5", ""),
            ("5", "NaN"),
            ("", "99999999999999999999"),
        ] {
            let lines = [("x-ratelimit-limit", limit), ("x-ratelimit-remaining", remaining)];
            assert_eq!(told(Vendor::Github, 200, &lines).limits, [], "{remaining} of {limit}");
        }
    }

    #[test]
    fn a_cached_reply_gives_no_limits() {
        let aged =
            |age| told(Vendor::Ietf, 200, &[("ratelimit", "a;r=1"), ("age", age)]).limits.len();
        assert_eq!((aged("0"), aged("5")), (1, 0));
    }
}
