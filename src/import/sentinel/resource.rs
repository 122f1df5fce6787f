//! Sentinel's resource names as selectors.

use super::saved::{Skip, left_out};
use crate::{
    config::{Name, Origin, Scheme, Scope, Selector},
    import::{names, text::quoted},
};

pub struct Resource {
    pub selector: String,
    /// The origin, if the resource is a URL.
    pub origin: Option<Origin>,
    pub adapter: Adapter,
    /// Whether it is a URL that stands for every path on its origin.
    pub is_whole_origin: bool,
    /// The stem of the names of the resource's rules.
    pub topic: String,
    pub is_respelled: bool,
}

/// The Sentinel adapter that generated a resource's name, as far as the name shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Adapter {
    /// RestTemplate, RestClient or Feign, which put nothing before the method.
    Spring,
    /// OkHttp or Apache HttpClient.
    HttpClient,
    /// The application itself, or an adapter with a prefix of its choice.
    Unknown,
}

const CLIENT_PREFIXES: [&str; 2] = ["httpclient:", "okhttp:"];

impl Resource {
    pub fn read(name: &str) -> Result<Self, Skip> {
        if let Some(url) = without_prefix(name) {
            let adapter = if CLIENT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                Adapter::HttpClient
            } else if url.len() == name.len() {
                Adapter::Spring
            } else {
                Adapter::Unknown
            };
            return Self::of_url(&url, adapter);
        }
        if let Some(target) = CLIENT_PREFIXES.iter().find_map(|p| name.strip_prefix(p)) {
            let path = target.find('/').and_then(|start| target.get(start..)).unwrap_or_default();
            let selector = format!("https://HOST{}", path.split('?').next().unwrap_or_default());
            return left_out(format!(
                "{} names no host; write a rule that matches exactly {}, or put the \
                 whole URL in the resource and import again",
                quoted(name),
                quoted(&selector)
            ));
        }
        let is_respelled = name.parse::<Name>().is_err();
        let selector = if is_respelled { names::respelled(name) } else { name.to_owned() };
        Ok(Self {
            topic: selector.clone(),
            selector,
            origin: None,
            adapter: Adapter::Unknown,
            is_whole_origin: false,
            is_respelled,
        })
    }

    fn of_url(url: &str, adapter: Adapter) -> Result<Self, Skip> {
        let url = &without_template_syntax(url);
        if let Some((path, _)) = url.split_once(['?', '#']) {
            return left_out(format!(
                "selectors ignore the query, so it would take more calls than it did; write a \
                 rule that matches {}, with the key query:NAME for a budget for each value",
                quoted(path)
            ));
        }
        let parsed: Selector =
            url.parse().or_else(|why| left_out(format!("it is no selector: {why}")))?;
        let Scope::Origin(origin) = &parsed.scope else {
            return left_out(format!(
                "Sentinel has no wildcard hosts, so it never applied; write a rule that matches {}",
                quoted(url)
            ));
        };
        // RestTemplate enters each call twice: by its origin, with no slash, and by its whole URL.
        let has_path = url.split_once("://").is_some_and(|(_, rest)| rest.contains('/'));
        Ok(Self {
            selector: url.into(),
            origin: Some(origin.clone()),
            adapter,
            is_whole_origin: adapter == Adapter::Spring && !has_path,
            topic: topic_of(&parsed),
            is_respelled: false,
        })
    }
}

/// The stem of the names of a selector's rules.
pub fn topic_of(selector: &Selector) -> String {
    let origin = match &selector.scope {
        Scope::Origin(origin) => origin,
        Scope::Resource(name) => return name.to_string(),
        _ => return selector.to_string(),
    };
    let method = selector.method.as_ref().map_or("", |it| it.as_str()).to_ascii_lowercase();
    format!("{} {method} {}", names::of_origin(origin), selector.path)
}

/// Feign names a resource by its method's template. A query of placeholders, as in `?q={q}`, and a
/// pattern, as in `{id:\d+}`, stand for any value, so both are removed.
fn without_template_syntax(url: &str) -> String {
    fn placeholder(text: &str) -> Option<&str> {
        text.strip_prefix('{')?.strip_suffix('}')
    }
    let is_placeholder =
        |pair: &str| pair.split_once('=').and_then(|(_, it)| placeholder(it)).is_some();
    let url = match url.split_once('?') {
        Some((path, query)) if query.split('&').all(is_placeholder) => path,
        _ => url,
    };
    let segments = url.split('/').map(|segment| {
        match placeholder(segment).and_then(|it| it.split_once(':')) {
            Some((name, _)) => format!("{{{name}}}"),
            None => segment.to_owned(),
        }
    });
    segments.collect::<Vec<_>>().join("/")
}

/// Reduces `[prefix:][METHOD:]URL` to `[METHOD:]URL`. An application may choose its own prefix.
fn without_prefix(name: &str) -> Option<String> {
    let (before, rest) = name.split_once("://").filter(|(before, _)| !before.contains('/'))?;
    let mut words = before.rsplit(':');
    let scheme = Scheme::parse(words.next()?)?.as_str();
    let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];
    let is_method = |word: &&str| {
        methods.iter().any(|method| method.eq_ignore_ascii_case(word))
            || before.strip_prefix("okhttp:").is_some_and(|rest| rest.starts_with(word))
    };
    let method = words.next().filter(is_method).map(|method| format!("{method}:"));
    Some(format!("{}{scheme}://{rest}", method.unwrap_or_default()))
}
