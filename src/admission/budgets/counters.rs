//! Limits with no name. Each resource starts with its own, and those that show one counter are joined.

use super::{
    VendorGates,
    account::{Account, Kind, Link},
    budget_id,
    replies::{Reply, label},
};
use crate::{
    admission::scheduler::GateId,
    config::VendorCall,
    limiter::{Evidence, Written},
};

impl VendorGates {
    /// The resource's counter. If the reply contradicts the one that it shared, it gets its own.
    pub(super) fn find_counter<R>(&mut self, reply: &mut Reply<R>) -> Option<GateId> {
        let (call, fingerprints) = (reply.call, self.fingerprints);
        let account = self.known(call)?;
        if let Some(gate) = account.budget_of(call, &fingerprints)
            && let Kind::Counter { resources, last } = &mut account.budgets.get_mut(&gate)?.kind
        {
            let previous = *last;
            let is_other_instance = previous != call.keys.instance;
            let has_one_resource = *resources == 1;
            let budget = reply.scheduler.budget(gate)?;
            let is_contradicted = is_other_instance
                && budget.compare(reply.report, reply.written, 0, reply.now)
                    == Evidence::OtherCounter;
            if !is_contradicted {
                *last = call.keys.instance;
                return Some(gate);
            }
            account.families.remove(&call.keys.family);
            if has_one_resource
                && account.link_of(call).is_some()
                && account.link_key(call) != call.keys.instance
            {
                account.link(call.keys.resource, Link::ByInstance);
                account.link(previous, Link::Counter(gate));
                self.rename_counter(call, gate);
            }
        }
        let kind = Kind::Counter { resources: 1, last: call.keys.instance };
        let gate = self.open(reply.scheduler, call, kind, call.keys.resource, Some(label(call)))?;
        self.link(reply, Link::Counter(gate));
        Some(gate)
    }

    /// If more is spent than the counter's own calls explain, looks for a budget that shows the same
    /// counter, and joins the two. Gives the budget that remains.
    pub(super) fn share_counter<R>(
        &mut self,
        reply: &mut Reply<R>,
        gate: GateId,
    ) -> Option<GateId> {
        let (call, now) = (reply.call, reply.now);
        let account = self.known(call)?;
        let own = reply.scheduler.budget(gate)?;
        let same = own.shows_other_spending().then(|| same_counter(account, gate, reply));
        let Some(same) = same.flatten() else {
            account.note_reported(gate);
            return Some(gate);
        };
        let budget = account.remove(gate)?;
        account.budgets.get_mut(&same)?.spenders.absorb(&budget.spenders);
        for link in account.links.values_mut().filter(|link| **link == Link::Counter(gate)) {
            *link = Link::Counter(same);
        }
        for other in account.in_flight.values_mut().filter(|other| other.gate == Some(gate)) {
            other.gate = Some(same);
        }
        account.note_shared(call.keys.family, same);
        account.note_reported(same);
        self.rename_counter(call, same);
        reply.scheduler.merge_budgets(gate, same, now);
        let written = Written { id: reply.id, at: reply.written, tokens: [0; 3] };
        reply.scheduler.with_budget(same, now, |it| it.answered(written, reply.report, &[], now));
        self.reroute(reply.scheduler, &call.origin, now);
        reply.scheduler.remove_gate(gate, now);
        Some(same)
    }

    /// A counter goes by the least of its resources' keys, so that nodes agree on its name. False
    /// if it has none left.
    pub(super) fn rename_counter(&mut self, call: &VendorCall, gate: GateId) -> bool {
        let fingerprints = self.fingerprints;
        let Some(account) = self.known(call) else { return false };
        let keys: Vec<_> = account.resources_of(gate).collect();
        if let Some(budget) = account.budgets.get_mut(&gate)
            && let Kind::Counter { resources, .. } = &mut budget.kind
            && let Some(least) = keys.iter().min()
        {
            *resources = keys.len() as u32;
            budget.class = *least;
            budget.id = budget_id(&fingerprints, &call.origin, call.account, *least);
        }
        !keys.is_empty()
    }
}

/// Another budget of the account whose counter the reply shows.
fn same_counter<R>(account: &Account, own: GateId, reply: &Reply<R>) -> Option<GateId> {
    let own_budget = reply.scheduler.budget(own)?;
    let evidence = |gate: GateId| {
        let other = reply.scheduler.budget(gate).filter(|other| !other.repeats(own_budget))?;
        Some((gate, other.compare(reply.report, reply.written, own_budget.in_flight(), reply.now)))
    };
    let others = account.recent_counters.iter().copied().filter(|gate| *gate != own);
    let mut candidates: Vec<_> = others.filter_map(evidence).collect();
    candidates.retain(|(_, evidence)| *evidence != Evidence::OtherCounter);
    // Counters that fall in step all look alike. Paths that end alike are the likeliest to be one.
    let last_word = |gate: GateId| {
        let label = account.budgets.get(&gate)?.label.as_deref()?;
        label.rsplit('/').find(|segment| !segment.starts_with('{'))
    };
    if candidates.iter().any(|(gate, _)| last_word(*gate) == last_word(own)) {
        candidates.retain(|(gate, _)| last_word(*gate) == last_word(own));
    }
    let same = candidates.iter().find(|(_, evidence)| *evidence == Evidence::SameCounter);
    same.map(|(gate, _)| *gate)
}
