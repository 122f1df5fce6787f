//! Human-readable diffs, by item and by field.

use std::collections::HashSet;

use serde_json::Value;

use crate::config::{Action, Change, Item, Name};

const MAX_VALUE_CHARS: usize = 300;
/// Two values of up to this size are shown whole.
const SHORT_VALUE_BYTES: usize = 120;
/// How many unchanged characters are shown on each side of a difference.
const CONTEXT_CHARS: usize = 30;
const MOST_FIELDS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Long values and long lists of fields are truncated.
    Brief,
    Whole,
}

pub struct Difference {
    pub items: Vec<ItemDifference>,
    /// How many more items changed.
    pub more: u64,
    /// Whether an item, a field or a part of a value is left out.
    pub is_cut: bool,
}

pub struct ItemDifference {
    pub action: Action,
    pub noun: &'static str,
    pub name: Name,
    pub fields: Vec<FieldDifference>,
    pub more_fields: usize,
}

pub struct FieldDifference {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Difference {
    pub fn new(changes: &[Change], most: usize) -> Self {
        Self::with_detail(changes, most, Detail::Brief)
    }

    pub fn with_detail(changes: &[Change], most: usize, detail: Detail) -> Self {
        let mut items: Vec<_> = changes.iter().take(most).map(ItemDifference::new).collect();
        let mut is_cut = changes.len() > most;
        for item in items.iter_mut().filter(|_| detail == Detail::Brief) {
            item.more_fields = item.fields.drain(item.fields.len().min(MOST_FIELDS)..).count();
            is_cut |= item.more_fields > 0;
            let values = item.fields.iter_mut().flat_map(|it| [&mut it.before, &mut it.after]);
            for value in values.flatten() {
                is_cut |= shorten(value);
            }
        }
        Self { items, more: changes.len().saturating_sub(most) as u64, is_cut }
    }
}

impl ItemDifference {
    fn new(change: &Change) -> Self {
        let [before, after] =
            [&change.before, &change.after].map(|item| item.as_ref().map(Item::to_json));
        let mut fields = Vec::new();
        compare("", before.as_ref(), after.as_ref(), &mut fields);
        fields.retain(|field| field.name != "name");
        Self {
            action: change.action(),
            noun: change.kind.noun(),
            name: change.name.clone(),
            fields,
            more_fields: 0,
        }
    }

    pub fn is_update(&self) -> bool {
        self.action == Action::Update
    }

    pub fn verb(&self) -> &'static str {
        match self.action {
            Action::Create => "Create",
            Action::Update => "Change",
            Action::Delete => "Delete",
        }
    }
}

/// Recurses into objects, so that one changed header is one line.
fn compare(
    path: &str,
    before: Option<&Value>,
    after: Option<&Value>,
    found: &mut Vec<FieldDifference>,
) {
    if before == after {
        return;
    }
    if !before.into_iter().chain(after).all(Value::is_object) {
        let [before, after] = match before.zip(after) {
            Some((before, after)) => differing(before, after).map(Some),
            None => [before, after].map(|side| side.map(text_of)),
        };
        return found.push(FieldDifference { name: path.into(), before, after });
    }
    let [old, new] = [before, after].map(|side| side.and_then(Value::as_object));
    let dropped =
        old.into_iter().flatten().filter(|(key, _)| new.is_none_or(|new| !new.contains_key(*key)));
    for (key, _) in new.into_iter().flatten().chain(dropped) {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        compare(&path, old.and_then(|old| old.get(key)), new.and_then(|new| new.get(key)), found);
    }
}

/// Formats two versions of a value. For a long value, only the part that differs is shown.
fn differing(before: &Value, after: &Value) -> [String; 2] {
    let [old, new] = [before, after].map(text_of);
    if old.len().max(new.len()) <= SHORT_VALUE_BYTES {
        return [old, new];
    }
    if let (Value::Array(old), Value::Array(new)) = (before, after) {
        let only_in = |one: &[Value], other: &[Value]| {
            let other: HashSet<_> = other.iter().collect();
            let own = one.iter().filter(|entry| !other.contains(entry)).map(text_of);
            ["…".to_owned()].into_iter().chain(own).collect::<Vec<_>>().join(", ")
        };
        let parts = [only_in(old, new), only_in(new, old)];
        // Equal parts mean that only the order has changed.
        if parts[0] != parts[1] {
            return parts;
        }
    }
    let [old, new] = [old, new].map(|text| text.chars().collect::<Vec<_>>());
    let same_start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let ends = old[same_start..].iter().rev().zip(new[same_start..].iter().rev());
    let same_end = ends.take_while(|(a, b)| a == b).count();
    let [skipped, dropped] = [same_start, same_end].map(|same| same.saturating_sub(CONTEXT_CHARS));
    let dots = |left_out| if left_out > 0 { "…" } else { "" };
    [old, new].map(|text| {
        let part = String::from_iter(&text[skipped..text.len() - dropped]);
        format!("{}{part}{}", dots(skipped), dots(dropped))
    })
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Array(values) if !values.is_empty() => {
            values.iter().map(text_of).collect::<Vec<_>>().join(", ")
        }
        value => value.to_string(),
    }
}

/// Keeps both ends, since two values may differ at either. Returns whether it removed anything.
fn shorten(text: &mut String) -> bool {
    let letters: Vec<_> = text.chars().collect();
    if letters.len() <= MAX_VALUE_CHARS {
        return false;
    }
    let start = &letters[..MAX_VALUE_CHARS / 2];
    let end = &letters[letters.len() - MAX_VALUE_CHARS / 2..];
    *text = format!("{} … {}", String::from_iter(start), String::from_iter(end));
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_a_long_value_the_part_that_differs_is_shown() {
        let long = |middle| json!(format!("{}{middle}{}", "é".repeat(400), "z".repeat(400)));
        let [start, end] = ["é", "z"].map(|letter| letter.repeat(CONTEXT_CHARS));
        let expected = ["old", ""].map(|middle| format!("…{start}{middle}{end}…"));
        assert_eq!(differing(&long("old"), &long("")), expected);

        let list = |numbers: std::ops::Range<u32>| json!(Vec::from_iter(numbers));
        assert_eq!(differing(&list(0..200), &list(1..202)), ["…, 0", "…, 200, 201"]);
        assert_eq!(differing(&list(0..2), &list(1..3)), ["0, 1", "1, 2"]);
    }
}
