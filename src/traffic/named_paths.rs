//! The path segments that rules' selectors spell out, which never fold.

use foldhash::HashMap;

use crate::config::{Config, Scope, Segment, Selector};

/// By host and port. The key of `*.example.com` is `.example.com`.
#[derive(Default, PartialEq)]
pub struct NamedPaths(HashMap<Box<str>, Node>);

#[derive(Default, PartialEq)]
struct Node {
    literals: HashMap<Box<str>, Node>,
    any: Option<Box<Node>>,
}

impl NamedPaths {
    pub fn of(config: &Config) -> Self {
        let flow = config.flow_rules().flat_map(|it| [Some(&it.selector), it.policy.counts()]);
        let mut named = Self::default();
        for selector in flow.flatten().chain(config.connection_rules().map(|it| &it.selector)) {
            named.add(selector);
        }
        named
    }

    fn add(&mut self, selector: &Selector) {
        let key = match &selector.scope {
            _ if !selector.has_path() => return,
            Scope::Origin(origin) => origin.authority().to_owned(),
            Scope::Subdomains(parent) => format!(".{}", parent.authority()),
            Scope::Everything | Scope::Named(_) | Scope::Resource(_) => return,
        };
        let mut node = self.0.entry(key.into()).or_default();
        for segment in selector.path.segments() {
            node = match segment {
                Segment::Literal(text) => node.literals.entry(text.as_str().into()).or_default(),
                Segment::Any(_) => node.any.get_or_insert_default(),
            };
        }
    }

    /// A bit for each segment of the path that a selector spells out, the first one lowest.
    pub fn segments_of(&self, origin: &str, path: &str) -> u64 {
        let authority = origin.rsplit('/').next().unwrap_or_default();
        let parents = authority.match_indices('.').map(|(dot, _)| &authority[dot..]);
        let roots = parents.chain([authority]).filter_map(|key| self.0.get(key));
        roots.fold(0, |bits, root| bits | root.segments_of(path.split('/').skip(1)))
    }
}

impl Node {
    fn segments_of<'a>(&self, mut rest: impl Iterator<Item = &'a str> + Clone) -> u64 {
        let Some(segment) = rest.next() else { return 0 };
        let below = |node: &Self| node.segments_of(rest.clone()) << 1;
        self.literals.get(segment).map_or(0, |node| below(node) | 1)
            | self.any.as_deref().map_or(0, below)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_is_named_only_where_a_selector_has_it() {
        let mut named = NamedPaths::default();
        for selector in ["POST:https://a.test/users/{user}/keys", "https://*.b.test/v1"] {
            named.add(&selector.parse().unwrap());
        }
        for (origin, path, bits) in [
            ("https://a.test", "/users/ada/keys/old", 0b101),
            ("https://a.test", "/teams/users/keys", 0),
            ("https://x.y.b.test", "/v1/x", 1),
            ("https://b.test", "/v1", 0),
        ] {
            assert_eq!(named.segments_of(origin, path), bits, "{origin}{path}");
        }
    }
}
