use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::Serialize;
use utoipa::ToSchema;

/// The name of an item or a secret. It is safe as a path segment, a header value and a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[schema(value_type = String, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
pub struct Name(Arc<str>);

impl Name {
    pub const MAX_LEN: usize = 64;

    /// For a name that is written in the source, and so needs no check.
    pub fn from_static(name: &'static str) -> Self {
        Self(name.into())
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
        if starts_well && text.len() <= Self::MAX_LEN && text.chars().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err("use 1 to 64 letters, digits, dots, dashes or underscores, \
             starting with a letter or digit"
            .into())
    }
}

impl<'de> serde::Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
