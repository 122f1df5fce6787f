//! The one place where waiters are admitted or refused, whatever woke them.
//!
//! A gate reserves capacity for its first waiter, or a call that needs two gates could starve. A
//! concurrency limit does so only once no earlier claim blocks that waiter, or a socket would idle
//! for as long as the waiter's rate holds it back. The waiter keeps its reservations at the earlier
//! gates, so it passes them all in the end.

use smallvec::SmallVec;

use super::{BATCH, Blocked, Cause, Claim, Claims, GateId, Place, Rank, Scheduler, Waiter};
use crate::limiter::{Availability, Duration, Instant};

/// How long past its `max_wait` a call waits for a lease, since the limit itself may have room.
const LEASE_WAIT: Duration = Duration::from_secs(5);
/// A lease request can time out with no other event, so a timer must wake its waiters.
const LEASE_POLL: Duration = Duration::from_millis(50);

/// A gate that blocks a call.
#[derive(Clone, Copy)]
pub(super) struct Blocker {
    place: Place,
    /// How many calls may wait there.
    queue_limit: u64,
}

/// In the order of the call's claims.
type Blockers = SmallVec<[Blocker; 2]>;

impl<W> Scheduler<W> {
    /// Decides, in order, up to a batch of the waiters that can be decided at `now`.
    #[inline]
    pub fn pump(&mut self, now: Instant) {
        if !self.waiters.is_empty() {
            self.pump_waiters(now);
        }
    }

    fn pump_waiters(&mut self, now: Instant) {
        for _ in 0..BATCH {
            // Timers come before deadlines, so a wait of exactly `max_wait` passes.
            if let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
                self.timers.remove(&(at, id));
                self.wake(id, now);
            } else if let Some(rank) = self.candidates.pop_first() {
                self.reconsider(rank, now);
            } else if let Some(&due) = self.deadlines.first().filter(|(at, ..)| *at <= now) {
                self.deadlines.remove(&due);
                self.reconsider(due.1, now);
            } else {
                return;
            }
        }
    }

    /// Gives the gates that the call must wait for, or its refusal. With none, it may pass.
    pub(super) fn evaluate(
        &mut self,
        rank: Rank,
        claims: &[Claim],
        places: &[Place],
        times_out: Instant,
        now: Instant,
    ) -> Result<Blockers, Blocked> {
        let moment = self.moment(now);
        // A new call must not overtake the waiters that the pump has yet to reach.
        let is_behind_backlog =
            places.is_empty() && !(self.candidates.is_empty() && self.stale.skipped.is_empty());
        // A call that a rate lets go was willing to wait until the rate's deadline.
        let mut rate_deadline = None;
        let mut waits_for_time = false;
        let mut blockers = Blockers::new();
        let mut refusal: Option<Blocked> = None;
        for claim in claims.iter().filter(|claim| claim.can_block()) {
            let Some(gate) = self.gates.get_mut(claim.gate) else { continue };
            let place = places.iter().find(|place| place.gate == claim.gate);
            let is_concurrency = gate.is_concurrency();
            if !is_concurrency {
                rate_deadline = rate_deadline.max(place.map(|place| place.deadline));
            }
            let ahead = gate.queue().ahead_of(rank);
            let reserved =
                if is_behind_backlog { ahead } else { gate.queue().reserved_before(rank) };
            if gate.check(claim.cost, reserved, moment) == Availability::Now {
                continue;
            }
            let availability = gate.check(claim.cost, ahead, moment);
            self.leases.schedule(claim.gate, gate, now);
            if availability == Availability::Never {
                return Err(Blocked::new(claim.tag, Cause::NeverFits));
            } else if is_concurrency && waits_for_time {
                continue;
            }

            let max_wait = claim.max_wait.min(gate.max_wait);
            let inherited = rate_deadline.filter(|_| is_concurrency && !max_wait.is_zero());
            let own_deadline = inherited.unwrap_or(now).max(now + max_wait).min(times_out);
            let mut deadline = place.map_or(own_deadline, |place| place.deadline);
            let is_queued = !is_concurrency || blockers.is_empty();
            let queue_limit = inherited.map_or(gate.queue_limit(availability), |_| u64::MAX);
            let is_last = gate.queue().last().is_none_or(|last| last < rank);
            let is_full = is_last && gate.queue().len() >= queue_limit;
            if matches!(availability, Availability::Advised(_)) && (deadline <= now || is_full) {
                continue;
            }
            waits_for_time |= !is_concurrency;
            let place = Place { gate: claim.gate, deadline, is_queued };
            blockers.push(Blocker { place, queue_limit });

            let mut blocked = Blocked::new(claim.tag, Cause::AtLimit);
            let mut is_hopeless = false;
            match availability {
                Availability::At(at) => {
                    is_hopeless = at > deadline;
                    blocked.retry_after = gate.limiter.retry_at(claim.cost, at, now) - now;
                }
                Availability::OnLease(awaited) => {
                    deadline = (deadline + LEASE_WAIT).min(times_out);
                    blocked.cause = Cause::NoLease(awaited);
                }
                _ => {}
            }
            if is_full && deadline > now {
                blocked.cause = Cause::QueueFull;
            }
            // Of several refusals, the longest is the one worth reporting.
            let is_longest = refusal.is_none_or(|other| blocked.retry_after > other.retry_after);
            if (is_hopeless || is_full || deadline <= now) && is_longest {
                refusal = Some(blocked);
            }
        }
        refusal.map_or(Ok(blockers), Err)
    }

    fn reconsider(&mut self, rank: Rank, now: Instant) {
        let Some(waiter) = self.waiters.get(&rank) else { return };
        if waiter.claims_version != self.stale.version {
            self.stale.skipped.push(rank);
            return;
        }
        let mut claims = waiter.claims.clone();
        let places = waiter.places.clone();
        match self.evaluate(rank, &claims, &places, waiter.times_out, now) {
            Err(blocked) => self.decide(rank, Err(blocked), now),
            Ok(blockers) if blockers.is_empty() => {
                self.acquire(&mut claims, &places, now);
                for place in places {
                    if let Some(queue) = self.queue_mut(place.gate) {
                        queue.serve(rank);
                    }
                }
                self.decide(rank, Ok(claims), now);
            }
            Ok(blockers) => self.park(rank, &blockers, now),
        }
    }

    #[inline]
    pub(super) fn acquire(&mut self, claims: &mut [Claim], places: &[Place], now: Instant) {
        let moment = self.moment(now);
        for claim in claims {
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                let has_waited = places.iter().any(|place| place.gate == claim.gate);
                gate.acquire(claim, has_waited, moment);
                self.leases.schedule(claim.gate, gate, now);
            }
        }
    }

    pub(super) fn decide(&mut self, rank: Rank, decision: Result<Claims, Blocked>, now: Instant) {
        if let Some(waiter) = self.remove_waiter(rank, now) {
            self.decided.push((waiter.ticket, decision));
        }
    }

    /// Gives a waiter a place at each gate that blocks it, and parks it at the first.
    pub(super) fn park(&mut self, rank: Rank, blockers: &Blockers, now: Instant) {
        let Some(first) = blockers.first().map(|blocker| blocker.place.gate) else { return };
        self.leave_later_slots(rank, first, now);
        for blocker in blockers {
            self.enqueue(rank, blocker, now);
        }
        let Some(waiter) = self.waiters.get_mut(&rank) else { return };
        if let Some(before) = waiter.parked_at.replace(first).filter(|before| *before != first) {
            if let Some((claim, gate)) = waiter.claim_on(first).zip(self.gates.get_mut(first)) {
                (self.on_next_wait)(&mut waiter.ticket, claim.tag, gate.usage(now), now);
            }
            if let Some(queue) = self.queue_mut(before) {
                queue.unpark(rank);
            }
            self.wake(before, now);
        }
        if let Some(queue) = self.queue_mut(first) {
            queue.park(rank);
        }
        self.wake(first, now);
    }

    /// Gives up the waiter's places at the concurrency limits that come after the gate `blocker`.
    fn leave_later_slots(&mut self, rank: Rank, blocker: GateId, now: Instant) {
        let Some(waiter) = self.waiters.get_mut(&rank) else { return };
        let is_concurrency = |id: GateId| self.gates.get(id).is_some_and(|it| it.is_concurrency());
        let position = |id: GateId| waiter.claims.iter().position(|claim| claim.gate == id);
        let keeps_deadlines = is_concurrency(blocker);
        let is_kept = |place: &Place| {
            !is_concurrency(place.gate)
                || position(place.gate) <= position(blocker)
                || (keeps_deadlines && !place.is_queued)
        };
        let (kept, left): (super::Places, super::Places) =
            waiter.places.iter().copied().partition(is_kept);
        waiter.places = kept;
        let caller = waiter.caller;
        for place in left {
            self.dequeue(rank, caller, place, now);
        }
    }

    fn enqueue(&mut self, rank: Rank, Blocker { place, queue_limit }: &Blocker, now: Instant) {
        let id = place.gate;
        let Some(waiter) = self.waiters.get_mut(&rank) else { return };
        let Some(claim) = waiter.claim_on(id) else { return };
        let known = waiter.places.iter().position(|known| known.gate == id);
        if known.is_some_and(|at| waiter.places[at].is_queued || !place.is_queued) {
            return;
        }
        match known {
            Some(at) => waiter.places[at] = *place,
            None => waiter.places.push(*place),
        }
        let caller = waiter.caller;
        self.insert_place(rank, caller, &claim, *place);

        let queue = self.queue_mut(id).filter(|it| place.is_queued && it.len() > *queue_limit);
        if let Some(last) = queue.and_then(|queue| queue.last()) {
            let tag = self.waiters.get(&last).and_then(|it| it.claim_on(id)).map_or(0, |it| it.tag);
            self.decide(last, Err(Blocked::new(tag, Cause::QueueFull)), now);
        }
    }

    pub(super) fn insert_place(&mut self, rank: Rank, caller: u64, claim: &Claim, place: Place) {
        let Some(gate) = self.gates.get_mut(place.gate) else { return };
        if place.is_queued {
            gate.queue.get_or_insert_default().insert(rank, caller, claim.reserved_cost());
        }
        self.deadlines.insert((place.deadline, rank, place.gate));
        if !gate.leases.is_empty() {
            let times_out = self.waiters.get(&rank).map_or(Instant::MAX, |it| it.times_out);
            self.deadlines.insert(((place.deadline + LEASE_WAIT).min(times_out), rank, place.gate));
        }
    }

    pub(super) fn dequeue(&mut self, rank: Rank, caller: u64, place: Place, now: Instant) {
        let times_out = self.waiters.get(&rank).map_or(Instant::MAX, |it| it.times_out);
        for at in [place.deadline, (place.deadline + LEASE_WAIT).min(times_out)] {
            self.deadlines.remove(&(at, rank, place.gate));
        }
        if let Some(queue) = self.queue_mut(place.gate) {
            queue.remove(rank, caller);
        }
        self.wake(place.gate, now);
    }

    pub(super) fn remove_waiter(&mut self, rank: Rank, now: Instant) -> Option<Waiter<W>> {
        let waiter = self.waiters.get_mut(&rank)?;
        let caller = waiter.caller;
        for place in std::mem::take(&mut waiter.places) {
            self.dequeue(rank, caller, place, now);
        }
        let waiter = self.waiters.remove(&rank)?;
        self.candidates.remove(&rank);
        self.count_claimant(&waiter.claims, -1);
        if self.waiters.is_empty() {
            self.timers.clear();
            self.stale = Default::default();
        }
        Some(waiter)
    }

    fn queue_mut(&mut self, id: GateId) -> Option<&mut super::Queue> {
        self.gates.get_mut(id)?.queue.as_deref_mut()
    }

    /// Follows every change to a gate. Its first parked waiter becomes a candidate, or the gate
    /// sets its timer; those behind it wait their turn.
    #[inline]
    pub(super) fn wake(&mut self, id: GateId, now: Instant) {
        let Some(gate) = self.gates.get_mut(id) else { return };
        if gate.queue.is_some() {
            self.wake_waiter(id, now);
        }
        self.leases.schedule(id, &mut self.gates[id], now);
    }

    fn wake_waiter(&mut self, id: GateId, now: Instant) -> Option<()> {
        let moment = self.moment(now);
        let gate = self.gates.get_mut(id)?;
        if let Some(at) = gate.queue.as_mut()?.timer.take() {
            self.timers.remove(&(at, id));
        }
        gate.queue.take_if(|queue| queue.is_empty());
        let rank = gate.queue().first_parked()?;
        let waiter = self.waiters.get(&rank)?;
        let deadline = waiter.places.iter().find(|place| place.gate == id)?.deadline;
        let cost = waiter.claim_on(id)?.cost;
        let reserved = gate.queue().reserved_before(rank);
        let at = match gate.check(cost, reserved, moment) {
            Availability::OnLease(_) => gate.refills_at(cost, reserved, now).min(now + LEASE_POLL),
            Availability::OnRelease if now <= deadline => return None,
            Availability::Advised(at) => at,
            Availability::At(at) if at <= deadline => at,
            // It can pass, or its wait has become hopeless and it is refused at once.
            _ => {
                self.candidates.insert(rank);
                return None;
            }
        };
        gate.queue.as_mut()?.timer = Some(at);
        self.timers.insert((at, id));
        Some(())
    }
}

impl<W> Waiter<W> {
    pub(super) fn claim_on(&self, id: GateId) -> Option<Claim> {
        self.claims.iter().find(|claim| claim.gate == id).copied()
    }
}
