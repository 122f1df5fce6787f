use std::{fmt, str::FromStr};

use http::Method;

use super::{Origin, Scheme, Segment, Template};
use crate::config::Name;

/// Which calls a rule is about: `*`, `[METHOD:]scheme://host[:port][/path]`, `resource:NAME`, or a
/// bare name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    written: String,
    pub method: Option<Method>,
    pub scope: Scope,
    pub path: Template,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Everything,
    /// The upstream with this name or, if there is none, the resource.
    Named(Name),
    /// A name that calls send in `Outweir-Resource`.
    Resource(Name),
    Origin(Origin),
    /// `*.` before this origin's host.
    Subdomains(Origin),
}

impl Selector {
    pub fn of_resource(name: Name) -> Self {
        let written = format!("resource:{name}");
        Self { written, method: None, scope: Scope::Resource(name), path: Template::default() }
    }

    pub fn has_path(&self) -> bool {
        !self.path.segments().is_empty()
    }

    /// The result is equal for two selectors that match the same calls, however they are written.
    pub fn meaning(&self) -> impl std::hash::Hash + Eq + '_ {
        let path = self.path.segments().iter().map(|segment| match segment {
            Segment::Literal(text) => Some(text),
            Segment::Any(_) => None,
        });
        (&self.method, &self.scope, path.collect::<Vec<_>>())
    }

    /// The selector with the greater value wins: the longer path, then the narrower host, then the
    /// path whose first differing segment is a literal.
    pub fn specificity(&self) -> (usize, usize, u64) {
        let host = match &self.scope {
            Scope::Everything | Scope::Named(_) | Scope::Resource(_) => 0,
            Scope::Subdomains(parent) => parent.host().len(),
            Scope::Origin(_) => usize::MAX,
        };
        let segments = self.path.segments();
        let is_literal = |segment: &Segment| matches!(segment, Segment::Literal(_));
        let literals = segments.iter().fold(0, |bits, s| bits << 1 | u64::from(is_literal(s)));
        (segments.len(), host, literals)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write *, an upstream's name, or a URL such as \
                             https://api.example.com/v1, with a method before it if you like: \
                             POST:https://api.example.com/v1";
        let selector = |method, scope, path| Self { written: text.to_owned(), method, scope, path };
        if text.len() > 4096 || text.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(format!("is too long or has a space in it; {FORMS}"));
        }
        let Some((before, after)) = text.split_once("://") else {
            let scope = match text.split_once(':') {
                None if text == "*" => Scope::Everything,
                Some((prefix, name)) if prefix.eq_ignore_ascii_case("resource") => {
                    Scope::Resource(name.parse().map_err(|why| format!("after resource:, {why}"))?)
                }
                _ => Scope::Named(text.parse().map_err(|_| match text.contains(['/', ':']) {
                    true => format!("a path, port or method needs the vendor's whole URL; {FORMS}"),
                    false => FORMS.into(),
                })?),
            };
            return Ok(selector(None, scope, Template::default()));
        };
        let (method, scheme) = match before.split_once(':') {
            Some((method, scheme)) => (Some(parse_method(method)?), scheme),
            None => (None, before),
        };
        let scheme = Scheme::parse(scheme).ok_or("the scheme must be http or https")?;
        let (authority, path) =
            after.split_at(after.find(['/', '?', '#', '\\']).unwrap_or(after.len()));
        let path = format!("/{path}").parse()?;
        Ok(selector(method, parse_scope(scheme, authority)?, path))
    }
}

fn parse_method(text: &str) -> Result<Method, String> {
    let method = text.to_ascii_uppercase().parse().ok().filter(|_| !text.contains(['*', '|']));
    method.ok_or_else(|| "the method must be one word, such as GET or POST".into())
}

fn parse_scope(scheme: Scheme, authority: &str) -> Result<Scope, String> {
    let parent = authority.strip_prefix("*.");
    if parent.unwrap_or(authority).contains('*') {
        return Err("* can only start a host, as in https://*.example.com".into());
    }
    let origin = Origin::of_authority(scheme, parent.unwrap_or(authority))?;
    match parent {
        None => Ok(Scope::Origin(origin)),
        Some(_) if origin.ip().is_some() => Err("*. goes before a name, not an address".into()),
        Some(_) => Ok(Scope::Subdomains(origin)),
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

crate::config::written_as_text!(Selector, "https://api.example.com/v1");
