//! Limits with no name. Each resource starts with a counter of its own. Resources whose replies
//! show one counter are joined, and split again when a reply contradicts that.
//!
//! A counter is named after the least of its resources' keys. Nodes tell each other which resources
//! they have joined, so that they agree on that name whichever resources each has called.

use super::{
    AccountKey, VendorGates,
    account::{Account, Budget, Kind, Link},
    replies::{Reply, label},
};
use crate::{
    admission::{
        gates::Ticket,
        scheduler::{GateId, Scheduler},
    },
    limiter::{BudgetPage, Evidence, Instant, VendorBudget, Written},
};

/// Of a counter's resources, this many of the least are published to other nodes.
const MAX_PUBLISHED: usize = 32;

impl VendorGates {
    /// The resource's counter. If the reply contradicts the one that it shared, it gets its own.
    pub(super) fn find_counter<R>(&mut self, reply: &mut Reply<R>) -> Option<GateId> {
        let call = reply.call;
        let fingerprints = self.fingerprints;
        let account = self.account_of(call)?;
        if let Some(gate) = account.budget_of(call, &fingerprints)
            && let Kind::Counter { resources, last_instance } =
                &mut account.budgets.get_mut(&gate)?.kind
        {
            let previous = *last_instance;
            let has_one_resource = *resources == 1;
            let budget = reply.scheduler.budget(gate)?;
            let is_contradicted = previous != call.keys.instance
                && budget.compare(reply.report, reply.written, 0, reply.now)
                    == Evidence::OtherCounter;
            if !is_contradicted {
                *last_instance = call.keys.instance;
                return Some(gate);
            }
            account.families.remove(&call.keys.family);
            if has_one_resource
                && account.link_of(call).is_some()
                && account.link_key(call) != call.keys.instance
            {
                account.link(call.keys.resource, Link::ByInstance);
                account.link(previous, Link::Counter(gate));
                self.update_counter(reply.scheduler, gate, reply.now);
            }
        }
        let kind = Kind::Counter { resources: 1, last_instance: call.keys.instance };
        let budget = Budget::new(kind, call.keys.resource, Some(label(call)), reply.now);
        let gate = self.open(reply.scheduler, &AccountKey::of(call), call.vendor, budget)?;
        self.link(reply, Link::Counter(gate));
        Some(gate)
    }

    /// If more is spent than the counter's own calls explain, looks for a budget that shows the same
    /// counter, and joins the two. Gives the budget that remains.
    pub(super) fn join_counter<R>(&mut self, reply: &mut Reply<R>, gate: GateId) -> Option<GateId> {
        let Reply { call, now, .. } = *reply;
        let account = self.account_of(call)?;
        let own = reply.scheduler.budget(gate)?;
        let same = own.shows_other_spending().then(|| same_counter(account, gate, reply));
        let Some(same) = same.flatten() else {
            account.note_reported(gate);
            return Some(gate);
        };
        account.move_counter(gate, same);
        account.note_joined(call.keys.family, same);
        account.note_reported(same);
        self.remove_budget(&AccountKey::of(call), gate);
        self.update_counter(reply.scheduler, same, now);
        reply.scheduler.merge_budgets(gate, same, now);
        let written = Written { id: reply.id, at: reply.written, tokens: [0; 3] };
        reply.scheduler.with_budget(same, now, |it| it.answered(written, reply.report, &[], now));
        self.reroute(reply.scheduler, now);
        reply.scheduler.remove_gate(gate, now);
        Some(same)
    }

    /// Follows every change in a counter's links. It renames the counter, and tells other nodes.
    pub(super) fn update_counter<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        gate: GateId,
        now: Instant,
    ) -> Option<()> {
        let owner = self.owners.get(&gate)?;
        let account = self.origins.account_mut(owner)?;
        let mut keys = account.resources_of(gate);
        let Some(&least) = keys.first() else {
            return scheduler.with_budget(gate, now, |budget| {
                budget.forget(now, now);
                budget.end_lease();
            });
        };
        let id_of = |key: u64| owner.budget_id(&self.fingerprints, key);
        let id = id_of(least);
        let budget = account.budgets.get_mut(&gate)?;
        let Kind::Counter { resources, .. } = &mut budget.kind else { return None };
        *resources = keys.len() as u32;
        budget.class = least;
        budget.id = id.clone();
        if self.is_shared {
            keys.truncate(MAX_PUBLISHED);
            // Nodes may have no path of a family in common, so they meet on the family's page.
            let families = account.families_of(gate).take(MAX_PUBLISHED);
            let other_pages = keys[1..].iter().copied().chain(families).map(id_of).collect();
            scheduler.with_budget(gate, now, |budget| {
                budget.lease_from(&id, now);
                budget.publish_resources(keys, other_pages);
            });
        }
        Some(())
    }

    /// Takes in the resources that other nodes list on a page that the gate has read.
    pub fn handle_page<R>(
        &mut self,
        scheduler: &mut Scheduler<Ticket<R>>,
        gate: GateId,
        page: &BudgetPage,
        now: Instant,
    ) {
        for (_, record) in page.records.iter().filter(|(_, it)| !it.resources.is_empty()) {
            self.adopt_resources(scheduler, gate, &record.resources, now);
        }
    }

    /// Links to a counter the resources that were found elsewhere to spend it. This node's own
    /// replies come first: if they put one of them under another counter, none is linked.
    pub(super) fn adopt_resources<R>(
        &mut self,
        scheduler: &mut Scheduler<Ticket<R>>,
        gate: GateId,
        keys: &[u64],
        now: Instant,
    ) -> Option<()> {
        let owner = self.owners.get(&gate)?;
        let account = self.origins.account_mut(owner)?;
        let mut adopted = Vec::new();
        let mut changed = Vec::new();
        for key in keys {
            match account.links.get(key) {
                None => adopted.push(*key),
                Some(&Link::Counter(other)) if other != gate => {
                    // A counter with no limits is known only from another node's hold.
                    if scheduler.budget(other).is_some_and(VendorBudget::has_limits) {
                        return None;
                    }
                    adopted.push(*key);
                    changed.push(other);
                }
                Some(_) => {}
            }
        }
        if adopted.is_empty() {
            return None;
        }
        for key in adopted {
            account.link(key, Link::Counter(gate));
        }
        let owner = owner.clone();
        changed.dedup();
        for counter in changed.into_iter().chain([gate]) {
            self.update_counter(scheduler, counter, now);
        }
        self.update_size(&owner);
        self.reroute(scheduler, now);
        Some(())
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
