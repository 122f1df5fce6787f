//! What gates learn from outside: quota from before a restart, grants, and what vendors say.

use super::{Admission, Queued};
use crate::limiter::{Claims, GateId, Grant, Nanos, Spent, VendorBudget, gate::Meter};

impl<W> Admission<W> {
    /// Reads or changes a vendor's budget, and lets its waiters see the change.
    pub fn with_budget<T>(
        &mut self,
        id: GateId,
        now: Nanos,
        step: impl FnOnce(&mut VendorBudget) -> T,
    ) -> Option<T> {
        let gate = self.gates.get_mut(id)?;
        let Meter::Vendor(budget) = &mut gate.meter else { return None };
        let result = step(budget);
        self.sharing.note(id, gate);
        self.stir(id, now);
        Some(result)
    }

    pub fn budget(&self, id: GateId) -> Option<&VendorBudget> {
        match &self.gates.get(id)?.meter {
            Meter::Vendor(budget) => Some(budget),
            _ => None,
        }
    }

    /// Moves one vendor budget's calls in flight to another, which has turned out to be the same.
    pub fn merge_budgets(&mut self, from: GateId, into: GateId, now: Nanos) {
        if let Some([from, into]) = self.gates.get_disjoint_mut([from, into])
            && let (Meter::Vendor(from), Meter::Vendor(into)) = (&from.meter, &mut into.meter)
        {
            into.absorb(from, now);
        }
    }

    /// Whether any call holds a place at the gate or waits with a claim on it.
    pub fn is_claimed(&self, id: GateId) -> bool {
        self.gates.get(id).is_some_and(|gate| gate.held + gate.claimants > 0)
    }

    /// Gives waiters new claims in place of those with `tag`, where `claims_of` has some for them.
    /// A waiter keeps its rank, and its deadline at each gate that it still needs.
    pub fn replace_claims(
        &mut self,
        tag: u32,
        now: Nanos,
        mut claims_of: impl FnMut(&W) -> Option<Claims>,
    ) {
        let changed = self.waiters.iter().filter_map(|(rank, waiter)| {
            let new = claims_of(&waiter.ticket)?;
            let old = waiter.claims.iter().filter(|claim| claim.tag == tag);
            let is_same = old.map(|claim| claim.gate).eq(new.iter().map(|claim| claim.gate));
            (!is_same).then_some((*rank, new))
        });
        for (rank, mut new) in changed.collect::<Vec<_>>() {
            let Some(mut waiter) = self.waiters.remove(&rank) else { continue };
            self.count_claimant(&waiter.claims, -1);
            for claim in &mut new {
                if let Some(gate) = self.gates.get_mut(claim.gate) {
                    gate.price(claim, now);
                }
            }
            waiter.claims.retain(|claim| claim.tag != tag);
            waiter.claims.extend(new);
            self.count_claimant(&waiter.claims, 1);
            let is_dropped = |id: GateId| waiter.claims.iter().all(|claim| claim.gate != id);
            let (dropped, kept): (Queued, Queued) =
                waiter.queued.iter().copied().partition(|(id, _)| is_dropped(*id));
            waiter.queued = kept;
            let caller = waiter.caller;
            self.waiters.insert(rank, waiter);
            for (id, deadline) in dropped {
                self.dequeue(rank, caller, id, deadline);
                self.stir(id, now);
            }
            self.candidates.insert(rank);
        }
    }

    pub fn wants_grants(&self) -> bool {
        !self.wanting.is_empty()
    }

    /// What to commit. With `all`, it also looks at gates that only time has brought to want one.
    pub fn request_grants(&mut self, all: bool, now: Nanos) -> Vec<Grant> {
        let wanting = std::mem::take(&mut self.wanting);
        match all {
            true => {
                self.gates.iter_mut().filter_map(|(id, gate)| gate.request_grant(id, now)).collect()
            }
            false => wanting
                .into_iter()
                .filter_map(|id| self.gates.get_mut(id)?.request_grant(id, now))
                .collect(),
        }
    }

    pub fn receive_grants(&mut self, grants: &[Grant], are_on_disk: bool, now: Nanos) {
        for grant in grants {
            if let Some(allowance) =
                self.gates.get_mut(grant.gate).and_then(|gate| gate.allowance.as_mut())
            {
                allowance.receive(grant, are_on_disk);
                self.stir(grant.gate, now);
            }
        }
    }

    /// How long a call can go on counting against a rate.
    pub fn memory(&self, id: GateId) -> Nanos {
        match self.gates.get(id).map(|gate| &gate.meter) {
            Some(Meter::Rate(rate)) => rate.memory(),
            _ => 0,
        }
    }

    /// What a rate has spent, oldest first.
    pub fn history(&mut self, id: GateId, now: Nanos) -> Vec<Spent> {
        match self.gates.get_mut(id).map(|gate| &mut gate.meter) {
            Some(Meter::Rate(rate)) => rate.history(now),
            _ => Vec::new(),
        }
    }

    /// Counts calls against a rate, such as those sent before a restart.
    pub fn restore(&mut self, id: GateId, spent: Spent, now: Nanos) {
        if let Some(Meter::Rate(rate)) = self.gates.get_mut(id).map(|gate| &mut gate.meter) {
            rate.restore(spent, now);
        }
    }
}
