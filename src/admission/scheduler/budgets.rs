//! Access to vendors' budgets, which change with each reply.

use super::{GateId, Scheduler};
use crate::limiter::{AnyLimiter, Instant, VendorBudget};

impl<W> Scheduler<W> {
    /// Reads or changes a vendor's budget, and lets its waiters see the change.
    pub fn with_budget<T>(
        &mut self,
        id: GateId,
        now: Instant,
        step: impl FnOnce(&mut VendorBudget) -> T,
    ) -> Option<T> {
        let AnyLimiter::Vendor(budget) = &mut self.gates.get_mut(id)?.limiter else { return None };
        let result = step(budget);
        self.wake(id, now);
        Some(result)
    }

    pub fn budget(&self, id: GateId) -> Option<&VendorBudget> {
        match &self.gates.get(id)?.limiter {
            AnyLimiter::Vendor(budget) => Some(budget),
            _ => None,
        }
    }

    /// Moves one vendor budget's calls in flight to another, which has turned out to be the same.
    pub fn merge_budgets(&mut self, from: GateId, into: GateId, now: Instant) {
        if let Some([from, into]) = self.gates.get_disjoint_mut([from, into])
            && let AnyLimiter::Vendor(from) = &from.limiter
            && let AnyLimiter::Vendor(into) = &mut into.limiter
        {
            into.absorb(from, now);
        }
    }

    /// Whether any call holds capacity at the gate or waits with a claim on it.
    pub fn is_claimed(&self, id: GateId) -> bool {
        self.gates.get(id).is_some_and(|gate| gate.held > 0 || gate.claimants > 0)
    }
}
