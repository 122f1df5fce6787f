//! Merges a concurrent edit into a form. Fields that the user did not edit take the new values.

use serde_json::Value;

use super::{
    forms::{self, Typed},
    section::Section,
};
use crate::{
    admin::collection::Collection,
    config::{Digest, Item},
};

/// The tag of a form whose item was deleted while it was open.
pub const DELETED: &str = "deleted";
const MOST_SHOWN_CHARS: usize = 200;

/// Updates the form to the item's current version so that it can be saved, and lists the changes.
pub fn catch_up(section: &Section, typed: &mut Typed) -> Vec<String> {
    let noun = section.collection.noun();
    let form = forms::of(section.collection);
    let Ok(present) = section.get(typed.get("name")) else {
        typed.set("tag", DELETED.into());
        return vec![format!(
            "Someone deleted this {noun} while you were editing. Save again to create it anew."
        )];
    };
    let opened = as_opened(section, typed).map(|item| form.typed(&item));
    let theirs = form.typed(&present);
    typed.set("tag", Digest::tag_of(&present));
    let mut alerts = vec![format!(
        "This {noun} has changed since the form was opened. Check it, and save again."
    )];
    for field in form.fields {
        let own = typed.get(field.key);
        let their = theirs.get(field.key);
        let old = opened.as_ref().map(|opened| opened.get(field.key));
        if field.means_the_same(own, their) || old.is_some_and(|old| old == their) {
            continue;
        }
        let (label, shown) = (field.label, |text| shortened(&field.in_words(text)));
        match old.filter(|old| field.means_the_same(own, old)) {
            Some(old) => {
                alerts.push(format!("{label}: {} → {}, which is kept.", shown(old), shown(their)));
                typed.set(field.key, their.to_owned());
            }
            None => alerts.push(format!(
                "{label}: they have {}, which your {} would replace.",
                shown(their),
                shown(own)
            )),
        }
    }
    alerts
}

/// The version that the form was opened on, if the in-memory history has it. Tokens have no
/// history.
fn as_opened(section: &Section, typed: &Typed) -> Option<Value> {
    let Collection::Config(kind) = section.collection else { return None };
    let revisions = section.web.control.recent_revisions();
    let changes = revisions.iter().rev().flat_map(|revised| &revised.changes);
    let of_item = changes.filter(|it| it.kind == kind && *it.name == *typed.get("name"));
    let mut versions = of_item.filter_map(|change| change.before.as_ref());
    versions.find(|item| item.tag() == typed.get("tag")).map(Item::to_json)
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MOST_SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
