use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::config::{Call, Origin, path};

/// Where an upstream's calls go: an origin and an optional path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl {
    origin: Origin,
    path: String,
    canonical_path: String,
}

impl BaseUrl {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The prefix has no trailing slash, so that a call's path can be appended.
    pub fn prefix(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    /// The path for a call that appends no path of its own.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn canonical_path(&self) -> &str {
        &self.canonical_path
    }

    /// Strips this URL's path from `path`, if it is a prefix. Percent-encoding makes no difference.
    pub fn strip<'a>(&self, path: &'a str) -> Option<&'a str> {
        let mut rest = path;
        for own in self.prefix().split('/').skip(1) {
            let below = rest.strip_prefix('/')?;
            let (segment, after) = below.split_at(below.find('/').unwrap_or(below.len()));
            if !percent_decode_str(segment).eq(percent_decode_str(own)) {
                return None;
            }
            rest = after;
        }
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    }

    /// Whether any reading of a call's path is under this URL. A tunnel is if the URL has no path.
    pub fn covers(&self, call: &Call) -> bool {
        call.origin == self.origin
            && (self.canonical_path.is_empty() || call.paths().any(|path| self.is_above(path)))
    }

    /// Whether a canonical path on this URL's origin lies under it.
    pub fn is_above(&self, path: &str) -> bool {
        let rest = path.strip_prefix(&self.canonical_path);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for BaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text)
            .map_err(|error| format!("must be a URL such as https://api.example.com ({error})"))?;
        let origin = Origin::of_url(&url)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err("must have no query or fragment; callers add their own".into());
        }
        if url.path().len() > 2048 || url.path().parse::<http::uri::PathAndQuery>().is_err() {
            return Err("the path must be a valid URL path of at most 2048 bytes".into());
        }
        let path = url.path().to_owned();
        Ok(Self { origin, canonical_path: path::canonical(&path), path })
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, if self.path == "/" { "" } else { &self.path })
    }
}

crate::config::written_as_text!(BaseUrl, "https://api.example.com/v1");
