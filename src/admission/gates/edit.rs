//! Puts new rules in force. The difference is worked out without the lock, and applied in batches.

use std::sync::Arc;

use super::{Gates, Tables};
use crate::{
    admission::scheduler::{BATCH, Claims, Rank},
    config::{FlowRule, Mode, Policy},
    limiter::Instant,
    routing::Rules,
};

/// One revision's rules, with an ID for each flow rule that lasts as long as its gates do.
#[derive(Default)]
pub struct Layout {
    pub(super) rules: Arc<Rules>,
    /// Beside [`Rules::flow`].
    pub(super) ids: Vec<u32>,
    next_id: u32,
}

/// What is left to do of one edit: [`Gates::begin_edit`] until it is done, and then
/// [`Gates::finish_edit`]. Gates are removed last, so that no waiter passes with neither its old
/// rule nor its new one.
pub struct Edit {
    layout: Arc<Layout>,
    /// It is dropped with the edit, and not under the lock.
    replaced: Option<Arc<Layout>>,
    has_new_caps: bool,
    /// The positions of the rules that have changed, and the next key of the last of them.
    changed: Vec<usize>,
    next_key: u64,
    /// The last waiter that has been rerouted. It is `None` once all have.
    rerouted: Option<Option<Rank>>,
    removed_rules: Vec<u32>,
}

impl Layout {
    pub fn edit_to(&self, rules: Arc<Rules>) -> Edit {
        let mut next_id = self.next_id;
        let (mut ids, mut changed, mut removed_rules) = (Vec::new(), Vec::new(), Vec::new());
        // Both lists are in the order of names.
        let mut old = self.rules.flow.iter().map(|entry| &entry.rule).zip(&self.ids).peekable();
        for (position, rule) in rules.flow.iter().map(|entry| &entry.rule).enumerate() {
            let is_gone = |(old, _): &(&Arc<FlowRule>, _)| {
                old.name < rule.name || (old.name == rule.name && !keeps_gates(old, rule))
            };
            while let Some((_, id)) = old.next_if(is_gone) {
                removed_rules.push(*id);
            }
            match old.next_if(|(old, _)| old.name == rule.name) {
                Some((old, id)) => {
                    changed.extend((!Arc::ptr_eq(old, rule) && old != rule).then_some(position));
                    ids.push(*id);
                }
                None => {
                    ids.push(next_id);
                    next_id = next_id.wrapping_add(1);
                }
            }
        }
        removed_rules.extend(old.map(|(_, id)| *id));
        Edit {
            has_new_caps: self.rules.connection != rules.connection,
            layout: Self { rules, ids, next_id }.into(),
            replaced: None,
            changed,
            next_key: 0,
            rerouted: Some(None),
            removed_rules,
        }
    }

    pub(super) fn position(&self, flow_rule: &str) -> Option<usize> {
        self.rules.flow.binary_search_by_key(&flow_rule, |entry| &entry.rule.name).ok()
    }
}

/// What a rate has spent stays spent while it is off. A breaker that is off sees no call, so its
/// state would go stale.
fn keeps_gates(before: &FlowRule, after: &FlowRule) -> bool {
    let is_switched_off = after.mode == Mode::Off && before.mode != Mode::Off;
    after.continues(before) && !(is_switched_off && matches!(after.policy, Policy::Breaker(_)))
}

impl Edit {
    pub fn into_layout(self) -> Arc<Layout> {
        self.layout
    }
}

impl<R> Gates<R> {
    /// The whole edit at once, where no lock is held.
    pub fn install(&mut self, rules: Arc<Rules>, now: Instant) {
        let mut edit = self.tables.layout.edit_to(rules);
        while self.begin_edit(&mut edit, now) {}
        while self.finish_edit(&mut edit, now) {}
    }

    /// Gives a batch of gates their new settings. True if more are left.
    pub fn begin_edit(&mut self, edit: &mut Edit, now: Instant) -> bool {
        let Tables { layout, rules, origins, vendors } = &mut self.tables;
        let new = &edit.layout.rules;
        if edit.replaced.is_none() {
            edit.replaced = Some(std::mem::replace(layout, edit.layout.clone()));
            if let Some(vendors) = vendors {
                vendors.fingerprints = new.fingerprints;
            }
            if let Some(origins) = origins.as_mut().filter(|_| edit.has_new_caps) {
                origins.invalidate();
            }
        }
        let Some(&position) = edit.changed.last() else { return false };
        let deployment = rules.deployment();
        if let Some(rule) = rules.by_id.get_mut(&edit.layout.ids[position]) {
            if edit.next_key == 0 {
                rule.set_entry(&new.flow[position], &new.fingerprints);
            }
            for (count, (key, gate)) in rule.gates.range(edit.next_key..).enumerate() {
                if count == BATCH {
                    edit.next_key = *key;
                    return true;
                } else if let Some(spec) = rule.spec(deployment, *key) {
                    self.scheduler.edit_gate(*gate, &spec, now);
                }
            }
        }
        edit.changed.pop();
        edit.next_key = 0;
        true
    }

    /// Reroutes a batch of waiters, or else removes a batch of gates. True if more are left.
    pub fn finish_edit(&mut self, edit: &mut Edit, now: Instant) -> bool {
        let tables = &mut self.tables;
        if let Some(after) = edit.rerouted {
            let last = self.scheduler.reroute(after, now, |scheduler, ticket| {
                ticket.matched = edit.layout.rules.matching(&ticket.call);
                ticket.matched.check_access(&ticket.call, now)?;
                let mut claims = Claims::new();
                tables.claim(scheduler, &ticket.call, &ticket.matched, &mut claims, now)?;
                Ok(claims)
            });
            edit.rerouted = last.map(Some);
            return true;
        }
        for _ in 0..BATCH {
            let Some(id) = edit.removed_rules.last() else { return false };
            match tables.rules.by_id.get_mut(id).and_then(|rule| rule.gates.pop_first()) {
                Some((_, gate)) => tables.rules.remove(&mut self.scheduler, gate, now),
                None => {
                    tables.rules.by_id.remove(id);
                    edit.removed_rules.pop();
                }
            }
        }
        true
    }
}
