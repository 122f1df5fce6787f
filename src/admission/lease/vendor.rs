use super::{GateView, Grant, Lease, LeaseSource, LeaseSpec, Request};
use crate::limiter::{AnyLimiter, BudgetPage, Instant, VendorBudget, WriteOutcome};

/// One node's part of a vendor's budget. It reads the budget's page, then writes its own record.
///
/// The balance is kept in the budget, since it is in the units of each of the vendor's limits.
#[derive(Default)]
pub(super) enum VendorLease {
    #[default]
    Idle,
    Requested,
    Read(BudgetPage),
}

fn budget(limiter: &mut AnyLimiter) -> Option<&mut VendorBudget> {
    match limiter {
        AnyLimiter::Vendor(budget) => Some(budget),
        _ => None,
    }
}

impl Lease for VendorLease {
    fn source(&self) -> LeaseSource {
        LeaseSource::Coordinator
    }

    fn serves(&self, spec: &LeaseSpec) -> bool {
        *spec == LeaseSpec::Vendor
    }

    fn next_request_at(&mut self, gate: &mut GateView) -> Option<Instant> {
        match self {
            Self::Idle => budget(gate.limiter)?.next_read().map(|(at, _)| at),
            Self::Requested => None,
            Self::Read(_) => Some(gate.now),
        }
    }

    fn poll_request(&mut self, gate: &mut GateView) -> Option<Request> {
        self.next_request_at(gate).filter(|at| *at <= gate.now)?;
        let state = std::mem::take(self);
        let budget = budget(gate.limiter)?;
        let request = match state {
            Self::Read(page) => {
                let waiting = gate.queue.parked_cost();
                let record = budget.offer(&page, gate.queue.first_cost(), waiting, gate.now)?;
                Request::WriteBudget { name: page.name, version: page.version, record }
            }
            _ => Request::ReadBudget(budget.next_read()?.1.clone()),
        };
        *self = Self::Requested;
        Some(request)
    }

    fn handle_grant(&mut self, grant: &Grant, gate: &mut GateView) {
        let outcome: WriteOutcome = match grant {
            Grant::BudgetRead(page) => {
                *self = Self::Read(page.clone());
                return;
            }
            Grant::BudgetWritten(outcome) => *outcome,
            _ => return,
        };
        *self = Self::Idle;
        if let Some(budget) = budget(gate.limiter) {
            budget.settle(outcome, gate.now);
        }
    }
}
