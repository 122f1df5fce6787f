//! Limits the configuration to the size of one request, so that `apply` accepts whatever `export`
//! writes.

use crate::config::{Change, Config, Invalid, Item, reading::Size};

/// Room for the revision and for the names of the lists.
const ENVELOPE: Size = Size { bytes: 256, values: 16, tables: 1 };

pub fn of(config: &Config) -> Size {
    config.items().map(of_item).fold(ENVELOPE, |sum, item| sum.combine(item, usize::saturating_add))
}

pub fn after(mut size: Size, changes: &[Change]) -> Size {
    for change in changes {
        if let Some(item) = &change.after {
            size = size.combine(of_item(item), usize::saturating_add);
        }
        if let Some(item) = &change.before {
            size = size.combine(of_item(item), usize::saturating_sub);
        }
    }
    size
}

/// A stored configuration that is over the limit already may still be changed, but may not grow.
pub fn check(before: Size, after: Size) -> Result<(), Invalid> {
    if after.excess(Size::JSON_REQUEST.combine(before, usize::max)).is_none() {
        return Ok(());
    }
    let limit = after.excess(Size::JSON_REQUEST).unwrap_or_default();
    Err(format!(
        "the whole configuration would be over the limit of {limit}; delete some items first"
    )
    .into())
}

/// An item's size includes the comma that follows it in its list.
fn of_item(item: &Item) -> Size {
    Size::of_json(&(serde_json::to_string(item).unwrap_or_default() + ","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_over_the_limit_may_shrink_but_not_grow() {
        let over = |values| Size { values: Size::JSON_REQUEST.values + values, ..ENVELOPE };
        assert!(check(ENVELOPE, over(0)).is_ok() && check(over(0), over(1)).is_err());
        assert!(check(over(9), over(8)).is_ok() && check(over(9), over(10)).is_err());
    }
}
