//! What a call would meet at a gate now, without asking for anything.

use super::{GateId, Scheduler};
use crate::limiter::{Availability, Cost, Demand, Duration, Instant};

/// When a gate has capacity for one more call, behind those that wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forecast {
    Now,
    In(Duration),
    /// When another call ends.
    Later,
    Never,
}

impl<W> Scheduler<W> {
    pub fn peek(&mut self, id: GateId, now: Instant) -> Forecast {
        let Some(gate) = self.gates.get_mut(id) else { return Forecast::Now };
        if gate.leases.iter().any(|lease| lease.whole_limit().is_some()) {
            // A node's share grows with its calls, so the whole limit is set against its own use.
            return match gate.usage(now) {
                usage if usage.limit == 0 => Forecast::Never,
                usage if usage.used + usage.waiting < usage.limit => Forecast::Now,
                _ => Forecast::Later,
            };
        }
        let mut cost = Cost::of(1);
        gate.limiter.price(&mut cost, now);
        let ahead = gate.queue().parked_cost();
        let demand = Demand { cost, ahead, held: gate.held, max_wait: gate.max_wait };
        match gate.limiter.check(&demand, now) {
            Availability::Now | Availability::OnLease(_) | Availability::Advised(_) => {
                Forecast::Now
            }
            Availability::At(at) => Forecast::In(at - now),
            Availability::OnRelease => Forecast::Later,
            Availability::Never => Forecast::Never,
        }
    }
}
