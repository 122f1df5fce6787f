//! Finds the items that refer to another item.

use crate::{
    admin::collection::Collection,
    config::{
        Access, Config, FlowRule, Grant, Key, Kind, Name, Policy, Scope, lint::stranded_rules,
    },
    control::Snapshot,
};

pub struct Dependent {
    pub collection: Collection,
    pub name: Name,
    /// Whether this reference prevents the other item's deletion.
    pub blocks: bool,
    /// What the user must do about this dependent, or what will happen to it.
    pub remark: &'static str,
}

impl Dependent {
    /// The page on which the reference can be removed.
    pub fn path(&self) -> String {
        let action = if self.collection == Collection::Tokens { "delete" } else { "edit" };
        format!("/{}/{}/{action}", self.collection.slug(), self.name)
    }
}

pub fn of(snapshot: &Snapshot, collection: Collection, name: &str) -> Vec<Dependent> {
    let config = &snapshot.config;
    let mut found = Vec::new();
    let mut add = |collection, name: &Name, blocks, remark| {
        found.push(Dependent { collection, name: name.clone(), blocks, remark });
    };
    let flow_rules = Collection::Config(Kind::FlowRule);
    match collection {
        Collection::Config(Kind::Upstream) => {
            for rule in config.flow_rules().filter(|rule| names_upstream(rule, name)) {
                add(
                    flow_rules,
                    &rule.name,
                    false,
                    "will match none of these calls, and be flagged",
                );
            }
            for upstream in
                config.upstreams().filter(|it| it.failover.iter().any(|it| **it == *name))
            {
                let remark = "fails over to it: take it out there";
                add(Collection::Config(Kind::Upstream), &upstream.name, true, remark);
            }
            let mut without = Config::clone(config);
            without.remove(Kind::Upstream, name);
            for rule in stranded_rules(config, &without) {
                let remark = "is on its URL, and will match only proxy calls and tunnels";
                add(Collection::Config(rule.kind), &rule.name, false, remark);
            }
        }
        Collection::Config(Kind::Caller) => {
            for (token, stored) in snapshot.tokens.iter() {
                if matches!(&stored.token.grant, Grant::Caller(caller) if **caller == *name) {
                    add(Collection::Tokens, token, true, "belongs to it: delete the token");
                }
            }
            let remark = "lists it, and will be flagged";
            for rule in config.flow_rules().filter(|rule| names_caller(rule, name)) {
                add(flow_rules, &rule.name, false, remark);
            }
            for upstream in
                config.upstreams().filter(|it| it.callers.iter().any(|it| **it == *name))
            {
                add(Collection::Config(Kind::Upstream), &upstream.name, false, remark);
            }
            for allocator in config.allocators() {
                if allocator.callers.iter().any(|caller| **caller == *name) {
                    add(Collection::Config(Kind::Allocator), &allocator.name, false, remark);
                }
            }
        }
        Collection::Config(Kind::Allocator) => {
            for upstream in config.upstreams() {
                if upstream.stamp.as_ref().is_some_and(|stamp| *stamp.allocator == *name) {
                    let remark = "stamps calls from it: remove the stamp";
                    add(Collection::Config(Kind::Upstream), &upstream.name, true, remark);
                }
            }
        }
        Collection::Config(Kind::ConnectionRule | Kind::FlowRule) | Collection::Tokens => {}
    }
    found
}

fn names_upstream(rule: &FlowRule, name: &str) -> bool {
    let mut selectors = rule.policy.counts().into_iter().chain([&rule.selector]);
    selectors.any(|selector| matches!(&selector.scope, Scope::Named(named) if **named == *name))
}

fn names_caller(rule: &FlowRule, name: &str) -> bool {
    let listed = match &rule.policy {
        Policy::Access(Access::Allow(names) | Access::Deny(names)) => names.as_slice(),
        _ => &[],
    };
    let by_caller = rule.policy.budget().filter(|_| rule.key == Some(Key::Caller));
    rule.callers.iter().chain(&rule.except_callers).chain(listed).any(|caller| caller == name)
        || by_caller.is_some_and(|budget| budget.overrides.contains_key(name))
}
