use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

use crate::config::Name;

/// A shorter name is too easily one letter away from another by chance.
const SHORTEST_WITH_ONE_TYPO: usize = 4;
const SHORTEST_WITH_TWO_TYPOS: usize = 8;

/// Finds the name that a text is a typo of, without comparing it with every name.
#[derive(Debug)]
pub struct SimilarNames {
    names: Vec<Name>,
    /// Sorted pairs of a hash from [`variants`] and the index of its name.
    by_variant: Vec<(u64, u32)>,
}

impl SimilarNames {
    pub fn new(names: Vec<Name>) -> Self {
        let of_name = |(name, place)| variants(name).map(move |hash| (hash, place));
        let mut by_variant: Vec<_> =
            names.iter().map(|it| &**it).zip(0..).flat_map(of_name).collect();
        by_variant.sort_unstable();
        Self { names, by_variant }
    }

    /// A name that differs only by letter case is preferred.
    pub fn nearest(&self, text: &str) -> Option<&Name> {
        if text.len() > Name::MAX_LEN {
            return None;
        }
        let under = |hash: u64| {
            let first = self.by_variant.partition_point(|(other, _)| *other < hash);
            self.by_variant[first..].iter().take_while(move |(other, _)| *other == hash)
        };
        let candidates = variants(text).flat_map(under).map(|(_, at)| &self.names[*at as usize]);
        let scored = candidates.filter_map(|name| Some((typos_between(text, name)?, name)));
        scored.min().map(|(_, name)| name)
    }
}

/// Returns `None` if the texts differ by more than a typo. Different numbers in names are taken to
/// be intended.
fn typos_between(text: &str, name: &str) -> Option<usize> {
    if text.eq_ignore_ascii_case(name) {
        return Some(0);
    }
    if letters(text).eq(letters(name)) {
        return None;
    }
    let allowed = match text.len().max(name.len()) {
        SHORTEST_WITH_TWO_TYPOS.. => 2,
        SHORTEST_WITH_ONE_TYPO.. => 1,
        _ => return None,
    };
    let typos = strsim::osa_distance(&text.to_ascii_lowercase(), &name.to_ascii_lowercase());
    (typos <= allowed).then_some(typos)
}

fn letters(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().filter(|byte| !byte.is_ascii_digit()).map(|byte| byte.to_ascii_lowercase())
}

/// Hashes the lower-case text, and each version of it with one letter removed.
fn variants(text: &str) -> impl Iterator<Item = u64> + use<> {
    let lower = text.to_ascii_lowercase().into_bytes();
    let mut variant = Vec::new();
    // The last index removes no letter, which gives the whole text.
    (0..=lower.len()).map(move |left_out| {
        variant.clear();
        variant.extend_from_slice(&lower[..left_out]);
        variant.extend_from_slice(lower.get(left_out + 1..).unwrap_or_default());
        let mut hasher = FixedState::default().build_hasher();
        hasher.write(&variant);
        hasher.finish()
    })
}
