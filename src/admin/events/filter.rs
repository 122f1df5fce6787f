//! Decides whether a change or an alert could affect the calls that a subscriber's `match` selects.

use crate::{
    config::{Change, Config, Item, Kind, Origin, Scope, Segment, Selector, Upstream},
    traffic::About,
};

pub struct EventFilter<'a> {
    pub selector: &'a Selector,
    pub config: &'a Config,
}

impl EventFilter<'_> {
    /// Checks both versions of the item, since a change also affects the calls that no longer
    /// match.
    pub fn has_change(&self, change: &Change) -> bool {
        change.before.iter().chain(&change.after).any(|item| self.has_item(item))
    }

    pub fn has_alert(&self, about: &About) -> bool {
        let has =
            |kind, name: &str| self.config.get(kind, name).is_some_and(|item| self.has_item(item));
        self.selector.scope == Scope::Everything
            || match about {
                About::FlowRule(name) => has(Kind::FlowRule, name),
                About::Allocator(name) => has(Kind::Allocator, name),
                About::Origin(origin) => origin.parse().is_ok_and(|origin| self.overlaps(&origin)),
                About::Subscriber(_) | About::Token(_) => false,
                About::Upstream(name) => has(Kind::Upstream, name),
                About::Node(_) | About::Database(_) | About::Output(_) => true,
            }
    }

    fn has_item(&self, item: &Item) -> bool {
        self.selector.scope == Scope::Everything
            || match item {
                Item::Upstream(upstream) => self.has_upstream(upstream),
                Item::ConnectionRule(rule) => self.overlaps(&rule.selector),
                Item::FlowRule(rule) => {
                    self.overlaps(&rule.selector)
                        || rule.policy.counts().is_some_and(|counts| self.overlaps(counts))
                }
                Item::Allocator(allocator) => self.config.upstreams().any(|upstream| {
                    upstream.stamp.as_ref().is_some_and(|stamp| stamp.allocator == allocator.name)
                        && self.has_upstream(upstream)
                }),
                Item::Caller(_) => false,
            }
    }

    fn has_upstream(&self, upstream: &Upstream) -> bool {
        match &self.selector.scope {
            Scope::Named(name) => *name == upstream.name,
            _ => url_of(upstream).is_none_or(|url| self.overlaps(&url)),
        }
    }

    /// Whether some call could match both selectors.
    fn overlaps(&self, other: &Selector) -> bool {
        let through = |name: &str, selector| match self.config.get(Kind::Upstream, name) {
            Some(Item::Upstream(upstream)) => {
                url_of(upstream).is_none_or(|url| urls_overlap(&url, selector))
            }
            _ => false,
        };
        match (&self.selector.scope, &other.scope) {
            (Scope::Everything, _) | (_, Scope::Everything) => true,
            (
                Scope::Named(one) | Scope::Resource(one),
                Scope::Named(another) | Scope::Resource(another),
            ) => one == another,
            (Scope::Named(name), _) => through(name, other),
            (_, Scope::Named(name)) => through(name, self.selector),
            _ => urls_overlap(self.selector, other),
        }
    }
}

/// Returns `None` if no selector can express the URL. The event then goes to every subscriber.
fn url_of(upstream: &Upstream) -> Option<Selector> {
    format!("{}{}", upstream.url.origin(), upstream.url.path()).parse().ok()
}

fn urls_overlap(a: &Selector, b: &Selector) -> bool {
    let is_under = |child: &Origin, parent: &Origin| {
        (child.scheme(), child.port()) == (parent.scheme(), parent.port())
            && child.host().strip_suffix(parent.host()).is_some_and(|rest| rest.ends_with('.'))
    };
    let hosts = match (&a.scope, &b.scope) {
        (Scope::Origin(a), Scope::Origin(b)) => a == b,
        (Scope::Origin(origin), Scope::Subdomains(parent))
        | (Scope::Subdomains(parent), Scope::Origin(origin)) => is_under(origin, parent),
        (Scope::Subdomains(a), Scope::Subdomains(b)) => a == b || is_under(a, b) || is_under(b, a),
        _ => false,
    };
    let methods = a.method.as_ref().zip(b.method.as_ref()).is_none_or(|(a, b)| a == b);
    let paths = a.path.segments().iter().zip(b.path.segments()).all(|pair| match pair {
        (Segment::Literal(a), Segment::Literal(b)) => a == b,
        _ => true,
    });
    hosts && methods && paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_overlap_when_one_call_could_match_both() {
        let upstream = json!({"name": "up", "url": "https://api.a.test/v1"});
        let config = Config::from_iter(Kind::Upstream.read(&upstream));
        for (a, b, expected) in [
            ("*", "label", true),
            ("up", "up", true),
            ("up", "label", false),
            ("up", "https://*.a.test", true),
            ("up", "POST:https://api.a.test/v1/pay", true),
            ("up", "https://api.a.test/v10", false),
            ("https://a.test", "https://*.a.test", false),
            ("https://*.b.a.test", "https://*.a.test", true),
            ("https://ba.test", "https://*.a.test", false),
            ("https://a.test/{id}/x", "https://A.test:443/7", true),
            ("GET:https://a.test", "POST:https://a.test", false),
            ("http://a.test", "https://a.test", false),
        ] {
            let [a, b] = [a, b].map(|text| text.parse::<Selector>().unwrap());
            for (selector, other) in [(&a, &b), (&b, &a)] {
                assert_eq!(
                    EventFilter { selector, config: &config }.overlaps(other),
                    expected,
                    "{a} {b}"
                );
            }
        }
    }
}
