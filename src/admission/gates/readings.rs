//! Reads the gates. Nothing is taken or counted.

use std::sync::Arc;

use super::{Gates, LoadScan};
use crate::{
    admission::{
        RefusedBy,
        scheduler::{BATCH, Claim, Forecast, GateId, GateSpec, Owner, Rank, Usage},
    },
    config::{Call, Policy},
    limiter::{BreakerState, Instant},
    routing::{Hit, Matched},
};

/// One limit, and how full it is.
pub struct Limit {
    pub by: RefusedBy,
    pub usage: Usage,
}

/// A rule's live state.
#[derive(Clone, Debug, Default)]
pub struct RuleState {
    /// That of its fullest gate, but with the waiters of all.
    pub usage: Usage,
    /// How many values of its key have live state, and which is the fullest.
    pub keys: u64,
    pub fullest_key: Option<String>,
}

/// A rule's state, while its gates are read a batch at a time.
#[derive(Default)]
pub struct RuleScan {
    pub state: RuleState,
    pub gates_read: u64,
    next_key: u64,
}

fn fullness(usage: &Usage) -> (BreakerState, u128) {
    (usage.breaker, u128::from(usage.used) * 1000 / u128::from(usage.limit.max(1)))
}

impl<R> Gates<R> {
    /// Reads a batch of origins. True if more are left.
    pub fn scan_loads(&mut self, scan: &mut LoadScan, now: Instant) -> bool {
        let origins = self.tables.origins.as_ref();
        origins.is_some_and(|origins| origins.scan(&mut self.scheduler, scan, now))
    }

    /// The limit that a call has just begun to wait for.
    pub fn limit_awaited(&mut self, rank: Rank, matched: &Matched, now: Instant) -> Option<Limit> {
        let claim = self.scheduler.blocking_claim(rank)?;
        self.limit_of(&claim, matched, now)
    }

    /// The limit that has just refused a call with these claims.
    pub fn limit_reached(
        &mut self,
        by: &RefusedBy,
        claims: &[Claim],
        matched: &Matched,
        now: Instant,
    ) -> Option<Limit> {
        let mut limits = claims.iter().filter_map(|claim| self.limit_of(claim, matched, now));
        limits.find(|limit| limit.by.is(by))
    }

    fn limit_of(&mut self, claim: &Claim, matched: &Matched, now: Instant) -> Option<Limit> {
        // After an edit, the claim's tag may stand for another rule.
        let is_current = Arc::ptr_eq(&matched.rules, &self.tables.layout.rules);
        let by = is_current.then(|| matched.limit_of(claim.tag))?;
        Some(Limit { by, usage: self.scheduler.usage(claim.gate, now) })
    }

    pub fn key_counts(&self) -> (usize, usize) {
        (self.tables.rules.keys, self.tables.rules.max_keys)
    }

    /// True if more gates are left.
    pub fn scan_rule(&mut self, name: &str, scan: &mut RuleScan, now: Instant) -> bool {
        let Some(position) = self.tables.layout.position(name) else { return false };
        let rule = self.tables.layout.rules.flow[position].rule.clone();
        let state = &mut scan.state;
        if scan.gates_read == 0
            && let Some(spec) = self.tables.rules.deployment().flow_gate(&rule, None, None)
        {
            state.usage = self.with_new_gate(spec, now, |gates, id| gates.scheduler.usage(id, now));
        }
        let Some(live) = self.tables.rules.by_id.get(&self.tables.layout.ids[position]) else {
            return false;
        };
        for (count, (key, gate)) in live.gates.range(scan.next_key..).enumerate() {
            if count == BATCH {
                scan.next_key = *key;
                return true;
            }
            scan.gates_read += 1;
            let usage = self.scheduler.usage(*gate, now);
            let waiting = state.usage.waiting + usage.waiting;
            if rule.key.is_none() {
                state.usage = usage;
            } else if fullness(&usage) > fullness(&state.usage) {
                let label = live.overrides.get(key).map(|(text, _)| text).or(live.labels.get(key));
                let label =
                    label.map_or_else(|| format!("#{:08x}", key >> 32), |it| it.to_string());
                state.fullest_key = Some(label);
                state.usage = usage;
            }
            let is_live = usage.used > 0 || usage.breaker != BreakerState::Closed;
            state.keys += u64::from(rule.key.is_some() && is_live);
            state.usage.waiting = waiting;
        }
        false
    }

    /// `None` if the rule has a key for which the call has no value.
    pub fn peek(
        &mut self,
        call: &Call,
        matched: &Matched,
        hit: &Hit,
        now: Instant,
    ) -> Option<Forecast> {
        let rule = matched.rules.rule_of(hit);
        if let Policy::Access(access) = &rule.policy {
            return Some(if access.admits(&call.caller) { Forecast::Now } else { Forecast::Never });
        }
        let key = match &rule.key {
            Some(key) => matched.key_value(call, hit, key)?.0,
            None => 0,
        };
        let id = self.tables.layout.ids[self.tables.layout.position(&rule.name)?];
        if let Some(gate) = self.tables.rules.by_id.get(&id).and_then(|it| it.gates.get(&key)) {
            return Some(self.scheduler.peek(*gate, now));
        }
        let mut overrides = rule.policy.budget().into_iter().flat_map(|budget| &budget.overrides);
        let own = overrides.find(|(text, _)| matched.rules.fingerprints.of(text) == key);
        let spec = self.tables.rules.deployment().flow_gate(rule, None, own.map(|it| *it.1))?;
        Some(self.with_new_gate(spec, now, |gates, id| gates.scheduler.peek(id, now)))
    }

    /// Reads the gate that a first call would make.
    fn with_new_gate<T>(
        &mut self,
        spec: GateSpec,
        now: Instant,
        read: impl FnOnce(&mut Self, GateId) -> T,
    ) -> T {
        let gate = self.scheduler.add_gate(&spec, Owner::Other, now);
        let result = read(self, gate);
        self.scheduler.remove_gate(gate, now);
        result
    }
}
