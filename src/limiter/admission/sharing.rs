//! Which shared limits to report to the ledger, and what to do with its answers.

use std::{collections::BTreeSet, sync::Arc};

use super::Admission;
use crate::limiter::{
    GateId, Nanos, Page, ShareAnswer, ShareReport, Shared, Stake, Staked,
    gate::{Gate, Meter},
    share::Share,
};

/// How long a share outlives its last call. An origin's keeps its idle sockets open.
const KEEP: Nanos = 5_000_000_000;
const KEEP_SOCKETS: Nanos = 60_000_000_000;

#[derive(Default)]
pub(super) struct Sharing {
    unsettled: BTreeSet<GateId>,
    /// The vendor budgets that this node has a stake in.
    staked: BTreeSet<GateId>,
    /// The last reports of gates that are gone.
    farewells: Vec<ShareReport>,
    pub is_urgent: bool,
}

impl Sharing {
    #[inline]
    pub fn note(&mut self, id: GateId, gate: &Gate) {
        if let Some(share) = gate.share.as_ref().filter(|share| share.is_unsettled()) {
            self.unsettled.insert(id);
            self.is_urgent |= share.is_urgent();
        } else if let Meter::Vendor(budget) = &gate.meter
            && budget.has_stake()
        {
            self.staked.insert(id);
            self.is_urgent |= budget.needs_credit_now();
        }
    }

    pub fn forget(&mut self, id: GateId, gate: &mut Gate) {
        if let Some(share) = gate.share.as_mut().filter(|share| !share.is_released()) {
            share.ask();
            self.farewells.extend(share.report(id, 0, 0, 0, Nanos::MAX / 2));
        }
    }
}

impl<W> Admission<W> {
    /// Starts or stops sharing a gate, which keeps what it holds. Follow with [`Self::edit_gate`].
    pub fn set_shared(&mut self, id: GateId, shared: Option<&Shared>) {
        let Some(gate) = self.gates.get_mut(id) else { return };
        if gate.share.is_some() != shared.is_some() {
            self.sharing.forget(id, gate);
            gate.share = shared.map(|shared| Share::new(shared.clone(), 0).into());
        }
    }

    /// True, once, when a call waits for the ledger.
    pub fn needs_ledger_now(&mut self) -> bool {
        std::mem::take(&mut self.sharing.is_urgent)
    }

    /// With `all`, it also looks at shares that only time has given something to report.
    pub fn report_shares(&mut self, all: bool, now: Nanos) -> Vec<ShareReport> {
        let mut ids = std::mem::take(&mut self.sharing.unsettled);
        ids.extend(
            self.gates.iter().filter(|(_, gate)| all && gate.share.is_some()).map(|(id, _)| id),
        );
        let mut reports = std::mem::take(&mut self.sharing.farewells);
        for id in ids {
            // Time alone can end a waiter's hope of a grant.
            self.stir(id, now);
            let Some(gate) = self.gates.get_mut(id) else { continue };
            let (in_use, waiting) = (gate.in_use(now), gate.queue.len());
            let per = if let Meter::Rate(rate) = &gate.meter { rate.memory() } else { 0 };
            let quota = gate.allowance.as_ref().map(|allowance| allowance.id.clone());
            let report = gate.share.as_mut().and_then(|share| {
                let keep = match quota {
                    // Without Redis it could get no new share of a long window.
                    Some(_) => per,
                    None if share.is_for_sockets() => KEEP_SOCKETS,
                    None => KEEP,
                };
                share.report(id, in_use, waiting, keep, now)
            });
            reports.extend(report.map(|report| ShareReport { per, quota, ..report }));
            gate.apply_share(now);
            self.sharing.note(id, gate);
        }
        reports
    }

    pub fn receive_share(&mut self, id: GateId, answer: ShareAnswer, now: Nanos) {
        let Some(gate) = self.gates.get_mut(id) else { return };
        gate.share.iter_mut().for_each(|share| share.receive(answer, now));
        gate.apply_share(now);
        self.sharing.note(id, gate);
        self.stir(id, now);
    }

    /// The vendor budgets whose pages are to be read now, and their names.
    pub fn budgets_due(&mut self, now: Nanos) -> Vec<(GateId, Arc<str>)> {
        let mut due = Vec::new();
        self.sharing.staked.retain(|id| match self.gates.get(*id).map(|gate| &gate.meter) {
            Some(Meter::Vendor(budget)) if budget.has_stake() => {
                due.extend(budget.is_due(now).map(|name| (*id, name)));
                true
            }
            _ => false,
        });
        due
    }

    pub fn offer_stake(&mut self, id: GateId, page: &Page, now: Nanos) -> Option<Stake> {
        let Gate { meter: Meter::Vendor(budget), queue, .. } = self.gates.get_mut(id)? else {
            return None;
        };
        budget.offer(page, queue.needs(), now)
    }

    pub fn settle_stake(&mut self, id: GateId, outcome: Staked, now: Nanos) {
        self.with_budget(id, now, |budget| budget.settle(outcome, now));
    }

    /// The ledger wants to hear of this one, or of all.
    pub fn ask_shares(&mut self, only: Option<GateId>) {
        let ids: Vec<_> = only.map_or_else(|| self.gates.keys().collect(), |id| vec![id]);
        for id in ids {
            if let Some(share) = self
                .gates
                .get_mut(id)
                .and_then(|gate| gate.share.as_mut())
                .filter(|share| only.is_some() || !share.is_released())
            {
                share.ask();
                self.sharing.unsettled.insert(id);
            }
        }
    }

    /// Other nodes may have taken this one for dead.
    pub fn lapse_shares(&mut self, now: Nanos) {
        for (id, gate) in &mut self.gates {
            gate.share
                .iter_mut()
                .filter(|share| !share.is_released())
                .for_each(|share| share.lapse());
            gate.apply_share(now);
            self.sharing.note(id, gate);
        }
    }
}
