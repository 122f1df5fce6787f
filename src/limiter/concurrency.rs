use super::{
    Acquired, Availability, Cost, Demand, Divisible, Duration, Hold, Instant, Limiter, Snapshot,
};

/// So many calls at once. The calls under way are counted in [`Demand::held`].
#[derive(Debug)]
pub struct Concurrency {
    limit: u64,
    /// This node's part of it.
    share: u64,
}

impl Concurrency {
    pub fn new(limit: u64) -> Self {
        Self { limit, share: limit }
    }
}

impl Limiter for Concurrency {
    fn check(&mut self, demand: &Demand, _now: Instant) -> Availability {
        if self.limit == 0 {
            Availability::Never
        } else if demand.held + demand.ahead.units + demand.cost.units <= self.share {
            Availability::Now
        } else {
            Availability::OnRelease
        }
    }

    fn acquire(&mut self, _cost: Cost, _has_waited: bool, _now: Instant) -> Acquired {
        Acquired { hold: Hold::UntilEnd, ..Acquired::default() }
    }

    fn idle_at(&mut self, now: Instant) -> Instant {
        now
    }

    fn snapshot(&mut self, _now: Instant) -> Snapshot {
        Snapshot { limit: self.limit, ..Snapshot::default() }
    }

    fn as_divisible(&mut self) -> Option<&mut dyn Divisible> {
        Some(self)
    }
}

impl Divisible for Concurrency {
    fn capacity(&self) -> u64 {
        self.limit
    }

    fn memory(&self) -> Duration {
        Duration::ZERO
    }

    fn set_share(&mut self, granted: u64, _holding: u64, _now: Instant) {
        self.share = granted.min(self.limit);
    }

    fn share_for(&mut self, unsent: u64, _now: Instant) -> u64 {
        unsent
    }
}
