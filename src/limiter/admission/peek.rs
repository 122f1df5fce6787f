//! What a call would meet at a gate now, without asking for anything.

use super::Admission;
use crate::limiter::{GateId, Nanos, Room, claim::Need, gate::Meter};

/// When a gate has room for one more call, behind those that wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Now,
    In(Nanos),
    /// When another call ends.
    Later,
    Never,
}

impl<W> Admission<W> {
    /// A node's share grows with its calls, so a shared limit is judged whole, by this node's use.
    pub fn peek(&mut self, id: GateId, now: Nanos) -> Availability {
        let Some(gate) = self.gates.get_mut(id) else { return Availability::Now };
        let (usage, (_, ahead)) = (gate.usage(now), gate.queue.needs());
        let room = match &mut gate.meter {
            Meter::Rate(rate) if gate.share.is_none() => {
                let need = Need { cost: 1, gap: rate.gap(1, now), ..Need::default() };
                rate.room(need, gate.held, ahead, gate.max_wait, now)
            }
            Meter::Breaker(breaker) => breaker.room(now),
            Meter::Vendor(_) => Room::Now,
            _ if usage.limit == 0 => Room::Never,
            _ if usage.used + usage.waiting < usage.limit => Room::Now,
            _ => Room::OnRelease,
        };
        match room {
            Room::Now | Room::OnGrant | Room::Advised(_) => Availability::Now,
            Room::At(at) => Availability::In(at.saturating_sub(now)),
            Room::OnRelease => Availability::Later,
            Room::Never => Availability::Never,
        }
    }
}
