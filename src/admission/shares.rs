//! A node's side of the ledger, on the real clock.

use std::{sync::Arc, time::Duration};

use super::Engine;
use crate::limiter::{GateId, Nanos, Page, ShareAnswer, ShareReport, Stake, Staked};

impl Engine {
    pub async fn until_ledger_needed(&self) {
        self.ledger_needed.notified().await;
    }

    pub fn report_shares(self: &Arc<Self>, all: bool) -> Vec<ShareReport> {
        self.update(|state, now| state.gates.admission.report_shares(all, now))
    }

    /// Shares hold for `lease` from `since`. A process that is frozen for longer wakes with none.
    pub fn receive_shares(
        self: &Arc<Self>,
        answers: impl IntoIterator<Item = (GateId, ShareAnswer)>,
        since: Nanos,
        lease: Duration,
    ) {
        self.update(|state, now| {
            state.lease_ends = since + lease.as_nanos() as Nanos;
            answers
                .into_iter()
                .for_each(|(gate, answer)| state.gates.admission.receive_share(gate, answer, now));
        });
    }

    /// Has these shares reported again, or all.
    pub fn ask_shares(self: &Arc<Self>, only: Option<&[GateId]>) {
        self.update(|state, _| match only {
            Some(gates) => {
                gates.iter().for_each(|gate| state.gates.admission.ask_shares(Some(*gate)))
            }
            None => state.gates.admission.ask_shares(None),
        });
    }

    pub fn budgets_due(self: &Arc<Self>) -> Vec<(GateId, Arc<str>)> {
        self.update(|state, now| state.gates.admission.budgets_due(now))
    }

    pub fn offer_stake(self: &Arc<Self>, gate: GateId, page: &Page) -> Option<Stake> {
        self.update(|state, now| state.gates.admission.offer_stake(gate, page, now))
    }

    pub fn settle_stake(self: &Arc<Self>, gate: GateId, outcome: Staked) {
        self.update(|state, now| state.gates.admission.settle_stake(gate, outcome, now));
    }

    /// At a stop: gives up every share, and reports what is still in use.
    pub fn give_up_shares(self: &Arc<Self>) -> Vec<ShareReport> {
        self.update(|state, now| {
            state.gates.admission.lapse_shares(now);
            state.gates.admission.report_shares(true, now)
        })
    }
}
