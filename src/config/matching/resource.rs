use std::fmt::Write;

use super::{Call, path};
use crate::config::Upstream;

/// A longer path ends in `/…`, which bounds the size of a label.
const MAX_SEGMENTS: usize = 12;

/// Appends the call's resource, `METHOD:origin/path`, with nothing in it that identifies a record.
/// `hidden` has a bit for each further segment that must not be shown.
pub fn write_resource(out: &mut String, call: &Call, upstream: Option<&Upstream>, hidden: u64) {
    let method = call.method.as_str();
    out.push_str(if method.len() <= 20 { method } else { "OTHER" });
    out.push(':');
    out.push_str(call.origin.as_str());
    let Some(path) = &call.path else { return };
    if !upstream.is_some_and(|upstream| write_template(out, path, upstream)) {
        write_masked(out, path, hidden);
    }
    if path.is_empty() && !out.ends_with('/') {
        out.push('/');
    }
}

/// Whether one of the upstream's `resources` names this canonical path.
pub fn has_template(upstream: &Upstream, path: &str) -> bool {
    let below_base = path.strip_prefix(upstream.url.canonical_path()).unwrap_or(path);
    upstream.resources.iter().any(|it| it.matches(path) || it.matches(below_base))
}

/// A template may be written from the origin's root or from the upstream's `url`.
fn write_template(out: &mut String, path: &str, upstream: &Upstream) -> bool {
    let base = upstream.url.canonical_path();
    let below_base = path.strip_prefix(base).unwrap_or(path);
    for template in &upstream.resources {
        if !template.matches(path) {
            if !template.matches(below_base) {
                continue;
            }
            write_masked(out, base, 0);
        }
        let _ = write!(out, "{template}");
        return true;
    }
    false
}

fn write_masked(out: &mut String, path: &str, hidden: u64) {
    for (position, segment) in path::segments(path).enumerate() {
        if position == MAX_SEGMENTS {
            return out.push_str("/…");
        }
        out.push('/');
        out.push_str(if hidden >> position & 1 == 1 || looks_like_id(segment) {
            "{id}"
        } else {
            segment
        });
    }
}

/// Prefers false positives, since a template can name a segment that is mistaken for an ID.
pub fn looks_like_id(segment: &str) -> bool {
    let bytes = segment.as_bytes();
    // The digits of a percent-escape say nothing about the text.
    if bytes.len() < 8 && bytes.iter().all(u8::is_ascii_alphabetic) {
        return false;
    }
    let unescaped = segment.split('%').enumerate().map(|(i, part)| match i {
        0 => part,
        _ => part.get(2..).unwrap_or_default(),
    });
    let digits = unescaped.flat_map(str::bytes).filter(u8::is_ascii_digit).count();
    let is_number = |word: &[u8]| !word.is_empty() && word.iter().all(u8::is_ascii_digit);
    let is_random = |word: &[u8]| {
        let count = |kind: fn(&u8) -> bool| word.iter().filter(|byte| kind(byte)).count();
        let numerals = count(u8::is_ascii_digit);
        let capitals = count(u8::is_ascii_uppercase);
        let hexadecimal = word.len() >= 8 && word.iter().all(u8::is_ascii_hexdigit);
        hexadecimal || (word.len() >= 10 && (numerals > 0 || capitals * 3 >= word.len()))
    };
    bytes.len() > 40
        || digits >= 3
        || bytes.iter().any(|byte| matches!(byte, b'@' | b'='))
        || bytes.split(|byte| matches!(byte, b'_' | b'.' | b',')).any(is_number)
        || bytes.split(|byte| !byte.is_ascii_alphanumeric()).any(is_random)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ids_are_hidden_and_words_are_kept() {
        for id in [
            "7",
            "7.json",
            "order_42",
            "3f2504e0-4f89-11d3-9a0c-0305e82c3301",
            "cus_NffrFeUfNV2Hib",
            "sk_live_aBcDeFgHiJkL",
            "deadbeef",
            "ada@example.com",
            "+15551234567",
            "x;session=abc",
        ] {
            assert!(looks_like_id(id), "{id}");
        }
        for word in [
            "v1",
            "oauth2",
            "v1beta1",
            "payment_intents",
            "gpt-4o",
            "getUserProfile",
            "caf%C3%A9%20b",
        ] {
            assert!(!looks_like_id(word), "{word}");
        }
    }

    #[test]
    fn templates_come_first_from_either_root() {
        let fields = json!({"name": "a", "url": "https://a.test/v1",
                            "resources": ["/users/{user}", "/v1/teams/{team}"]});
        let upstream = Upstream::read(&fields).unwrap();
        for (path, expected) in [
            ("/v1/users/ada", "GET:https://a.test/v1/users/{user}"),
            ("/v1/teams/red", "GET:https://a.test/v1/teams/{team}"),
            ("/v1/items/12/parts", "GET:https://a.test/v1/items/{id}/parts"),
        ] {
            let origin = upstream.url.origin().clone();
            let call =
                Call { method: http::Method::GET, path: Some(path.into()), ..Call::tunnel(origin) };
            let mut resource = String::new();
            write_resource(&mut resource, &call, Some(&upstream), 0);
            assert_eq!(resource, expected);
        }
    }
}
