//! Finds rules on a URL that an upstream no longer uses. On their own they look like forward-proxy
//! rules, so they can only be detected when the upstream changes.

use super::Finding;
use crate::config::{Config, Item, Scope, Selector};

/// The rules that could match an upstream's calls in `before`, but not in `after`.
pub fn stranded_rules(before: &Config, after: &Config) -> Vec<Finding> {
    let finding = |item: &Item| {
        let selector = match item {
            Item::FlowRule(rule) => &rule.selector,
            Item::ConnectionRule(rule) => &rule.selector,
            _ => return None,
        };
        let was_there = before.get(item.kind(), item.name()) == Some(item);
        let message = "no upstream goes to that URL any more, so only proxy calls can match";
        (was_there && is_reached(before, selector) && !is_reached(after, selector))
            .then(|| Finding::warning(item, &["match"], message.into()))
    };
    after.items().filter_map(finding).collect()
}

fn is_reached(config: &Config, selector: &Selector) -> bool {
    matches!(&selector.scope, Scope::Origin(origin) if config.upstream_urls().may_reach(origin, &selector.path))
}

/// Reports the stranded rules as one warning on an upstream whose `url` has changed.
pub fn moved_upstream(config: &Config, [old, new]: [&Item; 2]) -> Option<Finding> {
    const MOST_NAMED: usize = 10;
    if !matches!((old, new), (Item::Upstream(old), Item::Upstream(new)) if old.url != new.url) {
        return None;
    }
    let [before, after] = [old, new].map(|version| {
        let mut config = config.clone();
        config.put(version.clone());
        config
    });
    let stranded = stranded_rules(&before, &after);
    let mut names: Vec<_> =
        stranded.iter().take(MOST_NAMED).map(|it| it.name.to_string()).collect();
    if stranded.len() > MOST_NAMED {
        names.push(format!("and {} more", stranded.len() - MOST_NAMED));
    }
    let message =
        format!("rules on its former URL no longer match its calls: {}", names.join(", "));
    (!names.is_empty()).then(|| Finding::warning(new, &["url"], message))
}
