//! Names for imported items. The same input gives the same names, so importing again updates.

use std::collections::HashMap;

use crate::config::{Digest, Name, Origin, Scheme};

/// Leaves room for the numeric suffix that makes a name unique.
const LONGEST: usize = Name::MAX_LEN - 6;

#[derive(Default)]
pub struct Names {
    /// Each name in use, with its last numeric suffix.
    taken: HashMap<String, usize>,
}

impl Names {
    pub fn reserve(&mut self, name: &str) {
        self.taken.entry(name.to_owned()).or_insert(1);
    }

    /// Returns `topic-role`, with a numeric suffix if that name is taken.
    pub fn claim(&mut self, topic: &str, role: &str) -> String {
        let mut stem = slug(&format!("{topic} {role}"));
        if stem.len() > LONGEST {
            let role = fitted(role, 24);
            stem = slug(&format!("{} {role}", fitted(topic, LONGEST - role.len() - 1)));
        }
        let mut name = stem.clone();
        let mut number = self.taken.get(&stem).copied().unwrap_or(1);
        while self.taken.contains_key(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        self.taken.insert(stem, number);
        self.reserve(&name);
        name
    }
}

/// Whether [`Names::claim`] can give this name for this topic and role.
pub fn could_be(name: &str, topic: &str, role: &str) -> bool {
    let rest = name.strip_prefix(&Names::default().claim(topic, role));
    rest.is_some_and(|rest| {
        rest.is_empty() || rest.strip_prefix('-').is_some_and(|it| it.parse::<u32>().is_ok())
    })
}

/// The host, plus whatever distinguishes this origin from `https://host`.
pub fn of_origin(origin: &Origin) -> String {
    let scheme = if origin.scheme() == Scheme::Http { " http" } else { "" };
    slug(&format!("{}{scheme}", origin.authority()))
}

/// Turns any text into a valid name. A digest distinguishes texts that have the same slug.
pub fn respelled(text: &str) -> String {
    with_digest(text, Name::MAX_LEN)
}

fn fitted(text: &str, most: usize) -> String {
    Some(slug(text)).filter(|slug| slug.len() <= most).unwrap_or_else(|| with_digest(text, most))
}

fn with_digest(text: &str, most: usize) -> String {
    let start: String = slug(text).chars().take(most - 7).collect();
    let digest: String = Digest::of(text).to_string().chars().take(6).collect();
    slug(&format!("{start} {digest}"))
}

fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_'));
    let slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    slug.trim_start_matches(['.', '_', '-']).to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn names_are_valid_and_distinct(topic in "[a-c./ _é-]{0,150}", role in "rate[a-c /é]{0,80}") {
            let mut names = Names::default();
            let [first, second] = [(); 2].map(|()| names.claim(&topic, &role));
            prop_assert_ne!(&first, &second);
            for name in [first, second, respelled(&topic)] {
                prop_assert!(name.parse::<Name>().is_ok(), "{}", name);
            }
        }
    }
}
