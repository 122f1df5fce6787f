//! The headers that a call's record keeps.

use std::{borrow::Cow, collections::BTreeMap};

use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};

const MAX_VALUE_BYTES: usize = 256;
/// A repeated header could otherwise make one record large.
const MAX_BYTES: usize = 8 << 10;
const MAX_VENDOR_IDS: usize = 4;
const MAX_VENDOR_ID_NAME_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Request,
    Reply,
}

/// Lines of `>name:value` for the request and `<name:value` for the reply. Most calls have a
/// vendor's request ID, and this form takes one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedHeaders(String);

impl RecordedHeaders {
    /// Keeps the headers that are `wanted` and, of a reply, the vendor's request IDs.
    pub fn keep(&mut self, side: Side, headers: &HeaderMap, wanted: &[String]) {
        if side == Side::Request && wanted.is_empty() {
            return;
        }
        let mut vendor_ids = 0;
        for (name, value) in headers {
            if wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(name.as_str())) {
                self.push(side, name, value.as_bytes());
            } else if side == Side::Reply && vendor_ids < MAX_VENDOR_IDS && is_vendor_id(name) {
                vendor_ids += 1;
                self.push(side, name, value.as_bytes());
            }
        }
    }

    fn push(&mut self, side: Side, name: &HeaderName, value: &[u8]) {
        if self.0.len() >= MAX_BYTES {
            return;
        }
        let value = without_query(value);
        let value = String::from_utf8_lossy(&value[..value.len().min(MAX_VALUE_BYTES)]);
        let mark = if side == Side::Request { ">" } else { "<" };
        self.0.reserve_exact(name.as_str().len() + value.len() + 3);
        self.0.extend([mark, name.as_str(), ":", &value, "\n"]);
    }

    /// Adds those of `later` that are new.
    pub fn followed_by(mut self, later: &Self) -> Self {
        for line in later.0.split_inclusive('\n') {
            if self.0.len() < MAX_BYTES && !self.0.split_inclusive('\n').any(|it| it == line) {
                self.0.push_str(line);
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each with its name, in lower case, and its value.
    pub fn iter(&self) -> impl Iterator<Item = (Side, &str, &str)> {
        self.0.split_terminator('\n').filter_map(|line| {
            let (mark, line) = line.split_at_checked(1)?;
            let (name, value) = line.split_once(':')?;
            Some((if mark == ">" { Side::Request } else { Side::Reply }, name, value))
        })
    }

    /// Each name once. Its different values are joined by commas, as HTTP joins them.
    pub fn by_name(&self) -> BTreeMap<&str, Cow<'_, str>> {
        let mut joined = BTreeMap::new();
        for (_, name, value) in self.iter() {
            let values: &mut Cow<'_, str> = joined.entry(name).or_insert(value.into());
            if *values != value && !values.split(", ").any(|known| known == value) {
                values.to_mut().extend([", ", value]);
            }
        }
        joined
    }
}

/// Whether vendors put in it the ID that their support asks for.
fn is_vendor_id(name: &HeaderName) -> bool {
    const ENDINGS: [&str; 6] =
        ["request-id", "requestid", "req-id", "correlation-id", "debug-id", "trace-id"];
    let name = name.as_str();
    if name.ends_with("id") && name.len() <= MAX_VENDOR_ID_NAME_BYTES {
        return ENDINGS.iter().any(|ending| name.ends_with(ending));
    }
    matches!(name, "cf-ray" | "pspreference")
}

/// A header such as `Location` or `Link` holds a URL, whose query may hold secrets.
fn without_query(value: &[u8]) -> &[u8] {
    let Some(mark) = value.iter().position(|byte| *byte == b'?') else { return value };
    let (before, query) = value.split_at(mark);
    if before.contains(&b'/') || query.contains(&b'=') { before } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_wanted_headers_and_vendors_ids_are_kept_and_no_query() {
        let wanted = ["X-Order".to_owned(), "Location".to_owned()];
        let mut recorded = RecordedHeaders::default();
        let request = [("x-order", "why? 7"), ("x-request-id", "mine"), ("authorization", "k")];
        recorded.keep(Side::Request, &map(&request), &wanted);
        let reply = [
            ("x-order", "why? 7"),
            ("x-order", "8"),
            ("location", "https://a.test/x?signature"),
            ("x-github-request-id", "a:b"),
            ("x-account-id", "9"),
        ];
        recorded.keep(Side::Reply, &map(&reply), &wanted);
        let expected = [
            ("x-order", "why? 7, 8"),
            ("location", "https://a.test/x"),
            ("x-github-request-id", "a:b"),
        ];
        assert_eq!(recorded.by_name(), expected.map(|(name, value)| (name, value.into())).into());
    }

    #[test]
    fn long_and_repeated_values_are_bounded() {
        let long = "x".repeat(5000);
        let mut recorded = RecordedHeaders::default();
        recorded.keep(Side::Reply, &map(&[("x-order", &*long); 900]), &["x-order".into()]);
        assert!(recorded.0.len() < MAX_BYTES + 300);
        assert_eq!(recorded.iter().next().unwrap().2.len(), MAX_VALUE_BYTES);

        let name: HeaderName = format!("{long}-request-id").parse().unwrap();
        let mut recorded = RecordedHeaders::default();
        recorded.keep(Side::Reply, &HeaderMap::from_iter([(name, 1.into())]), &[]);
        assert!(recorded.is_empty());
    }
}
