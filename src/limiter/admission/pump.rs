//! The one place where waiters are admitted or refused, whatever woke them.

use smallvec::SmallVec;

use super::{Admission, Blocked, Cause, Waiter};
use crate::limiter::{Claim, Claims, GateId, Nanos, Rank, Room};

/// The gates that block a call, each with when a wait for it that began now would end, and with
/// how many calls may wait there.
type Blocking = SmallVec<[(GateId, Nanos, u64); 2]>;

/// How long past its `max_wait` a call waits for a grant, where the limit itself may have room.
const GRANT_WAIT: Nanos = 5_000_000_000;

impl<W> Admission<W> {
    /// Decides, in order, every waiter that can be decided at `now`.
    #[inline]
    pub fn pump(&mut self, now: Nanos) {
        if !self.waiters.is_empty() {
            self.pump_waiters(now);
        }
    }

    fn pump_waiters(&mut self, now: Nanos) {
        // Refills come before deadlines, so a wait of exactly `max_wait` passes.
        while let Some(&(at, id)) = self.refills.first().filter(|(at, _)| *at <= now) {
            self.refills.remove(&(at, id));
            self.stir(id, now);
        }
        loop {
            while let Some(rank) = self.candidates.pop_first() {
                self.reconsider(rank, now);
            }
            let Some(&due) = self.deadlines.first().filter(|(at, ..)| *at <= now) else { break };
            self.deadlines.remove(&due);
            self.candidates.insert(due.1);
        }
    }

    /// The gates that the call must wait for (none: it may pass), or its refusal.
    pub(super) fn judge(
        &mut self,
        rank: Rank,
        claims: &[Claim],
        queued: &[(GateId, Nanos)],
        gives_up: Nanos,
        now: Nanos,
    ) -> Result<Blocking, Blocked> {
        let mut blocking = Blocking::new();
        let mut refusal: Option<Blocked> = None;
        for claim in claims.iter().filter(|claim| claim.checks && !claim.shadow) {
            let Some(gate) = self.gates.get_mut(claim.gate) else { continue };
            if gate.room_for(claim, rank, now) == Room::Now {
                continue;
            }
            let room = gate.room(claim.need, gate.queue.ahead_of(rank), now);
            self.sharing.note(claim.gate, gate);
            let waiting_until = queued.iter().find(|(id, _)| *id == claim.gate).map(|(_, at)| *at);
            let max_wait = claim.max_wait().min(gate.max_wait);
            let mut deadline = waiting_until.unwrap_or(now.saturating_add(max_wait).min(gives_up));
            let is_last = gate.queue.last().is_none_or(|last| last < rank);
            let is_full = is_last && gate.queue.len() >= gate.queue_limit(room);
            if matches!(room, Room::Advised(_)) && (deadline <= now || is_full) {
                continue;
            }
            blocking.push((claim.gate, deadline, gate.queue_limit(room)));
            if room == Room::OnGrant {
                deadline = deadline.saturating_add(GRANT_WAIT).min(gives_up);
            }
            let (hopeless, retry_after) = match room {
                Room::At(at) => (at > deadline, gate.retry_at(claim.need, at, now) - now),
                Room::Now | Room::Advised(_) | Room::OnRelease | Room::OnGrant => (false, 0),
                Room::Never => {
                    return Err(Blocked {
                        tag: claim.tag,
                        retry_after: 0,
                        cause: Cause::NeverFits,
                    });
                }
            };
            let queue_full = is_full && deadline > now;
            // Of several refusals, the longest is the one worth telling.
            let tells_more = refusal.is_none_or(|other| retry_after > other.retry_after);
            if (hopeless || queue_full || deadline <= now) && tells_more {
                let cause = match room {
                    _ if queue_full => Cause::QueueFull,
                    Room::OnGrant => Cause::NoGrant,
                    _ => Cause::NoRoom,
                };
                refusal = Some(Blocked { tag: claim.tag, retry_after, cause });
            }
        }
        refusal.map_or(Ok(blocking), Err)
    }

    fn reconsider(&mut self, rank: Rank, now: Nanos) {
        let Some(waiter) = self.waiters.get(&rank) else { return };
        let (mut claims, queued) = (waiter.claims.clone(), waiter.queued.clone());
        match self.judge(rank, &claims, &queued, waiter.gives_up, now) {
            Err(blocked) => self.decide(rank, Err(blocked), now),
            Ok(blocking) if blocking.is_empty() => {
                self.take(&mut claims, &queued, now);
                for (id, _) in queued {
                    self.gates.get_mut(id).into_iter().for_each(|gate| gate.queue.serve(rank));
                }
                self.decide(rank, Ok(claims), now);
            }
            Ok(blocking) => self.park(rank, &blocking, now),
        }
    }

    pub(super) fn take(&mut self, claims: &mut [Claim], queued: &[(GateId, Nanos)], now: Nanos) {
        for claim in claims {
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                gate.take(claim, queued.iter().any(|(id, _)| *id == claim.gate), now);
                self.wanting.extend(gate.starts_wanting_grant(false, now).then_some(claim.gate));
                self.sharing.note(claim.gate, gate);
            }
        }
    }

    fn decide(&mut self, rank: Rank, decision: Result<Claims, Blocked>, now: Nanos) {
        if let Some(waiter) = self.remove_waiter(rank, now) {
            self.decided.push((waiter.ticket, decision));
        }
    }

    /// Queues a waiter at each gate that blocks it, and parks it at the first.
    pub(super) fn park(&mut self, rank: Rank, blocking: &Blocking, now: Nanos) {
        for &blocker in blocking {
            self.enqueue(rank, blocker, now);
        }
        let Some(waiter) = self.waiters.get_mut(&rank) else { return };
        let to = blocking.first().map(|(id, ..)| *id);
        let from = std::mem::replace(&mut waiter.parked, to);
        if let Some(gate) = from.and_then(|id| self.gates.get_mut(id)) {
            gate.queue.unpark(rank);
        }
        if let Some(gate) = to.and_then(|id| self.gates.get_mut(id)) {
            gate.queue.park(rank);
        }
        from.into_iter().chain(to).for_each(|id| self.stir(id, now));
    }

    fn enqueue(&mut self, rank: Rank, (id, deadline, most): (GateId, Nanos, u64), now: Nanos) {
        let (Some(waiter), Some(gate)) = (self.waiters.get_mut(&rank), self.gates.get_mut(id))
        else {
            return;
        };
        let is_new = waiter.queued.iter().all(|(queued, _)| *queued != id);
        let Some(claim) = waiter.claim_on(id).filter(|_| is_new) else { return };
        gate.queue.insert(rank, waiter.caller, claim.burden());
        waiter.queued.push((id, deadline));
        self.deadlines.extend(alarms(deadline, gate.takes_grants()).map(|at| (at, rank, id)));

        if let Some(last) = gate.queue.last().filter(|_| gate.queue.len() > most) {
            let tag = self
                .waiters
                .get(&last)
                .and_then(|waiter| waiter.claim_on(id))
                .map_or(0, |claim| claim.tag);
            self.decide(last, Err(Blocked { tag, retry_after: 0, cause: Cause::QueueFull }), now);
        }
    }

    pub(super) fn dequeue(&mut self, rank: Rank, caller: u64, id: GateId, deadline: Nanos) {
        for at in alarms(deadline, true) {
            self.deadlines.remove(&(at, rank, id));
        }
        if let Some(gate) = self.gates.get_mut(id) {
            gate.queue.remove(rank, caller);
        }
    }

    pub(super) fn remove_waiter(&mut self, rank: Rank, now: Nanos) -> Option<Waiter<W>> {
        let waiter = self.waiters.remove(&rank)?;
        self.count_claimant(&waiter.claims, -1);
        for &(id, deadline) in &waiter.queued {
            self.dequeue(rank, waiter.caller, id, deadline);
            self.stir(id, now);
        }
        if self.waiters.is_empty() {
            self.refills.clear();
        }
        Some(waiter)
    }

    /// Looks at a gate's first parked waiter: it becomes a candidate, or the gate sets its timer.
    /// Those behind it wait their turn.
    pub(super) fn stir(&mut self, id: GateId, now: Nanos) {
        let Some(gate) = self.gates.get_mut(id) else { return };
        if let Some(at) = gate.timer.take() {
            self.refills.remove(&(at, id));
        }
        let Some(rank) = gate.queue.first_parked() else { return };
        let Some((waiter, claim)) =
            self.waiters.get(&rank).and_then(|waiter| Some((waiter, waiter.claim_on(id)?)))
        else {
            return;
        };
        let deadline = waiter
            .queued
            .iter()
            .find(|(queued, _)| *queued == id)
            .map_or(Nanos::MAX, |(_, at)| *at);
        match gate.room_for(&claim, rank, now) {
            Room::OnGrant => {
                self.wanting.extend(gate.starts_wanting_grant(true, now).then_some(id))
            }
            Room::Now | Room::Never => self.candidates.extend([rank]),
            // Its wait has become hopeless, and it is told at once.
            Room::At(at) if at > deadline => self.candidates.extend([rank]),
            Room::OnRelease if now > deadline => self.candidates.extend([rank]),
            Room::At(at) | Room::Advised(at) => {
                gate.timer = Some(at);
                self.refills.insert((at, id));
            }
            Room::OnRelease => {}
        }
        self.sharing.note(id, gate);
    }
}

/// When a waiter must be judged again, if nothing else happens.
pub(super) fn alarms(deadline: Nanos, takes_grants: bool) -> impl Iterator<Item = Nanos> {
    [deadline].into_iter().chain(takes_grants.then(|| deadline.saturating_add(GRANT_WAIT)))
}

impl<W> Waiter<W> {
    fn claim_on(&self, id: GateId) -> Option<Claim> {
        self.claims.iter().find(|claim| claim.gate == id).copied()
    }
}
