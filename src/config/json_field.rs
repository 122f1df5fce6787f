//! Reads one top-level field of a JSON object, and keeps nothing of the others.

use std::fmt;

use serde::{
    Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// Returns a string's content, or any other value as written. Returns `None` if the field is absent
/// or null, or `body` is not a JSON object. The last duplicate field wins, as in most parsers.
pub fn text(body: &[u8], name: &str) -> Option<String> {
    let mut parser = serde_json::Deserializer::from_slice(body);
    let value = parser.deserialize_map(FindField(name)).ok()??.get();
    parser.end().ok()?;
    serde_json::from_str(value).unwrap_or_else(|_| Some(value.to_owned()))
}

struct FindField<'a>(&'a str);

impl<'de> Visitor<'de> for FindField<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(is_match) = fields.next_key_seed(NameIs(self.0))? {
            if is_match {
                found = Some(fields.next_value()?);
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

/// Compares a field's name without copying it.
struct NameIs<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for NameIs<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for NameIs<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_top_level_field_of_a_whole_object_is_read() {
        for (body, expected) in [
            (r#"{"x": {"to": 1}, "to": "a\u0062", "y": [1]}"#, Some("ab")),
            (r#"{"t\u006f": 7}"#, Some("7")),
            (r#"{"to": [1, 2]}"#, Some("[1, 2]")),
            (r#"{"to": "first", "to": "last"}"#, Some("last")),
            (r#"{"to": null}"#, None),
            (r#"{"x": {"to": 1}}"#, None),
            (r#"{"to": 1, "x": }"#, None),
            (r#"{"to": 1} x"#, None),
            (r#"["to"]"#, None),
        ] {
            assert_eq!(text(body.as_bytes(), "to").as_deref(), expected, "{body}");
        }
    }
}
