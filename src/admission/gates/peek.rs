//! What a call's flow rules would do with it now. Nothing is taken or counted.

use std::sync::Arc;

use super::Gates;
use crate::{
    admission::{Engine, Matched, matched::Hit},
    config::{Call, FlowRule, Policy},
    limiter::{Availability, Nanos},
};

impl Engine {
    /// The availability is `None` where the rule has a key for which the call has no value.
    pub fn peek(
        self: &Arc<Self>,
        call: &Call,
        matched: &Matched,
        is_wanted: impl Fn(&FlowRule) -> bool,
    ) -> Vec<(Arc<FlowRule>, Option<Availability>)> {
        let peek = |hit| {
            let availability = self.update(|state, now| state.gates.peek(call, matched, hit, now));
            (matched.rules.rule_of(hit).clone(), availability)
        };
        let hits = matched.hits.iter();
        hits.filter(|hit| hit.checks && is_wanted(matched.rules.rule_of(hit))).map(peek).collect()
    }
}

impl<R> Gates<R> {
    fn peek(
        &mut self,
        call: &Call,
        matched: &Matched,
        hit: &Hit,
        now: Nanos,
    ) -> Option<Availability> {
        let rule = matched.rules.rule_of(hit);
        if let Policy::Access(access) = &rule.policy {
            let is_admitted = access.admits(&call.caller);
            return Some(if is_admitted { Availability::Now } else { Availability::Never });
        }
        let gates = &self.table.flow[self.table.position(&rule.name)?];
        let Some(key) = &rule.key else { return Some(self.admission.peek(gates.shared, now)) };
        let (value, _) = matched.key_value(call, hit, key)?;
        Some(match gates.live_gate(value) {
            Some(gate) => self.admission.peek(gate, now),
            None if gates.limit_of(value) == Some(0) => Availability::Never,
            None => Availability::Now,
        })
    }
}
