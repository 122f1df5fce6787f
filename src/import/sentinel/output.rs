//! Converted rules as a document: their names, and the upstreams and callers that they need.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Map, Value, json};

use super::{
    resource::{Adapter, Resource},
    rule::Rule,
    saved::{Skip, left_out},
};
use crate::{
    config::{Kind, Origin},
    import::{
        Broken, Imported, Interface, Options,
        draft::Draft,
        names::{self, Names},
    },
};

const URLS: &str = "a rule on a URL takes its calls whatever their query or closing slash, where \
    Sentinel took each spelling for another resource";
const BARE_NAMES: &str = "a rule on a plain name takes the calls that carry the name in \
    Outweir-Resource, or that go through an upstream of that name";

const WHOLE_ORIGIN: &str = "Spring's RestTemplate adapter enters a URL with no path for every call \
    to that host, so the rule takes every path";
const MIXED_EXTENT: &str = "one of its two resources is a whole host, and a rule is exact in both \
    or in neither, so the other now takes the paths below its own too";

const REPLACES: &str = "outweir apply replaces an upstream or caller of the same name, and so drops \
    its secrets or networks; take out those that you have, or look with --dry-run first";

pub struct Output {
    pub draft: Draft,
    options: Options,
    rule_names: Names,
    upstream_names: Names,
    origins: BTreeMap<String, Origin>,
    callers: BTreeSet<String>,
    seen: HashSet<String>,
}

impl Output {
    pub fn new(options: Options) -> Self {
        Self {
            draft: Draft::default(),
            options,
            rule_names: Names::default(),
            upstream_names: Names::default(),
            origins: BTreeMap::new(),
            callers: BTreeSet::new(),
            seen: HashSet::new(),
        }
    }

    pub fn add(&mut self, about: &str, resource: Resource, mut rule: Rule) -> Result<(), Skip> {
        let resources: Vec<_> = [&resource].into_iter().chain(&rule.counted).collect();
        let mut fields = Map::new();
        // This name is a placeholder, because only rules that are kept get a real one.
        fields.insert("name".into(), "unnamed".into());
        fields.insert("match".into(), resource.selector.clone().into());
        let has_whole_origin = resources.iter().any(|it| it.is_whole_origin);
        if resources.iter().any(|it| it.origin.is_some() && !it.is_whole_origin) {
            if has_whole_origin {
                rule.notes.push(MIXED_EXTENT.into());
            } else {
                fields.insert("exact".into(), true.into());
            }
        }
        fields.extend(rule.fields);
        if self.options.shadow {
            fields.insert("mode".into(), "shadow".into());
        }
        let mut item = Value::Object(fields);
        if let Err(invalid) = Kind::FlowRule.read(&item) {
            return left_out(format!("it is beyond what a flow rule holds: {invalid}"));
        }
        if !self.seen.insert(item.to_string()) {
            return left_out(format!(
                "it repeats an earlier rule; if each is one machine's, give their number as {}",
                self.options.instances_label()
            ));
        }
        item["name"] = self.rule_names.claim(&resource.topic, &rule.role).into();
        self.draft.add(about, Kind::FlowRule, item);
        self.callers.extend(rule.callers);
        for text in rule.notes {
            self.draft.note(about, text);
        }
        for text in rule.general {
            self.draft.note_once(text);
        }
        for resource in resources {
            self.provide_for(about, resource);
        }
        Ok(())
    }

    fn provide_for(&mut self, about: &str, resource: &Resource) {
        let Resource { selector, origin, is_respelled, .. } = resource;
        if let Some(origin) = origin {
            if resource.is_whole_origin {
                self.draft.note(about, WHOLE_ORIGIN);
            }
            if resource.adapter == Adapter::Spring && is_service_name(origin) {
                self.draft.note_once(format!(
                    "the host {} looks like a service that Spring's load balancer finds in a registry; \
                     Outweir looks it up in DNS, so it must resolve there",
                    origin.host()
                ));
            }
            self.origins.insert(origin.to_string(), origin.clone());
            return self.draft.note_once(URLS);
        }
        // An upstream of this name would bring all its calls under the rule.
        self.upstream_names.reserve(selector);
        self.draft.note_once(BARE_NAMES);
        if *is_respelled {
            let text = format!(
                "the resource is not a valid name; calls must send Outweir-Resource: {selector}"
            );
            self.draft.note(about, text);
        }
    }

    pub fn finish(mut self) -> Result<Imported, Broken> {
        let has_bare_items = !self.origins.is_empty() || !self.callers.is_empty();
        if has_bare_items && self.options.interface == Interface::Command {
            self.draft.note_once(REPLACES);
        }
        for (url, origin) in self.origins {
            let name = self.upstream_names.claim(&names::of_origin(&origin), "");
            self.draft.add("", Kind::Upstream, json!({"name": name, "url": url}));
        }
        for name in self.callers {
            self.draft.add("", Kind::Caller, json!({"name": name}));
        }
        if let Some(hint) = self.options.instances_hint().filter(|_| !self.seen.is_empty()) {
            self.draft.note_once(hint);
        }
        self.draft.finish(self.options.interface)
    }
}

fn is_service_name(origin: &Origin) -> bool {
    !origin.authority().contains(['.', ':']) && origin.host() != "localhost"
}
