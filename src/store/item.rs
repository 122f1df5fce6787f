use crate::config::{Item, Kind};

/// Reads an item from the kind and the JSON that a row holds.
pub(super) fn read_item(kind: &str, body: &str) -> Result<Item, Box<dyn std::error::Error>> {
    Ok(Kind::from_slug(kind).ok_or("its kind is unknown")?.read(&serde_json::from_str(body)?)?)
}
