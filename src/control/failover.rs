//! Checks the upstreams that `failover` names.

use std::collections::HashSet;

use super::{Edit, Rejection};
use crate::config::{Change, Config, Conflict, Invalid, Kind, Name, Upstream};

impl Edit {
    pub(super) fn check_failovers(
        &self,
        config: &Config,
        changes: &[Change],
    ) -> Result<(), Rejection> {
        let changes = changes.iter().filter(|change| change.kind == Kind::Upstream);
        let changed: HashSet<&Name> = changes.map(|change| &change.name).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let refuse = |upstream: &Upstream, why: String| {
            let item = (Kind::Upstream, upstream.name.clone());
            let invalid = Invalid::field("failover", why);
            Err(Rejection::Invalid(self.locate(Conflict { item, invalid })))
        };
        for upstream in config.upstreams() {
            let first = &upstream.name;
            for name in &upstream.failover {
                let Some(next) = config.upstream(name) else {
                    if !changed.contains(name) {
                        return refuse(
                            upstream,
                            format!("there is no upstream named {name}; create it first"),
                        );
                    }
                    let why =
                        format!("upstream {first} fails over to this one; take it out there first");
                    let conflict =
                        Conflict { item: (Kind::Upstream, name.clone()), invalid: why.into() };
                    return Err(Rejection::Conflict(self.locate(conflict)));
                };
                if next.journal.is_some() && upstream.journal.is_none() {
                    return refuse(
                        upstream,
                        format!(
                            "{name} has a journal, which calls that fail over from {first} would pass by; give {first} a journal too"
                        ),
                    );
                }
            }
            // A new loop passes through an upstream that has changed.
            if changed.contains(first) && leads_back(config, upstream) {
                return refuse(
                    upstream,
                    format!("leads back to {first}; a failover must not loop"),
                );
            }
        }
        Ok(())
    }
}

fn leads_back(config: &Config, first: &Upstream) -> bool {
    let mut seen = HashSet::new();
    let mut next = Vec::from_iter(&first.failover);
    while let Some(name) = next.pop() {
        if seen.insert(name) {
            next.extend(config.upstream(name).into_iter().flat_map(|upstream| &upstream.failover));
        }
    }
    seen.contains(&first.name)
}
