//! Reconciles an import with a server's configuration, so that it destroys nothing that it does not
//! itself supply, and one bad item does not block the rest.

use std::{
    collections::{HashMap, HashSet},
    mem::discriminant,
    sync::Arc,
};

use super::{Fix, NearMiss, Note, NoteKind, dotnet, names::Names, sentinel};
use crate::config::{
    Config, ConnectionRule, Document, FlowRule, Item, Kind, Name, Role, Upstream,
    lint::{GatewayAddress, Lint},
};

const MOST_NAMED: usize = 20;

/// The server that receives an import, and the role of the user who imports.
pub struct Server<'a> {
    pub config: &'a Config,
    pub gateway: &'a GatewayAddress,
    pub role: Role,
}

#[derive(Default)]
pub struct Reconciled {
    pub items: Vec<Item>,
    pub notes: Vec<Note>,
    pub near_misses: Vec<NearMiss>,
}

/// `rules` is the kind of rule that the source produces. `fixes` are the chosen fixes, by rule.
pub fn reconcile(
    document: Document,
    rules: Kind,
    server: &Server,
    fixes: &HashMap<Name, Fix>,
) -> Reconciled {
    let imported: Config = document.items.into_iter().collect();
    let mut result = Reconciled::default();
    result.add_upstreams(&imported, server);
    result.add_callers(&imported, server);
    result.add_connection_rules(&imported, server.config);
    result.add_flow_rules(&imported, server.config);
    result.note_leftovers(rules, server.config);
    result.resolve_near_misses(server, fixes);
    result
}

impl Reconciled {
    fn note(&mut self, kind: NoteKind, item: (Kind, &Name), text: String) {
        self.notes.push(Note::new(kind, format!("{} {}", item.0.noun(), item.1), text));
    }

    fn add_if_allowed(&mut self, item: Item, role: Role, effect: &str) {
        if role.may_change(item.kind()) {
            return self.items.push(item);
        }
        let role = role.as_str();
        let noun = item.kind().noun();
        let why = format!("the {role} role may not add {noun}s; ask an admin to add it, {effect}");
        self.note(NoteKind::LeftOut, (item.kind(), item.name()), why);
    }

    /// An import's upstream is only a name and a URL, so it never replaces a real one.
    fn add_upstreams(&mut self, imported: &Config, Server { config, role, .. }: &Server) {
        let by_url: HashMap<_, _> = config.upstreams().map(|it| (it.url.to_string(), it)).collect();
        let mut names = taken_names(Kind::Upstream, [config, imported]);
        for new in imported.upstreams() {
            let about = (Kind::Upstream, &new.name);
            let url = &new.url;
            let namesake = config.upstream(&new.name);
            if namesake.is_some_and(|present| present.url == *url) {
                continue;
            }
            if let Some(Upstream { name, .. }) = by_url.get(&url.to_string()).map(|it| &***it) {
                let text = format!("it is not added, since upstream {name} already goes to {url}");
                self.note(NoteKind::Remark, about, text);
                continue;
            }
            let mut new = Upstream::clone(new);
            if let Some(present) = namesake {
                new.name = free_name(&mut names, &present.name);
                let text = format!(
                    "it goes to {}, and stays as it is, with its secrets and settings; the \
                     imported upstream for {url} is named {}",
                    present.url, new.name
                );
                self.note(NoteKind::Remark, about, text);
            }
            let effect = format!("with the URL {url}, for calls to have a route there");
            self.add_if_allowed(Item::Upstream(new.into()), *role, &effect);
        }
    }

    /// A second caller that differs only by case would hide the near miss in its rule.
    fn add_callers(&mut self, imported: &Config, Server { config, role, .. }: &Server) {
        let present: HashSet<_> = config.callers().map(|it| it.name.to_ascii_lowercase()).collect();
        for item in imported.list(Kind::Caller) {
            if !present.contains(&item.name().to_ascii_lowercase()) {
                self.add_if_allowed(item.clone(), *role, "or its allow list refuses its calls");
            }
        }
    }

    /// Matches must be unique, so an existing rule takes the new cap and keeps its other fields.
    fn add_connection_rules(&mut self, imported: &Config, config: &Config) {
        let by_match: HashMap<_, _> =
            config.connection_rules().map(|rule| (rule.selector.meaning(), rule)).collect();
        let mut names = taken_names(Kind::ConnectionRule, [config, imported]);
        for new in imported.connection_rules() {
            let mut rule = ConnectionRule::clone(new);
            if let Some(present) = by_match.get(&new.selector.meaning()) {
                rule = ConnectionRule {
                    max_connections: new.max_connections,
                    ..ConnectionRule::clone(present)
                };
                if present.name != new.name {
                    let text = format!(
                        "it already matches {}, so it takes the imported cap, and keeps its name \
                         and its other settings",
                        new.selector
                    );
                    self.note(NoteKind::Remark, (Kind::ConnectionRule, &present.name), text);
                }
            } else if config.get(Kind::ConnectionRule, &new.name).is_some() {
                rule.name = free_name(&mut names, &new.name);
                let text = format!(
                    "it has another match, and stays as it is; the imported rule for {} is named {}",
                    new.selector, rule.name
                );
                self.note(NoteKind::Remark, (Kind::ConnectionRule, &new.name), text);
            }
            self.items.push(Item::ConnectionRule(rule.into()));
        }
    }

    fn add_flow_rules(&mut self, imported: &Config, config: &Config) {
        let likeness =
            |rule: &Arc<FlowRule>| (rule.selector.to_string(), discriminant(&rule.policy));
        let others = config.flow_rules().filter(|rule| imported.flow_rule(&rule.name).is_none());
        let others: HashMap<_, _> = others.map(|rule| (likeness(rule), &rule.name)).collect();
        for new in imported.flow_rules() {
            let about = (Kind::FlowRule, &new.name);
            let item = Item::FlowRule(new.clone());
            if let Some(present) = config.get(Kind::FlowRule, &new.name) {
                let lost = lost_fields(present, &item);
                if !lost.is_empty() {
                    let text =
                        format!("the import replaces it whole, so it loses {}", lost.join(", "));
                    self.note(NoteKind::Warning, about, text);
                }
            } else if let Some(other) = others.get(&likeness(new)) {
                let text =
                    format!("rule {other} has the same match and type; a call must pass both");
                self.note(NoteKind::Remark, about, text);
            }
            self.items.push(item);
        }
    }

    /// Nothing records where a rule came from, so imported rules are recognised by name.
    fn note_leftovers(&mut self, rules: Kind, config: &Config) {
        let brought: HashSet<_> =
            self.items.iter().filter(|it| it.kind() == rules).map(Item::name).collect();
        let looks_imported = |item: &&Item| match item {
            Item::FlowRule(rule) => sentinel::could_have_named(rule),
            Item::ConnectionRule(rule) => dotnet::could_have_named(rule),
            _ => false,
        };
        let absent = config.list(rules).filter(|item| !brought.contains(item.name()));
        let mut names: Vec<_> =
            absent.filter(looks_imported).map(|it| it.name().to_string()).collect();
        if names.is_empty() {
            return;
        }
        if names.len() > MOST_NAMED {
            let more = names.drain(MOST_NAMED..).count();
            names.push(format!("and {more} more"));
        }
        let text = format!(
            "an import deletes nothing. These {}s seem to come from an earlier import, are not in \
             this one, and stay until you delete them from the list: {}",
            rules.noun(),
            names.join(", ")
        );
        self.notes.push(Note::new(NoteKind::Warning, "", text));
    }

    fn resolve_near_misses(&mut self, server: &Server, chosen: &HashMap<Name, Fix>) {
        let mut after = server.config.clone();
        for item in &self.items {
            after.put(item.clone());
        }
        let lint = Lint::of_server(&after, server.gateway);
        for item in std::mem::take(&mut self.items) {
            let errors = lint.new_errors(&item, server.config.get(item.kind(), item.name()));
            if errors.is_empty() {
                self.items.push(item);
                continue;
            }
            let name = item.name().clone();
            let mut near_miss = NearMiss { name, errors, fixes: Vec::new(), chosen: None };
            let present = server.config.get(item.kind(), item.name());
            let mut kept = None;
            for fix in Fix::ALL {
                let Some((mended, written)) = fix.apply(&item, &near_miss.errors, &after, &lint)
                else {
                    continue;
                };
                if near_miss.fixes.iter().any(|(_, offered)| *offered == written) {
                    continue;
                }
                near_miss.fixes.push((fix, written));
                // A fix from an earlier import is kept if the rule has not changed since.
                if chosen.get(item.name()).map_or(present == Some(&mended), |it| *it == fix) {
                    near_miss.chosen = Some(fix);
                    kept = Some(mended);
                }
            }
            self.items.extend(kept);
            self.near_misses.push(near_miss);
        }
    }
}

fn taken_names(kind: Kind, configs: [&Config; 2]) -> Names {
    let mut names = Names::default();
    for item in configs.into_iter().flat_map(|config| config.list(kind)) {
        names.reserve(item.name());
    }
    names
}

fn free_name(names: &mut Names, taken: &Name) -> Name {
    // `claim` always returns a valid name.
    names.claim(taken, "").parse().unwrap_or_else(|_| taken.clone())
}

fn lost_fields(present: &Item, new: &Item) -> Vec<String> {
    let present = present.to_json();
    let new = new.to_json();
    let fields = present.as_object().into_iter().flat_map(|fields| fields.keys());
    fields.filter(|field| new.get(field).is_none()).cloned().collect()
}
