use foldhash::{HashMap, HashMapExt};
use http::Method;

use super::{Call, Origin, Scheme, Scope, Segment, Selector, path};
use crate::config::Name;

/// Finds the selectors that match a call. Selectors that do not match add nothing to the time.
pub struct SelectorIndex<T> {
    everything: Vec<T>,
    named: HashMap<Name, Vec<T>>,
    resources: HashMap<Name, Vec<T>>,
    origins: HashMap<Origin, Node<T>>,
    /// Wildcard selectors, by scheme and then by the authority that follows `*.`.
    subdomains: HashMap<Scheme, HashMap<String, Node<T>>>,
}

/// A node of the path trie, for one segment.
struct Node<T> {
    entries: Vec<Entry<T>>,
    literals: HashMap<String, Node<T>>,
    any: Option<Box<Node<T>>>,
}

struct Entry<T> {
    method: Option<Method>,
    exact: bool,
    value: T,
}

impl<T> SelectorIndex<T> {
    /// With `exact`, the selector matches its whole path and no subpaths. A bare name is treated as
    /// an upstream's.
    pub fn insert(&mut self, selector: &Selector, exact: bool, value: T) {
        let mut node = match &selector.scope {
            Scope::Everything => return self.everything.push(value),
            Scope::Named(name) => return self.named.entry(name.clone()).or_default().push(value),
            Scope::Resource(name) => {
                return self.resources.entry(name.clone()).or_default().push(value);
            }
            Scope::Origin(origin) => self.origins.entry(origin.clone()).or_default(),
            Scope::Subdomains(parent) => {
                let parents = self.subdomains.entry(parent.scheme()).or_default();
                parents.entry(parent.authority().to_owned()).or_default()
            }
        };
        for segment in selector.path.segments() {
            node = match segment {
                Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
                Segment::Any(_) => node.any.get_or_insert_default(),
            };
        }
        node.entries.push(Entry { method: selector.method.clone(), exact, value });
    }

    /// `found` also gets which of [`Call::paths`] matched, so a value may be found more than once.
    pub fn for_each_match<'a>(&'a self, call: &Call, mut found: impl FnMut(&'a T, u8)) {
        let named = call.upstream.iter().flat_map(|name| self.named(name));
        let resources = call.names.iter().filter_map(|name| self.resources.get(name)).flatten();
        for value in self.everything.iter().chain(named).chain(resources) {
            found(value, 0);
        }
        for root in self.roots(&call.origin) {
            if call.path.is_none() {
                root.report(&call.method, false, &mut |value| found(value, 0));
            }
            for (path, reading) in call.paths().zip(0..) {
                root.walk(&call.method, path::segments(path), &mut |value| found(value, reading));
            }
        }
    }

    /// The values of the selectors that are this bare name.
    pub fn named(&self, name: &Name) -> &[T] {
        self.named.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether any selector covers this origin's host, by name or by `*.`.
    pub fn mentions(&self, origin: &Origin) -> bool {
        self.roots(origin).next().is_some()
    }

    fn roots<'a>(&'a self, origin: &Origin) -> impl Iterator<Item = &'a Node<T>> {
        let authority = origin.authority();
        let wildcards = self.subdomains.get(&origin.scheme()).into_iter().flat_map(|parents| {
            authority.match_indices('.').filter_map(|(dot, _)| parents.get(&authority[dot + 1..]))
        });
        self.origins.get(origin).into_iter().chain(wildcards)
    }
}

impl<T> Node<T> {
    fn walk<'a, 'p>(
        &'a self,
        method: &Method,
        mut rest: impl Iterator<Item = &'p str> + Clone,
        found: &mut impl FnMut(&'a T),
    ) {
        let segment = rest.next();
        self.report(method, segment.is_none(), found);
        let Some(segment) = segment else { return };
        for child in self.literals.get(segment).into_iter().chain(self.any.as_deref()) {
            child.walk(method, rest.clone(), found);
        }
    }

    fn report<'a>(&'a self, method: &Method, whole_path: bool, found: &mut impl FnMut(&'a T)) {
        for entry in &self.entries {
            if (whole_path || !entry.exact) && entry.method.as_ref().is_none_or(|m| m == method) {
                found(&entry.value);
            }
        }
    }
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self {
            everything: Vec::new(),
            named: HashMap::new(),
            resources: HashMap::new(),
            origins: HashMap::new(),
            subdomains: HashMap::new(),
        }
    }
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), literals: HashMap::new(), any: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(selector: &str, exact: bool, call: &Call) -> bool {
        let mut index = SelectorIndex::default();
        index.insert(&selector.parse().unwrap(), exact, ());
        let mut found = false;
        index.for_each_match(call, |(), _| found = true);
        found
    }

    fn get(url: &str) -> Call {
        let url = url::Url::parse(url).unwrap();
        let origin = Origin::of_url(&url).unwrap();
        let path = path::canonical(url.path());
        Call {
            method: Method::GET,
            path: Some(path),
            upstream: "shop".parse().ok(),
            ..Call::tunnel(origin)
        }
    }

    #[test]
    fn prefixes_end_on_host_and_segment_boundaries() {
        for (selector, url, expected) in [
            ("*", "http://a.test/", true),
            ("shop", "http://a.test/", true),
            ("other", "http://a.test/", false),
            ("https://a.test/v1", "https://a.test/v1/x?q=1", true),
            ("https://a.test/v1/", "https://A.test:443//%761", true),
            ("https://a.test/v1", "https://a.test/v10", false),
            ("https://a.test", "https://a.test.evil.test/", false),
            ("https://a.test", "https://a.test:8443/", false),
            ("https://a.test", "http://a.test/", false),
            ("https://*.a.test", "https://x.y.a.test/", true),
            ("https://*.a.test", "https://a.test/", false),
            ("https://*.a.test", "https://xa.test/", false),
            ("https://*.a.test", "https://x.a.test:8443/", false),
            ("get:https://a.test/{id}/x", "https://a.test/7/x/y", true),
            ("https://a.test/{id}/x", "https://a.test/x", false),
            ("POST:https://a.test", "https://a.test/", false),
        ] {
            assert_eq!(matches(selector, false, &get(url)), expected, "{selector} on {url}");
        }
    }

    #[test]
    fn exact_takes_the_whole_path_only() {
        assert!(matches("https://a.test/v1", true, &get("https://a.test/v1/?q=1")));
        assert!(!matches("https://a.test/v1", true, &get("https://a.test/v1/x")));
    }

    #[test]
    fn a_tunnel_meets_only_rules_without_a_path() {
        let tunnel = Call { method: Method::CONNECT, path: None, ..get("https://a.test") };
        assert!(matches("https://a.test", false, &tunnel));
        assert!(!matches("https://a.test", true, &tunnel));
        assert!(!matches("https://a.test/v1", false, &tunnel));
    }
}
