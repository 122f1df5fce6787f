//! When each rule last matched a call.
//!
//! A call notes the second in its [`Rules`]. Those notes move to the engine's table when the rules
//! are replaced or the table is read, so they outlive edits.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use serde_json::json;

use super::{Deployment, Engine, scheduler::Claims};
use crate::{
    config::Item,
    limiter::Instant,
    routing::{Matched, Rules},
};

/// Unix seconds by [`Rules::match_key`].
pub type LastMatches = BTreeMap<u64, u64>;

impl Matched {
    /// A rule that has no claim has expired, or has a key for which the call has no value.
    #[inline]
    pub(super) fn note_matches(&self, claims: &Claims, now: Instant) {
        let hits = claims.iter().filter_map(|claim| self.hits.get(claim.tag as usize));
        let flow = hits.filter(|hit| hit.checks).map(|hit| hit.position);
        for position in flow.chain(self.cap_positions.into_iter().flatten()) {
            self.note_match(position, now);
        }
    }

    #[inline]
    pub(super) fn note_match(&self, position: u32, now: Instant) {
        self.rules.matched[position as usize].1.store(now.as_millis() / 1000, Relaxed);
    }
}

impl Rules {
    /// It changes with whatever decides which calls the rule matches, so such an edit starts anew.
    pub fn match_key(&self, rule: &Item) -> u64 {
        let scope = match rule {
            Item::FlowRule(it) => {
                json!([it.selector, it.exact, it.callers, it.except_callers, it.key])
            }
            Item::ConnectionRule(it) => json!(it.selector),
            _ => json!(null),
        };
        self.fingerprints.of(format!("{} {} {scope}", rule.kind().slug(), rule.name()))
    }

    fn move_matches_to(&self, table: &mut LastMatches) {
        for (rule, noted) in self.matched.iter().filter(|(_, noted)| noted.load(Relaxed) > 0) {
            let last = table.entry(self.match_key(rule)).or_default();
            *last = noted.swap(0, Relaxed).max(*last);
        }
    }
}

impl Engine {
    /// Those of the rules that have ever matched. Rules that are gone may still be among them.
    pub fn last_matches(&self) -> LastMatches {
        let mut table = self.last_matches.lock();
        self.rules().move_matches_to(&mut table);
        table.clone()
    }

    /// Takes in what was stored, forgets the rules that are gone, and gives the result.
    pub fn merge_last_matches(&self, stored: &LastMatches) -> LastMatches {
        let (rules, mut table) = (self.rules(), self.last_matches.lock());
        rules.move_matches_to(&mut table);
        let keys = rules.matched.iter().map(|(rule, _)| rules.match_key(rule));
        let latest = keys.filter_map(|key| Some((key, *table.get(&key).max(stored.get(&key))?)));
        *table = latest.collect();
        table.clone()
    }

    pub(super) fn keep_last_matches(&self, replaced: &Rules) {
        // Nothing reads or prunes the table in a user's own process.
        if self.deployment != Deployment::Embedded {
            replaced.move_matches_to(&mut self.last_matches.lock());
        }
    }
}
