//! The IETF's `RateLimit` and `RateLimit-Policy` fields, and the forms of their earlier drafts.

use std::time::Duration;

use http::HeaderMap;
use sfv::{BareItem, Dictionary, FieldType, Item, List, ListEntry, Parser};

use super::{
    MAX_LIMITS, is_name,
    reply::{Reply, count, counter},
};
use crate::limiter::{Reported, Reset};

/// A longer field is not worth parsing for every reply.
const MAX_FIELD: usize = 4096;

pub fn wrote(headers: &HeaderMap) -> bool {
    headers.contains_key("ratelimit") || headers.contains_key("ratelimit-remaining")
}

/// The earliest drafts' three fields follow the pattern that is read of any vendor.
pub fn limits(reply: &Reply) -> Vec<Reported> {
    if !reply.headers.contains_key("ratelimit") {
        return Vec::new();
    }
    let mut limits = policies(reply);
    if limits.is_empty() {
        limits.extend(dictionary(reply));
    }
    limits
}

/// `RateLimit: "burst";r=50;t=30`, with `RateLimit-Policy: "burst";q=100;w=60`.
fn policies(reply: &Reply) -> Vec<Reported> {
    let states: List = field(reply, "ratelimit").unwrap_or_default();
    let policies: List = field(reply, "ratelimit-policy").unwrap_or_default();
    let mut limits: Vec<Reported> = Vec::new();
    for (name, state) in named(&states) {
        let policy = named(&policies).find(|(other, _)| *other == name).map(|(_, policy)| policy);
        let of_policy = |key: &str| policy?.params.get(key);
        // Bytes and concurrent requests are not what a budget counts.
        let counts_requests = of_policy("qu").is_none_or(|unit| word(unit) == Some("requests"));
        let is_new =
            limits.len() < MAX_LIMITS && limits.iter().all(|reported| reported.name != name);
        // A later draft calls `r` and `t` `a` and `w`.
        let of_state = |keys: [&str; 2]| keys.into_iter().find_map(|key| state.params.get(key));
        if let Some(remaining) = of_state(["r", "a"]).and_then(number)
            && counts_requests
            && is_new
        {
            let length = |value: Option<&BareItem>| reset(reply, value?);
            let limit = of_policy("q").and_then(number);
            limits.push(Reported {
                window: length(of_policy("w")).map(|window| window.time_left()),
                ..counter(name, limit, remaining, length(of_state(["t", "w"])))
            });
        }
    }
    limits
}

/// `RateLimit: limit=100, remaining=50, reset=30`.
fn dictionary(reply: &Reply) -> Option<Reported> {
    let members: Dictionary = field(reply, "ratelimit")?;
    let member = |key: &str| members.get(key).and_then(item).map(|item| &item.bare_item);
    let limit = member("limit").and_then(number);
    let reset = member("reset").and_then(|value| reset(reply, value));
    Some(counter("requests", limit, number(member("remaining")?)?, reset))
}

/// A structured field, which may span several lines.
fn field<T: FieldType>(reply: &Reply, name: &str) -> Option<T> {
    let lines: Vec<_> = reply.headers.get_all(name).iter().map(|line| line.as_bytes()).collect();
    let joined = Some(lines.join(&b',')).filter(|joined| joined.len() <= MAX_FIELD)?;
    Parser::new(&joined).parse().ok()
}

fn named(list: &List) -> impl Iterator<Item = (&str, &Item)> {
    let items = list.iter().filter_map(item);
    items.filter_map(|item| Some((word(&item.bare_item).filter(|name| is_name(name))?, item)))
}

fn item(entry: &ListEntry) -> Option<&Item> {
    match entry {
        ListEntry::Item(item) => Some(item),
        ListEntry::InnerList(_) => None,
    }
}

fn word(value: &BareItem) -> Option<&str> {
    value.as_string().map(|text| text.as_str()).or(value.as_token().map(|token| token.as_str()))
}

fn number(value: &BareItem) -> Option<u64> {
    count(value.as_integer()?.into())
}

fn reset(reply: &Reply, value: &BareItem) -> Option<Reset> {
    // The drafts say whole seconds, but some servers send decimals.
    let decimal = || Duration::try_from_secs_f64(value.as_decimal()?.into()).ok();
    let length = number(value).map(Duration::from_secs).or_else(decimal)?;
    reply.after(length, Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Vendor, vendors::tests::*};

    const IN_30_SECONDS: Option<Reset> = Some(Reset {
        after: 30_000_000_000,
        is_instant: false,
        precision: crate::limiter::Duration::from_secs(1),
    });

    fn limits(lines: Lines) -> Vec<Reported> {
        report_of(Vendor::Ietf, 200, lines).limits
    }

    #[test]
    fn each_policy_of_requests_is_a_limit() {
        let lines = [
            ("ratelimit-policy", r#""burst";q=100;w=60, "up";q=9;qu="content-bytes""#),
            ("ratelimit", r#""burst";r=50;t=30, "up";r=1, "burst";r=2"#),
            ("ratelimit", r#""daily";r=7, "bad";r=-1"#),
        ];
        let window = Some(60_000 * MS);
        let burst = Reported { window, ..counter("burst", Some(100), 50, IN_30_SECONDS) };
        assert_eq!(limits(&lines), [burst, counter("daily", None, 7, None)]);
        assert_eq!(limits(&[("ratelimit", "b;a=5;w=30")]), [counter("b", None, 5, IN_30_SECONDS)]);
        assert_eq!(limits(&[("ratelimit", "\"open;r=1")]), []);
    }

    #[test]
    fn earlier_drafts_are_read() {
        let expected = [counter("requests", Some(100), 50, IN_30_SECONDS)];
        assert_eq!(limits(&[("ratelimit", "limit=100, remaining=50, reset=30")]), expected);
        assert_eq!(limits(&[("ratelimit", "limit=100, remaining=50, reset=30.0")]), expected);
        let lines = [
            ("ratelimit-limit", "100, 100;w=60"),
            ("ratelimit-remaining", "50"),
            ("ratelimit-reset", "30"),
        ];
        let [expected] = expected;
        assert_eq!(limits(&lines), [Reported { window: Some(60_000 * MS), ..expected }]);
    }
}
