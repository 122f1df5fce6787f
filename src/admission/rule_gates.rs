use std::{collections::HashMap, sync::Arc};

use super::{Fingerprints, Host};
use crate::{
    config::{ConfigDuration, FlowRule, Mode, Policy, QuotaId},
    limiter::{
        Admission, BreakerState, GateId, GateSpec, Limit, Nanos, RateSpec, Shared, Spent, Usage,
    },
};

/// How many calls may wait for one budget.
const MAX_QUEUE: u64 = 10_000;
pub(super) const MAX_KEYS_PER_RULE: usize = 20_000;
const MAX_KEYS: usize = 200_000;
/// A window this long holds across a crash.
const DURABLE_FROM: ConfigDuration = ConfigDuration::minutes(1);

/// One flow rule's gates: one for each value of its key, or just one.
pub struct RuleGates {
    pub rule: Arc<FlowRule>,
    /// For a rule without a key, or for all values past the bound.
    pub shared: GateId,
    keyed: HashMap<u64, Keyed>,
    overrides: HashMap<u64, (Arc<str>, u64)>,
    host: Host,
}

struct Keyed {
    gate: GateId,
    text: Option<Arc<str>>,
}

/// A rule's live state.
#[derive(Clone, Debug, Default)]
pub struct RuleState {
    /// Of its fullest budget, but with the waiters of all.
    pub usage: Usage,
    /// How many values of its key have live state, and which is the fullest.
    pub keys: u64,
    pub fullest_key: Option<String>,
}

impl RuleGates {
    pub fn new<W>(
        rule: &Arc<FlowRule>,
        host: Host,
        admission: &mut Admission<W>,
        fingerprints: &Fingerprints,
    ) -> Self {
        let overrides = overrides_of(rule, fingerprints);
        let mut gates = Self {
            rule: rule.clone(),
            shared: GateId::default(),
            keyed: HashMap::new(),
            overrides,
            host,
        };
        gates.shared = admission.add_gate(gates.spec(None));
        gates
    }

    /// Whether these gates serve the next version of their rule. What a rate has spent stays spent
    /// while it is off, but a breaker that is off hears of no call, so its state would go stale.
    pub fn carry_over_to(&self, next: &FlowRule) -> bool {
        let is_switched_off = next.mode == Mode::Off && self.rule.mode != Mode::Off;
        next.continues(&self.rule)
            && !(is_switched_off && matches!(next.policy, Policy::Breaker(_)))
    }

    pub fn edit<W>(
        &mut self,
        rule: &Arc<FlowRule>,
        admission: &mut Admission<W>,
        fingerprints: &Fingerprints,
        now: Nanos,
    ) {
        if !Arc::ptr_eq(&self.rule, rule) && self.rule != *rule {
            (self.rule, self.overrides) = (rule.clone(), overrides_of(rule, fingerprints));
            self.all().for_each(|(key, gate)| admission.edit_gate(gate, self.spec(key), now));
        }
    }

    /// Each gate, with its key's fingerprint.
    pub fn all(&self) -> impl Iterator<Item = (Option<u64>, GateId)> {
        self.keyed.iter().map(|(key, keyed)| (Some(*key), keyed.gate)).chain([(None, self.shared)])
    }

    /// `None` while the value has no state.
    pub fn live_gate(&self, key: u64) -> Option<GateId> {
        self.keyed.get(&key).map(|keyed| keyed.gate)
    }

    /// `None` for a rule without a limit.
    pub fn limit_of(&self, key: u64) -> Option<u64> {
        let own = self.overrides.get(&key).map(|(_, limit)| *limit);
        own.or(self.rule.policy.budget().map(|budget| budget.limit))
    }

    pub fn key_count(&self) -> usize {
        self.keyed.len()
    }

    fn spec(&self, key: Option<u64>) -> GateSpec {
        let is_long = matches!(&self.rule.policy, Policy::Rate(rate) if rate.per >= DURABLE_FROM);
        let is_durable = self.host != Host::Embedded && is_long && self.rule.mode == Mode::Enforce;
        let spec = spec_of(
            &self.rule,
            key.and_then(|key| self.overrides.get(&key)).map(|(_, limit)| *limit),
        );
        // The name changes whenever the rule starts afresh.
        let (kind, source) = (
            if matches!(spec.limit, Limit::Rate(_)) { "rate" } else { "slots" },
            self.rule.key.as_ref(),
        );
        let name = || {
            format!(
                "{kind} {} {} {:x}",
                self.rule.name,
                source.map(ToString::to_string).unwrap_or_default().to_lowercase(),
                key.unwrap_or(0)
            )
        };
        let shared = (self.host == Host::Node && self.rule.policy.budget().is_some())
            .then(|| Shared { name: name().into(), origin: None });
        GateSpec {
            shared,
            durable: is_durable.then(|| QuotaId { rule: self.rule.name.clone(), key }),
            ..spec
        }
    }

    /// `all_keys` counts the keys of all rules.
    pub fn gate_of<W>(
        &mut self,
        (key, text): (u64, Option<&str>),
        all_keys: &mut usize,
        admission: &mut Admission<W>,
        now: Nanos,
    ) -> GateId {
        if let Some(keyed) = self.keyed.get(&key) {
            return keyed.gate;
        }
        let listed = self.overrides.get(&key).map(|(text, _)| text.clone());
        // The value may have calls in the shared budget. A rate's carry over; slots cannot.
        let shared = admission.usage(self.shared, now).used;
        let is_full = self.keyed.len() >= MAX_KEYS_PER_RULE || *all_keys >= MAX_KEYS;
        if listed.is_none()
            && (is_full || (shared > 0 && matches!(self.rule.policy, Policy::Concurrency(_))))
        {
            return self.shared;
        }
        let gate = admission.add_gate(self.spec(Some(key)));
        if let Some(last) = admission.history(self.shared, now).last().filter(|_| listed.is_none())
        {
            admission.restore(gate, Spent { at: last.at, calls: shared }, now);
        }
        self.keyed.insert(key, Keyed { gate, text: listed.or(text.map(Into::into)) });
        *all_keys += 1;
        gate
    }

    pub fn forget_idle<W>(&mut self, admission: &mut Admission<W>, now: Nanos) {
        let idle = self.keyed.extract_if(|_, keyed| admission.is_idle(keyed.gate, now));
        let idle: Vec<_> = idle.collect();
        idle.into_iter().for_each(|(_, keyed)| admission.remove_gate(keyed.gate));
        self.keyed.shrink_to(2 * self.keyed.len());
    }

    pub fn state<W>(&self, admission: &mut Admission<W>, now: Nanos) -> RuleState {
        let fullness = |usage: &Usage| {
            (usage.breaker, u128::from(usage.used) * 1000 / u128::from(usage.limit.max(1)))
        };
        let (mut usage, mut fullest, mut keys) = (admission.usage(self.shared, now), None, 0);
        for (key, keyed) in &self.keyed {
            let own = admission.usage(keyed.gate, now);
            keys += u64::from(own.used > 0 || own.breaker != BreakerState::Closed);
            let waiting = usage.waiting + own.waiting;
            if fullness(&own) > fullness(&usage) {
                (usage, fullest) = (own, Some((key, keyed)));
            }
            usage.waiting = waiting;
        }
        let name = |(key, keyed): (&u64, &Keyed)| {
            keyed.text.as_deref().map_or_else(|| format!("#{:08x}", key >> 32), Into::into)
        };
        RuleState { usage, keys, fullest_key: fullest.map(name) }
    }
}

fn overrides_of(rule: &FlowRule, fingerprints: &Fingerprints) -> HashMap<u64, (Arc<str>, u64)> {
    let overrides = rule.policy.budget().into_iter().flat_map(|budget| &budget.overrides);
    overrides.map(|(text, limit)| (fingerprints.of(text), (text.as_str().into(), *limit))).collect()
}

fn spec_of(rule: &FlowRule, own_limit: Option<u64>) -> GateSpec {
    let limit = match &rule.policy {
        Policy::Rate(rate) => {
            let limit = own_limit.unwrap_or(rate.budget.limit);
            // An overridden bucket keeps the rule's headroom.
            let burst = rate.burst.map_or(limit, |burst| {
                (burst + limit).saturating_sub(rate.budget.limit).max(limit.min(1))
            });
            let warm_up = rate.warm_up.map_or(0, |span| span.nanos());
            Limit::Rate(RateSpec {
                algorithm: rate.algorithm,
                limit,
                per: rate.per.nanos(),
                burst,
                warm_up,
            })
        }
        Policy::Concurrency(budget) => Limit::Slots(own_limit.unwrap_or(budget.limit)),
        Policy::Breaker(breaker) => Limit::Breaker(breaker.clone()),
        // Only the callers that it does not admit are checked.
        Policy::Access(_) => Limit::Slots(0),
    };
    GateSpec {
        limit,
        max_wait: rule.policy.budget().map_or(0, |budget| budget.max_wait.nanos()),
        max_queue: MAX_QUEUE,
        durable: None,
        shared: None,
    }
}
