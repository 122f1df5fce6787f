//! Vendors with no profile. Nearly all name their headers by one pattern: a name that holds
//! `remaining`, and siblings that have `limit` or `reset` in its place.

use std::time::Duration;

use super::{
    MAX_LIMITS, MAX_NAME, ietf,
    reply::{Reply, count, counter, seconds},
};
use crate::limiter::{Report, Reported, Unit};

/// Limits on these are not a count of calls over time.
const NOT_RATES: [&str; 5] = ["concurren", "bytes", "bandwidth", "retry", "storage"];

pub fn read(reply: &Reply) -> Report {
    let mut limits = ietf::limits(reply);
    let mut bucket = None;
    for name in reply.headers.keys().map(|name| name.as_str()) {
        let is_a_rate = (name.contains("limit") || name.contains("quota"))
            && name.len() <= MAX_NAME
            && !NOT_RATES.iter().any(|word| name.contains(word));
        if !is_a_rate || limits.len() == MAX_LIMITS {
            continue;
        }
        match name.split_once("remaining") {
            Some((before, after)) => limits.extend(by_pattern(reply, before, after)),
            None if ["-bucket", "-resource", "-group"].iter().any(|end| name.ends_with(end)) => {
                bucket = reply.name(name);
            }
            None => limits.extend(as_fraction(reply, name)),
        }
    }
    Report { bucket, limits: without_repeats(limits), ..reply.report() }
}

fn by_pattern(reply: &Reply, before: &str, after: &str) -> Option<Reported> {
    let sibling = |word: &str| reply.text(&[before, word, after].concat());
    let remaining = leading_count(sibling("remaining")?)?;
    let bare_name = [before.trim_end_matches(['-', '_']), after].concat();
    let limit_text = ["limit", "max", "total"].into_iter().find_map(sibling);
    let limit_text = limit_text.or_else(|| reply.text(&bare_name));
    let used = || Some(leading_count(sibling("used")?)? + remaining);
    let limit = limit_text.and_then(leading_count).or_else(used);

    let in_milliseconds = |word| Some(seconds(sibling(word)?)? / 1000);
    let reset = match in_milliseconds("reset-ms") {
        Some(length) => reply.after(length, Duration::from_millis(1)),
        None => ["reset-after", "reset"].into_iter().find_map(|word| reply.reset(sibling(word)?)),
    };
    // A policy gives its window as `100;w=60`.
    let in_policy = |text: &str| seconds(text.split_once(";w=")?.1.split([',', ';']).next()?);
    let policy = sibling("policy").or(limit_text).filter(|text| text.matches(";w=").count() == 1);
    let stated = in_milliseconds("interval-milliseconds").or_else(|| in_policy(policy?));

    let words = [before, after].concat();
    let words: Vec<_> = words.split(['-', '_']).filter_map(distinctive).collect();
    let window = stated.filter(|length| length.as_secs() <= 86_400);
    let name = if words.is_empty() { "requests".to_owned() } else { words.join("-") };
    Some(Reported {
        unit: if words.contains(&"tokens") { Unit::Tokens } else { Unit::Requests },
        window: window.map(Into::into),
        ..counter(&name, limit, remaining, reset)
    })
}

/// A word of a header's name, unless every such header has it.
fn distinctive(word: &str) -> Option<&str> {
    let word = word.strip_suffix("limit").unwrap_or(word);
    (!matches!(word, "" | "x" | "rate")).then_some(word)
}

/// `32/40` or `api-usage=18/5000`: so many used of so many.
fn as_fraction(reply: &Reply, name: &str) -> Option<Reported> {
    let first = reply.text(name)?.split([',', ';']).next()?;
    let (used, limit) = first.rsplit('=').next()?.split_once('/')?;
    let is_usage = name.ends_with("call-limit") || first.contains("usage=");
    let (used, limit) = (leading_count(used)?, leading_count(limit)?);
    is_usage.then(|| counter("calls", Some(limit), limit.saturating_sub(used), None))
}

/// A count may have decimals, or be followed by policies.
fn leading_count(text: &str) -> Option<u64> {
    let number: f64 = text.split([',', ';']).next()?.trim().parse().ok()?;
    count(number as i64).filter(|_| number >= 0.0)
}

/// Some vendors report one limit in two forms. The one with a reset says more.
fn without_repeats(mut limits: Vec<Reported>) -> Vec<Reported> {
    limits.sort_by_key(|limit| limit.reset.is_none());
    let mut kept: Vec<Reported> = Vec::new();
    for limit in limits {
        let repeats = |other: &Reported| {
            let is_same_count = other.limit.is_some()
                && (other.limit, other.remaining) == (limit.limit, limit.remaining);
            other.name == limit.name || (is_same_count && other.unit == limit.unit)
        };
        if !kept.iter().any(repeats) {
            kept.push(limit);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use crate::{config::Vendor, vendors::tests::*};

    /// Each limit's name, size, what remains, and its reset and window in milliseconds.
    fn summary(lines: Lines) -> String {
        let limits = report_of(Vendor::Auto, 200, lines).limits;
        let each = limits.iter().map(|it| {
            let reset = it.reset.map(|reset| reset.after / MS.as_nanos() as i64);
            let window = it.window.map(|window| window.as_millis());
            format!("{} {:?} {} {reset:?} {window:?}", it.name, it.limit, it.remaining)
        });
        each.collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn a_reset_is_read_in_every_form() {
        for (reset, ms) in [
            ("30", 30_000),
            ("1.5", 1500),
            ("1m30s", 90_000),
            ("1800000010", 9750),
            ("1800000010500", 10_250),
            ("2027-01-15T08:00:10Z", 9750),
            ("2027-01-15T08:01Z", 59_750),
            ("Fri, 15 Jan 2027 08:00:10 GMT", 9750),
            ("Fri Jan 15 2027 09:00:10 GMT+0100 (Central European Standard Time)", 9750),
            ("1799999999", -1250),
        ] {
            let lines = [("x-rate-limit-remaining", "7"), ("x-rate-limit-reset", reset)];
            assert_eq!(summary(&lines), format!("requests None 7 Some({ms}) None"), "{reset}");
        }
        for reset in ["-1", "soon", "99999999999", "999999999", "1000000000", ""] {
            let lines = [("x-rate-limit-remaining", "7"), ("x-rate-limit-reset", reset)];
            assert_eq!(summary(&lines), "requests None 7 None None", "{reset}");
        }
    }

    #[test]
    fn names_are_read_by_their_pattern() {
        let cases: [(Lines, _); 8] = [
            (&[("x-minlimit-remaining", "59")], "min None 59 None None"),
            (&[("x-shopify-shop-api-call-limit", "32/40")], "calls Some(40) 8 None None"),
            (&[("x-ratelimit-limit", "100/60")], ""),
            (
                &[("x-ratelimit-used", "2"), ("x-ratelimit-remaining", "598.0")],
                "requests Some(600) 598 None None",
            ),
            (
                &[("x-acme-ratelimit-daily", "9"), ("x-acme-ratelimit-daily-remaining", "8")],
                "acme-daily Some(9) 8 None None",
            ),
            (
                &[("ratelimit-limit", "10, 10;w=1"), ("ratelimit-remaining", "5")],
                "requests Some(10) 5 None Some(1000)",
            ),
            (
                &[
                    ("x-ratelimit-limit-minute", "10"),
                    ("x-ratelimit-remaining-minute", "5"),
                    ("ratelimit-limit", "10"),
                    ("ratelimit-remaining", "5"),
                    ("ratelimit-reset", "3"),
                ],
                "requests Some(10) 5 Some(3000) None",
            ),
            (&[("x-sentry-rate-limit-concurrentremaining", "0")], ""),
        ];
        for (lines, expected) in cases {
            assert_eq!(summary(lines), expected);
        }
    }
}
