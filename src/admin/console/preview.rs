//! A live preview of what a draft would do.

use std::sync::Arc;

use super::{
    forms::{self, Typed},
    rule_words::rule_in_words,
};
use crate::{
    admin::{Web, collection::Collection},
    config::{Allocator, Invalid, Item, Kind},
};

/// Converts the form's input to an item. Returns `None` for a token.
pub fn draft(collection: Collection, typed: &Typed) -> Option<Result<Item, Invalid>> {
    let Collection::Config(kind) = collection else { return None };
    Some(forms::of(collection).fields(typed).and_then(|mut fields| {
        // The preview must work before a name is typed.
        if fields.get("name").is_none() {
            fields["name"] = "unnamed.draft".into();
        }
        kind.read(&fields)
    }))
}

/// `None` for the kinds that have no preview.
pub fn of(
    web: &Web,
    collection: Collection,
    typed: &Typed,
    draft: Result<Item, Invalid>,
) -> Option<String> {
    let Collection::Config(kind @ (Kind::Allocator | Kind::FlowRule)) = collection else {
        return None;
    };
    Some(match draft {
        Ok(Item::Allocator(allocator)) => first_ids(web, &allocator),
        Ok(Item::FlowRule(rule)) => rule_in_words(&rule),
        Ok(_) => return None,
        Err(_) if typed.get("match").is_empty() && kind == Kind::FlowRule => {
            "The rule is said back here as you type.".into()
        }
        Err(Invalid(errors)) => {
            let first = errors.first()?;
            forms::of(collection).error_in_words(&first.field(), &first.message)
        }
    })
}

fn first_ids(web: &Web, allocator: &Arc<Allocator>) -> String {
    let texts: Vec<_> =
        web.ids.preview(allocator).into_iter().map(|value| allocator.text(value)).collect();
    if texts.is_empty() {
        return "It would have no ID to issue: its mark is past the greatest number.".into();
    }
    let min = allocator.text(allocator.min);
    let max = allocator.text(allocator.max);
    let ending = match &allocator.reset {
        Some(reset) => format!(
            "It returns to {min} each day at {} {}, and never within a day: after {max}, draws get 409.",
            reset.at, reset.zone
        ),
        None if allocator.cycle => format!("After {max} it returns to {min}."),
        None => format!("After {max}, draws get 409."),
    };
    format!("The next IDs: {}. {ending}", texts.join(", "))
}
