use std::collections::HashSet;

use serde_json::Value;

use super::{
    Config, Conflict, Invalid, Item, Kind, MAX_ITEMS_PER_KIND,
    reading::{Fields, values::list},
};

/// A configuration as a file or a request gives it: a list for each kind.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub items: Vec<Item>,
}

impl Document {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        let mut fields = Fields::of(value)?;
        let mut items = Vec::new();
        for kind in Kind::ALL {
            items.extend(
                fields.optional(kind.list_key(), |list| read_list(kind, list)).unwrap_or_default(),
            );
        }
        fields.skip("revision");
        fields.finish(|| Some(Self { items }))
    }

    /// Checks the items against one another, as far as is possible without a server.
    pub fn check(&self) -> Result<(), Invalid> {
        let config: Config = self.items.iter().cloned().collect();
        config.check(|_, _| true).map_err(|conflict| self.locate(conflict))
    }

    /// The conflict's errors, with paths from this document's root.
    pub fn locate(&self, Conflict { item: (kind, name), invalid }: Conflict) -> Invalid {
        let mut of_kind = self.items.iter().filter(|item| item.kind() == kind);
        match of_kind.position(|item| *item.name() == name) {
            Some(index) => invalid.at(index).under(kind.list_key()),
            None => format!("{} {name}: {invalid}", kind.noun()).into(),
        }
    }
}

fn read_list(kind: Kind, value: &Value) -> Result<Vec<Item>, Invalid> {
    let items = list(MAX_ITEMS_PER_KIND, |item| kind.read(item))(value)?;
    let mut invalid = Invalid::default();
    let mut names = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        if !names.insert(item.name()) {
            let message = format!("an earlier {} is also named {}", kind.noun(), item.name());
            invalid.add(Invalid::field("name", message).at(index));
        }
    }
    invalid.or_ok(items)
}
