use foldhash::HashMap;

use crate::model::Name;

/// A shorter name is too easily one letter away from another by chance.
const SHORTEST_WITH_ONE_TYPO: usize = 4;
const SHORTEST_WITH_TWO_TYPOS: usize = 8;

/// Finds the name that a text is a typo of, in time that does not grow with the number of names.
pub struct SimilarNames<'a> {
    /// Each name under its lower-case form, and under that form less any one letter.
    by_variant: HashMap<Vec<u8>, Vec<&'a Name>>,
}

impl<'a> SimilarNames<'a> {
    pub fn new(names: impl Iterator<Item = &'a Name>) -> Self {
        let mut by_variant = HashMap::<_, Vec<_>>::default();
        for name in names {
            for variant in variants(name) {
                by_variant.entry(variant).or_default().push(name);
            }
        }
        Self { by_variant }
    }

    /// A name that differs only by letter case comes first.
    pub fn nearest(&self, text: &str) -> Option<&'a Name> {
        if text.len() > Name::MAX_LEN {
            return None;
        }
        let lower = text.to_ascii_lowercase();
        let candidates = variants(text).filter_map(|it| self.by_variant.get(&it)).flatten();
        let scored = candidates.filter_map(|name| {
            let typos = strsim::damerau_levenshtein(&lower, &name.to_ascii_lowercase());
            let allowed = match text.len().max(name.len()) {
                SHORTEST_WITH_TWO_TYPOS.. => 2,
                SHORTEST_WITH_ONE_TYPO.. => 1,
                _ => 0,
            };
            (typos <= allowed).then_some((typos, *name))
        });
        scored.min().map(|(_, name)| name)
    }
}

fn variants(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let lower = text.to_ascii_lowercase().into_bytes();
    // Leaving out the place after the last letter gives the whole text.
    (0..=lower.len()).map(move |left_out| {
        let kept = lower.iter().enumerate().filter(|(place, _)| *place != left_out);
        kept.map(|(_, byte)| *byte).collect()
    })
}
