use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
};

use super::{
    Allocator, Caller, Change, ConnectionRule, FlowRule, Invalid, Item, Kind, Name, Upstream,
    lint::Indexes,
};

pub const MAX_ITEMS_PER_KIND: usize = 20_000;

/// Every item, by kind and name.
#[derive(Clone, Debug, Default)]
pub struct Config {
    kinds: [BTreeMap<Name, Item>; Kind::ALL.len()],
    pub(super) indexes: Indexes,
}

/// Two items that conflict. `item` is the one to change, where there is a choice.
#[derive(Debug)]
pub struct Conflict {
    pub item: (Kind, Name),
    pub invalid: Invalid,
}

macro_rules! typed_lists {
    ($($list:ident: $kind:ident),*) => {$(
        pub fn $list(&self) -> impl Iterator<Item = &Arc<$kind>> {
            self.list(Kind::$kind).filter_map(|item| match item {
                Item::$kind(item) => Some(item),
                _ => None,
            })
        }
    )*};
}

impl Config {
    typed_lists!(upstreams: Upstream, connection_rules: ConnectionRule, flow_rules: FlowRule, allocators: Allocator, callers: Caller);

    /// Lists the items of one kind, sorted by name.
    pub fn list(&self, kind: Kind) -> impl ExactSizeIterator<Item = &Item> {
        self.kinds[kind as usize].values()
    }

    /// Lists all items, grouped by kind.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.kinds.iter().flat_map(BTreeMap::values)
    }

    pub fn flow_rule(&self, name: &str) -> Option<&Arc<FlowRule>> {
        match self.get(Kind::FlowRule, name)? {
            Item::FlowRule(rule) => Some(rule),
            _ => None,
        }
    }

    pub fn upstream(&self, name: &str) -> Option<&Arc<Upstream>> {
        match self.get(Kind::Upstream, name)? {
            Item::Upstream(upstream) => Some(upstream),
            _ => None,
        }
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Item> {
        self.kinds[kind as usize].get(name)
    }

    /// Returns the change, or `None` if an equal item is already there.
    pub fn put(&mut self, item: Item) -> Option<Change> {
        let kind = item.kind();
        let name = item.name().clone();
        let before = self.kinds[kind as usize].insert(name.clone(), item.clone());
        if before.as_ref() == Some(&item) {
            return None;
        }
        self.indexes.forget(kind);
        Some(Change { kind, name, before, after: Some(item) })
    }

    pub fn remove(&mut self, kind: Kind, name: &str) -> Option<Change> {
        let (name, before) = self.kinds[kind as usize].remove_entry(name)?;
        self.indexes.forget(kind);
        Some(Change { kind, name, before: Some(before), after: None })
    }

    /// Stores the item under this name, or removes the entry if `item` is `None`.
    pub fn set(&mut self, kind: Kind, name: &str, item: Option<Item>) {
        match item {
            Some(item) => self.put(item),
            None => self.remove(kind, name),
        };
    }

    /// Checks the constraints between items, and reports a conflict on the item that `is_new`.
    pub fn check(&self, is_new: impl Fn(Kind, &Name) -> bool) -> Result<(), Conflict> {
        let conflict = |kind, (first, second): (&Name, &Name), field, why: &str| {
            let (blamed, other) =
                if is_new(kind, second) { (second, first) } else { (first, second) };
            let message = format!("{} {other} {why}; change one of them", Kind::noun(kind));
            Err(Conflict { item: (kind, blamed.clone()), invalid: Invalid::field(field, message) })
        };
        let matches = self.connection_rules().map(|rule| (rule.selector.meaning(), &rule.name));
        if let Some(pair) = first_shared(matches) {
            return conflict(Kind::ConnectionRule, pair, "match", "has the same match");
        }
        let networks = self.callers().flat_map(|c| c.networks.iter().map(|net| (net, &c.name)));
        if let Some(pair) = first_shared(networks) {
            return conflict(Kind::Caller, pair, "networks", "has one of the same networks");
        }
        Ok(())
    }
}

/// Finds the first two items that share a key.
fn first_shared<'a, K: Hash + Eq>(
    mut claims: impl Iterator<Item = (K, &'a Name)>,
) -> Option<(&'a Name, &'a Name)> {
    let mut owners = HashMap::new();
    claims.find_map(|(key, name)| {
        owners.insert(key, name).filter(|first| *first != name).map(|first| (first, name))
    })
}

impl FromIterator<Item> for Config {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        let mut config = Self::default();
        for item in items {
            config.put(item);
        }
        config
    }
}
