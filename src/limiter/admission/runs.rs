//! Room at large rates for a run of like calls, reserved in one step.
//!
//! A large window logs all calls of one grain of time as one entry, so it need not hear of each.

use super::Admission;
use crate::limiter::{
    Claim, Claims, Hold, Nanos, Room,
    claim::Need,
    gate::{Gate, Meter},
};

/// So many calls may pass before `until`. Their room is held until [`Admission::end_run`].
#[derive(Debug)]
pub struct Run {
    claims: Claims,
    pub calls: u64,
    pub until: Nanos,
}

impl<W> Admission<W> {
    /// Within the bounds given. None if any of the gates must see each call, or is nearly full.
    pub fn begin_run(
        &mut self,
        claims: &[Claim],
        (mut calls, mut until): (u64, Nanos),
        now: Nanos,
    ) -> Option<Run> {
        let mut claims: Claims =
            claims.iter().filter(|claim| claim.checks || claim.spends).copied().collect();
        for claim in &claims {
            let (room, grain_ends) = room_for_run(self.gates.get_mut(claim.gate)?, claim, now)?;
            (calls, until) = (calls.min(room), until.min(grain_ends));
        }
        for claim in &mut claims {
            (claim.need.cost, claim.hold) = (calls, Hold::UntilWrite);
            self.gates[claim.gate].held += calls;
        }
        Some(Run { claims, calls, until })
    }

    /// The calls that passed count from the latest instant at which they can have done so.
    pub fn end_run(&mut self, Run { mut claims, calls, until }: Run, passed: u64, now: Nanos) {
        for claim in &mut claims {
            claim.need.cost = passed;
            self.gates[claim.gate].held -= calls - passed;
        }
        if passed > 0 {
            self.spend(&mut claims, now.min(until - 1));
        }
    }

    /// Whether a call would pass at once, and no shadow would mark it.
    pub fn has_room(&mut self, claims: &[Claim], now: Nanos) -> bool {
        claims.iter().filter(|claim| claim.checks).all(|claim| {
            self.gates.get_mut(claim.gate).is_some_and(|gate| {
                gate.claimants == 0 && gate.room(claim.need, Need::default(), now) == Room::Now
            })
        })
    }
}

fn room_for_run(gate: &mut Gate, claim: &Claim, now: Nanos) -> Option<(u64, Nanos)> {
    let is_plain = claim.checks && claim.spends && claim.need.cost == 1;
    let is_free = gate.claimants == 0 && !gate.takes_grants();
    let Meter::Rate(rate) = &mut gate.meter else { return None };
    let ends = rate.grain_ends(now).filter(|_| is_plain && is_free)?;
    // Most is left, so that other calls seldom have to end the run.
    let room = rate.free_by(now, now).saturating_sub(gate.held) / 8;
    (room > 0).then_some((room, ends))
}
