//! A call takes all its gates or none; otherwise it waits, holding nothing.

mod learning;
mod peek;
#[cfg(test)]
mod properties;
mod pump;
mod runs;
mod sharing;
#[cfg(test)]
pub(super) mod timelines;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

pub use peek::Availability;
pub use runs::Run;
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::{
    Claim, Claims, GateId, GateSpec, Hold, Nanos, Rank, Standing, Usage, Verdict, gate::Gate,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Admitted,
    Refused(Blocked),
    Waiting(Rank),
}

/// Why a call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    /// Of the claim that was refused.
    pub tag: u32,
    /// How long until its gate can have room; zero where nobody can know.
    pub retry_after: Nanos,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NoRoom,
    QueueFull,
    /// The gate would not have room even if it were idle.
    NeverFits,
    /// The room could not be committed in time.
    NoGrant,
}

/// Each gate that has blocked a waiter, and when its wait for that gate ends.
type Queued = SmallVec<[(GateId, Nanos); 2]>;

struct Waiter<W> {
    claims: Claims,
    caller: u64,
    gives_up: Nanos,
    queued: Queued,
    parked: Option<GateId>,
    ticket: W,
}

/// All gates and their waiters. `W` is whatever its user needs to answer a waiter.
///
/// After any change, call [`Self::pump`] and drain [`Self::poll_decided`]; do so again at
/// [`Self::next_deadline`]. `now` never goes back.
pub struct Admission<W> {
    gates: SlotMap<GateId, Gate>,
    waiters: BTreeMap<Rank, Waiter<W>>,
    arrivals: u64,
    /// Waiters whose gate has gained room for them.
    candidates: BTreeSet<Rank>,
    refills: BTreeSet<(Nanos, GateId)>,
    deadlines: BTreeSet<(Nanos, Rank, GateId)>,
    decided: Vec<(W, Result<Claims, Blocked>)>,
    /// Gates that may need a grant.
    wanting: Vec<GateId>,
    sharing: sharing::Sharing,
}

impl<W> Default for Admission<W> {
    fn default() -> Self {
        let (gates, waiters, candidates, refills, deadlines, decided, wanting, sharing) =
            Default::default();
        Self {
            gates,
            waiters,
            arrivals: 0,
            candidates,
            refills,
            deadlines,
            decided,
            wanting,
            sharing,
        }
    }
}

impl<W> Admission<W> {
    /// If the call is admitted, its claims say what it holds. `ticket` is called only if it waits.
    pub fn arrive(
        &mut self,
        claims: &mut Claims,
        standing: Standing,
        now: Nanos,
        ticket: impl FnOnce() -> W,
    ) -> Arrival {
        self.pump(now);
        self.arrivals += 1;
        let mut turn = 0;
        for claim in claims.iter_mut() {
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                gate.price(claim, now);
                turn = turn.max(gate.queue.turn_of(standing.caller));
            }
        }
        let rank =
            Rank { priority: Reverse(standing.priority), turn: turn + 1, arrival: self.arrivals };
        let gives_up = now.saturating_add(standing.patience.unwrap_or(Nanos::MAX));
        match self.judge(rank, claims, &[], gives_up, now) {
            Err(blocked) => Arrival::Refused(blocked),
            Ok(blocking) if blocking.is_empty() => {
                self.take(claims, &[], now);
                Arrival::Admitted
            }
            Ok(blocking) => {
                self.count_claimant(claims, 1);
                let (claims, queued) = (claims.clone(), Queued::new());
                self.waiters.insert(
                    rank,
                    Waiter {
                        claims,
                        caller: standing.caller,
                        gives_up,
                        queued,
                        parked: None,
                        ticket: ticket(),
                    },
                );
                self.park(rank, &blocking, now);
                Arrival::Waiting(rank)
            }
        }
    }

    /// Takes a waiter out of every queue. Does nothing if it has been decided.
    pub fn cancel(&mut self, rank: Rank, now: Nanos) {
        self.remove_waiter(rank, now);
    }

    /// Turns reservations into calls sent now.
    pub fn spend(&mut self, claims: &mut [Claim], now: Nanos) {
        for claim in claims.iter_mut().filter(|claim| claim.hold == Hold::UntilWrite) {
            claim.hold = Hold::Nothing;
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                gate.spend(claim, now);
                self.stir(claim.gate, now);
            }
        }
    }

    /// Gives back all that a call still holds. `tripped` gets the claims whose breakers it opened.
    pub fn release(
        &mut self,
        claims: &[Claim],
        verdict: &Verdict,
        now: Nanos,
        mut tripped: impl FnMut(&Claim),
    ) {
        for claim in claims.iter().filter(|claim| claim.hold != Hold::Nothing) {
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                if gate.release(claim, verdict, now) {
                    tripped(claim);
                }
                self.stir(claim.gate, now);
            }
        }
    }

    /// Whether nobody waits, and there is nothing to answer or to ask for.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.waiters.is_empty()
            && self.decided.is_empty()
            && !self.wants_grants()
            && !self.sharing.is_urgent
    }

    pub fn poll_decided(&mut self) -> Vec<(W, Result<Claims, Blocked>)> {
        std::mem::take(&mut self.decided)
    }

    pub fn next_deadline(&self) -> Option<Nanos> {
        let refill = self.refills.first().map(|(at, _)| *at);
        refill.into_iter().chain(self.deadlines.first().map(|(at, ..)| *at)).min()
    }

    pub fn add_gate(&mut self, spec: GateSpec) -> GateId {
        self.gates.insert(Gate::new(spec))
    }

    /// Keeps what the gate has spent, holds and queues. Follow with [`Self::reroute`].
    pub fn edit_gate(&mut self, id: GateId, spec: GateSpec, now: Nanos) {
        if let Some(gate) = self.gates.get_mut(id) {
            gate.edit(spec, now);
            self.sharing.note(id, gate);
        }
    }

    /// If the gate has waiters, follow with [`Self::reroute`].
    pub fn remove_gate(&mut self, id: GateId) {
        let Some(mut gate) = self.gates.remove(id) else { return };
        gate.timer.map(|at| self.refills.remove(&(at, id)));
        self.sharing.forget(id, &mut gate);
    }

    /// After an edit: asks for each waiter's claims anew, and judges every waiter again in order.
    /// A waiter keeps its rank, and its deadline at each gate that it still needs.
    pub fn reroute(&mut self, now: Nanos, mut claims_of: impl FnMut(&mut Self, &mut W) -> Claims) {
        let mut waiters = std::mem::take(&mut self.waiters);
        for (&rank, waiter) in &mut waiters {
            let mut claims = claims_of(self, &mut waiter.ticket);
            self.count_claimant(&claims, 1);
            self.count_claimant(&waiter.claims, -1);
            let queued = std::mem::take(&mut waiter.queued);
            queued
                .iter()
                .for_each(|&(id, deadline)| self.dequeue(rank, waiter.caller, id, deadline));
            for claim in &mut claims {
                let Some(gate) = self.gates.get_mut(claim.gate) else { continue };
                gate.price(claim, now);
                if let Some(&(id, deadline)) =
                    queued.iter().find(|(id, _)| *id == claim.gate && claim.checks && !claim.shadow)
                {
                    gate.queue.insert(rank, waiter.caller, claim.burden());
                    waiter.queued.push((id, deadline));
                    self.deadlines.extend(
                        pump::alarms(deadline, gate.takes_grants()).map(|at| (at, rank, id)),
                    );
                }
            }
            waiter.claims = claims;
            self.candidates.insert(rank);
        }
        self.waiters = waiters;
    }

    fn count_claimant(&mut self, claims: &[Claim], change: i64) {
        for claim in claims {
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                gate.claimants = gate.claimants.saturating_add_signed(change);
            }
        }
    }

    pub fn usage(&mut self, id: GateId, now: Nanos) -> Usage {
        self.gates.get_mut(id).map(|gate| gate.usage(now)).unwrap_or_default()
    }

    /// Whether removing the gate would lose nothing.
    pub fn is_idle(&mut self, id: GateId, now: Nanos) -> bool {
        self.gates.get_mut(id).is_none_or(|gate| gate.is_idle(now))
    }

    pub fn waiters(&self) -> impl Iterator<Item = (Rank, &W)> {
        self.waiters.iter().map(|(rank, waiter)| (*rank, &waiter.ticket))
    }
}
