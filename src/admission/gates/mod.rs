mod peek;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use super::{
    Host, Load, Matched, Refusal, Rules,
    origin_gates::OriginGates,
    rule_gates::{RuleGates, RuleState},
    tabs::{Tab, Tabs},
    vendor::VendorGates,
};
use crate::{
    config::{Call, Mode, Origin, Policy, Quota, QuotaId},
    limiter::{Admission, Arrival, Claim, Claims, Hold, Nanos, Rank, Spent, Verdict},
    metrics::Count,
};

/// How often gates that nothing uses are forgotten.
const SWEEP_EVERY: Nanos = 1_000_000_000;

/// A waiting call. `reply` is the way to tell it the decision.
pub struct Ticket<R> {
    pub call: Call,
    pub matched: Matched,
    pub reply: R,
}

pub enum Entry {
    Decided(Result<(), Refusal>),
    Waiting(Rank),
}

/// The live state of all rules, which outlives edits. It is handed the time, so serving and
/// replay run the same code. After each step, pump `admission`.
pub struct Gates<R> {
    pub admission: Admission<Ticket<R>>,
    rules: Arc<Rules>,
    table: Table,
    tabs: Tabs,
    next_sweep: Nanos,
}

/// Which gate is whose.
struct Table {
    host: Host,
    /// Beside [`Rules::flow`].
    flow: Vec<RuleGates>,
    keys: usize,
    /// These two are a server's alone.
    origins: Option<OriginGates>,
    vendors: Option<VendorGates>,
}

impl<R> Gates<R> {
    pub fn new(host: Host) -> Self {
        let is_server = host != Host::Embedded;
        let table = Table {
            host,
            flow: Vec::new(),
            keys: 0,
            origins: is_server.then(|| OriginGates::new(host)),
            vendors: is_server.then(VendorGates::default),
        };
        let (admission, rules, tabs) = Default::default();
        Self { admission, rules, table, tabs, next_sweep: 0 }
    }

    /// `claims` starts empty, and says what an admitted call holds.
    pub fn enter(
        &mut self,
        (call, matched): (&Call, &Matched),
        claims: &mut Claims,
        now: Nanos,
        reply: impl FnOnce() -> R,
    ) -> Entry {
        if !Arc::ptr_eq(&matched.rules, &self.rules) {
            // An edit landed after the call was matched.
            return self.enter((call, &self.rules.matching(call)), claims, now, reply);
        }
        if now >= self.next_sweep {
            self.sweep(now);
        }
        self.table.claim(&mut self.admission, (call, matched), claims, now);
        matched.note_match(claims, now);
        if !self.tabs.is_empty() && !self.admission.has_room(claims, now) {
            self.close_tabs(Nanos::MAX, now);
        }
        let ticket = || Ticket { call: call.clone(), matched: matched.clone(), reply: reply() };
        match self.admission.arrive(claims, matched.rules.standing(call), now, ticket) {
            Arrival::Admitted => {
                matched.count_passes(claims, 1);
                Entry::Decided(Ok(()))
            }
            Arrival::Refused(blocked) => Entry::Decided(Err(matched.refusal(blocked))),
            Arrival::Waiting(rank) => Entry::Waiting(rank),
        }
    }

    /// Spends an admitted call's quota, and says whether it still holds anything. If not, the next
    /// such calls may pass on the tab, and go to its count.
    pub fn start(
        &mut self,
        tab: (&Arc<Tab>, &Arc<Count>),
        matched: &Matched,
        claims: &mut Claims,
        now: Nanos,
    ) -> bool {
        self.admission.spend(claims, now);
        let holds = claims.iter().any(|claim| claim.hold != Hold::Nothing);
        let is_marked = claims.iter().any(|claim| claim.would_refuse);
        if !holds && !is_marked && Arc::ptr_eq(&matched.rules, &self.rules) {
            self.tabs.open(&mut self.admission, tab, (matched, claims), now);
        }
        holds
    }

    /// Those that end by `then`.
    #[inline]
    pub fn close_tabs(&mut self, then: Nanos, now: Nanos) {
        self.tabs.close_by(then, &mut self.admission, now);
    }

    pub fn release(&mut self, claims: &[Claim], verdict: &Verdict, now: Nanos) {
        self.admission.release(claims, verdict, now, |claim| {
            let owner = self
                .table
                .flow
                .iter()
                .position(|gates| gates.all().any(|(_, gate)| gate == claim.gate));
            owner.inspect(|position| self.rules.flow[*position].counters.trips.add());
        });
    }

    fn sweep(&mut self, now: Nanos) {
        let Table { flow, keys, origins, vendors, .. } = &mut self.table;
        vendors.iter_mut().for_each(|vendors| vendors.forget_idle(&mut self.admission, now));
        if *keys > 0 {
            flow.iter_mut().for_each(|gates| gates.forget_idle(&mut self.admission, now));
            *keys = flow.iter().map(RuleGates::key_count).sum();
        }
        origins.iter_mut().for_each(|origins| origins.forget_idle(&mut self.admission, now));
        self.next_sweep = now + SWEEP_EVERY;
    }

    /// A rule keeps its gates while it keeps its name, type and key, unless it is a breaker that
    /// is switched off.
    pub fn install(&mut self, rules: Arc<Rules>, now: Nanos) {
        self.close_tabs(Nanos::MAX, now);
        let (admission, table) = (&mut self.admission, &mut self.table);
        let remove = |gates: RuleGates, admission: &mut Admission<_>| {
            gates.all().for_each(|(_, gate)| admission.remove_gate(gate))
        };
        // Both lists are in the order of names.
        let mut old = std::mem::take(&mut table.flow).into_iter().peekable();
        for rule in rules.flow.iter().map(|flow| &flow.rule) {
            let is_gone = |gates: &RuleGates| {
                gates.rule.name < rule.name
                    || (gates.rule.name == rule.name && !gates.carry_over_to(rule))
            };
            while let Some(gates) = old.next_if(is_gone) {
                remove(gates, admission);
            }
            let kept = old.next_if(|gates| gates.rule.name == rule.name);
            let mut gates = kept.unwrap_or_else(|| {
                RuleGates::new(rule, table.host, admission, &rules.fingerprints)
            });
            gates.edit(rule, admission, &rules.fingerprints, now);
            table.flow.push(gates);
        }
        old.for_each(|gates| remove(gates, admission));
        table.keys = table.flow.iter().map(RuleGates::key_count).sum();
        table.vendors.iter_mut().for_each(|vendors| vendors.fingerprints = rules.fingerprints);
        table.origins.iter_mut().for_each(|origins| origins.edit(admission, &rules, now));
        admission.reroute(now, |admission, ticket| {
            ticket.matched = rules.matching(&ticket.call);
            let mut claims = Claims::new();
            table.claim(admission, (&ticket.call, &ticket.matched), &mut claims, now);
            claims
        });
        self.rules = rules;
    }

    pub fn vendor_gates(&mut self) -> (&mut Admission<Ticket<R>>, Option<&mut VendorGates>) {
        (&mut self.admission, self.table.vendors.as_mut())
    }

    pub fn loads(&mut self, now: Nanos) -> HashMap<Origin, Load> {
        let mut loads = HashMap::<Origin, Load>::new();
        for (origin, gate) in self.table.origins.iter().flat_map(OriginGates::all) {
            if let in_flight @ 1.. = self.admission.usage(gate, now).used {
                loads.insert(origin.clone(), Load { in_flight, waiting: 0 });
            }
        }
        for (_, ticket) in self.admission.waiters() {
            loads.entry(ticket.call.origin.clone()).or_default().waiting += 1;
        }
        loads
    }

    pub fn state(&mut self, flow_rule: &str, now: Nanos) -> RuleState {
        self.table
            .position(flow_rule)
            .map(|at| self.table.flow[at].state(&mut self.admission, now))
            .unwrap_or_default()
    }

    /// What each rate has spent, moved to a clock that now reads `other_now`.
    pub fn quotas(&mut self, now: Nanos, other_now: Nanos) -> Vec<Quota> {
        let moved = |spent: Spent| ((other_now + spent.at).saturating_sub(now), spent.calls);
        let all = self
            .table
            .flow
            .iter()
            .flat_map(|gates| gates.all().map(|(key, gate)| (&gates.rule.name, key, gate)));
        let quotas = all.map(|(rule, key, gate)| Quota {
            id: QuotaId { rule: rule.clone(), key },
            node: String::new(),
            ends: other_now.saturating_add(self.admission.memory(gate)),
            spent: self.admission.history(gate, now).into_iter().map(moved).collect(),
        });
        quotas.filter(|quota| !quota.spent.is_empty()).collect()
    }

    pub fn restore(&mut self, mut quotas: Vec<Quota>, now: Nanos) {
        // A key's own budget comes first, or it would inherit the shared one.
        quotas.sort_by_key(|quota| (quota.id.key.is_none(), quota.id.rule.clone(), quota.id.key));
        // Several nodes may have spent one budget.
        quotas.dedup_by(|other, kept| {
            let is_same = other.id == kept.id;
            kept.spent.extend(other.spent.iter().filter(|_| is_same));
            kept.spent.sort_unstable();
            is_same
        });
        for Quota { id: QuotaId { rule, key }, spent, .. } in quotas {
            let Some(position) = self.table.position(&rule) else { continue };
            let Table { flow, keys, .. } = &mut self.table;
            let gate = key.map_or(flow[position].shared, |key| {
                flow[position].gate_of((key, None), keys, &mut self.admission, now)
            });
            for (at, calls) in spent {
                self.admission.restore(gate, Spent { at: at.min(now), calls }, now);
            }
        }
    }
}

impl Table {
    fn position(&self, flow_rule: &str) -> Option<usize> {
        self.flow.binary_search_by_key(&flow_rule, |gates| &gates.rule.name).ok()
    }

    fn claim<W>(
        &mut self,
        admission: &mut Admission<W>,
        (call, matched): (&Call, &Matched),
        claims: &mut Claims,
        now: Nanos,
    ) {
        for (hit, tag) in matched.hits.iter().zip(0..) {
            let (rule, gates) = (matched.rules.rule_of(hit), &mut self.flow[hit.position as usize]);
            if rule.expires_at.is_some_and(|at| at.as_nanosecond() <= i128::from(now)) {
                continue;
            }
            let gate = match rule.key.as_ref().map(|key| matched.key_value(call, hit, key)) {
                None => gates.shared,
                Some(None) => continue,
                Some(Some(value)) => gates.gate_of(value, &mut self.keys, admission, now),
            };
            let cost = rule
                .policy
                .cost()
                .and_then(|header| call.costs.iter().find(|(known, _)| known == header));
            let mut claim =
                Claim::new(gate, tag).costing(cost.map_or(1, |(_, cost)| *cost), [0; 3]);
            (claim.checks, claim.spends) = match &rule.policy {
                Policy::Access(access) => (!access.admits(&call.caller), false),
                _ => (hit.checks, hit.spends),
            };
            claim.shadow = rule.mode == Mode::Shadow;
            claims.push(claim);
        }
        if let (Some(vendors), Some(sent)) = (&mut self.vendors, &call.vendor) {
            vendors.claim(admission, sent, claims, now);
        }
        if let Some(origins) = &mut self.origins {
            origins.claim(admission, &call.origin, matched, claims);
        }
        if let Some(max_wait) = call.max_wait {
            for claim in claims {
                *claim = claim.waiting_at_most(max_wait);
            }
        }
    }
}
