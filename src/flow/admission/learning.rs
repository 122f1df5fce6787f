//! What gates learn from outside: quota from before a restart, grants, and what vendors say.

use super::Admission;
use crate::flow::{GateId, Grant, Nanos, Spent, VendorBudget, gate::Meter};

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

    pub fn set_max_wait(&mut self, id: GateId, max_wait: Nanos) {
        self.gates.get_mut(id).into_iter().for_each(|gate| gate.max_wait = max_wait);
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
