//! Access rules. They depend on nothing but the call, so they are checked before any gate.

use super::{Cause, Refusal, scheduler::Blocked};
use crate::{
    config::{Call, Mode, Name, Policy},
    limiter::Instant,
    routing::{FlowEntry, Matched},
};

impl Matched {
    /// Each access rule that governs the call, with its tag and whether it admits the caller.
    fn access_rules<'a>(
        &'a self,
        call: &'a Call,
        now: Instant,
    ) -> impl Iterator<Item = (u32, &'a FlowEntry, bool)> {
        self.hits.iter().zip(0..).filter_map(move |(hit, tag)| {
            let entry = self.rules.entry_of(hit);
            let Policy::Access(access) = &entry.rule.policy else { return None };
            let has_key = entry.rule.key.iter().all(|key| self.key_value(call, hit, key).is_some());
            (has_key && !entry.has_expired(now)).then(|| (tag, entry, access.admits(&call.caller)))
        })
    }

    /// Access rules come first among the hits.
    #[inline]
    pub(super) fn has_access_rules(&self) -> bool {
        let first = self.hits.first().map(|hit| &self.rules.rule_of(hit).policy);
        matches!(first, Some(Policy::Access(_)))
    }

    /// Counts each rule's decision too.
    pub(super) fn authorise(&self, call: &Call, now: Instant) -> Result<(), Refusal> {
        for (tag, ..) in self.access_rules(call, now) {
            self.note_match(self.hits[tag as usize].position, now);
        }
        self.check_access(call, now).map_err(|blocked| self.refusal(blocked))?;
        for (_, FlowEntry { counters, .. }, admits) in self.access_rules(call, now) {
            if admits { &counters.pass } else { &counters.shadow }.add();
        }
        Ok(())
    }

    pub(super) fn check_access(&self, call: &Call, now: Instant) -> Result<(), Blocked> {
        let mut rules = self.access_rules(call, now);
        match rules.find(|(_, entry, admits)| !admits && entry.rule.mode == Mode::Enforce) {
            Some((tag, ..)) => Err(Blocked::new(tag, Cause::NeverFits)),
            None => Ok(()),
        }
    }

    /// An access rule in shadow mode that would have refused the call.
    pub(super) fn shadow_denial(&self, call: &Call, now: Instant) -> Option<Name> {
        let (_, entry, _) = self.access_rules(call, now).find(|(.., admits)| !admits)?;
        Some(entry.rule.name.clone())
    }
}
