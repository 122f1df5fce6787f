use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Config, Item, Kind, Name, Role};

/// Who asks for a change, as its revision records them.
#[derive(Clone, Debug)]
pub struct Author {
    pub name: String,
    pub role: Role,
}

/// What one revision does to one item.
#[derive(Clone, Debug)]
pub struct Change {
    pub kind: Kind,
    pub name: Name,
    pub before: Option<Item>,
    pub after: Option<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
}

impl Change {
    /// Whether the item is unchanged since this change.
    pub fn is_in_force(&self, config: &Config) -> bool {
        config.get(self.kind, &self.name) == self.after.as_ref()
    }

    pub fn action(&self) -> Action {
        match (&self.before, &self.after) {
            (None, _) => Action::Create,
            (_, None) => Action::Delete,
            _ => Action::Update,
        }
    }
}

/// The fields in which two versions of an item differ, each as `name: old → new`.
pub fn differences(before: &Value, after: &Value) -> Vec<String> {
    let keys = |item: &Value| {
        item.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect::<Vec<_>>()
    };
    let dropped = keys(before).into_iter().filter(|key| after.get(key).is_none());
    let shown = |value: Option<&Value>| value.map_or("(none)".into(), Value::to_string);
    let changed =
        keys(after).into_iter().chain(dropped).filter(|key| before.get(key) != after.get(key));
    changed
        .map(|key| format!("{key}: {} → {}", shown(before.get(&key)), shown(after.get(&key))))
        .collect()
}
