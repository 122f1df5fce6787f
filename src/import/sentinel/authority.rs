//! Authority rules: allow and deny lists.

use super::{
    rule::Rule,
    saved::{Saved, Skip, left_out, require},
};
use crate::{config::Name, import::text::quoted};

const ALLOW: &str = "an allow list refuses unnamed callers, which Sentinel let pass. Its names are \
    now callers: give each a token or a network before you enforce it";

pub fn convert(saved: &Saved) -> Result<Rule, Skip> {
    let listed = saved.text("limitApp")?;
    require(listed.is_some(), "an authority rule needs a limitApp")?;
    let allows = match saved.whole("strategy")?.unwrap_or(0) {
        0 => true,
        1 => false,
        _ => return left_out("Sentinel lets every call pass it; give strategy 0 or 1"),
    };
    let mut rule = Rule::default();
    let mut names = Vec::new();
    for name in listed.iter().flat_map(|list| list.split(',')).filter(|name| !name.is_empty()) {
        if name.trim() != name {
            rule.note(format!(
                "Sentinel does not trim {}, so it never matched and is left off; add {} if you meant it",
                quoted(name),
                quoted(name.trim())
            ));
        } else if name.parse::<Name>().is_err() {
            rule.note(format!(
                "{} cannot name a caller and is left off; register it under a name of letters, \
                 digits, dots, dashes and underscores, and add that",
                quoted(name)
            ));
        } else {
            names.push(name.to_owned());
        }
    }
    rule.set_type("access");
    rule.set(if allows { "allow" } else { "deny" }, names.clone());
    if allows {
        rule.callers = names;
        rule.note_once(ALLOW);
    }
    Ok(rule)
}
