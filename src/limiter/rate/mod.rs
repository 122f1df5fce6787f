//! The three ways to hold a rate. All keep the log of what was sent, so an edit can change the way.

mod bucket;
mod pace;
#[cfg(test)]
mod properties;
mod warm_up;
mod window;

pub use window::Spent;

use self::{bucket::Bucket, pace::Pace, warm_up::WarmUp, window::Window};
use super::{Claim, Nanos, Room, claim::Need};
use crate::config::Algorithm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateSpec {
    pub algorithm: Algorithm,
    pub limit: u64,
    pub per: Nanos,
    /// The most at one instant: `limit`, but for a bucket.
    pub burst: u64,
    /// Zero for none.
    pub warm_up: Nanos,
}

#[derive(Debug)]
pub(super) struct Rate {
    whole: RateSpec,
    /// This node's share of it.
    spec: RateSpec,
    window: Window,
    bucket: Bucket,
    pace: Pace,
    warm_up: WarmUp,
}

impl Rate {
    pub fn new(spec: RateSpec) -> Self {
        let (window, bucket, pace, warm_up) = Default::default();
        Self { whole: spec, spec, window, bucket, pace, warm_up }
    }

    pub fn edit(&mut self, spec: RateSpec, now: Nanos) {
        // Only a shadow books calls ahead, for waits that never happened.
        self.window.forget_after(now);
        self.pace.forget_after(now);
        if spec.algorithm == Algorithm::Bucket
            && (spec != self.spec || self.usage(now).0 > spec.burst)
        {
            let (spent, _) = self.usage(now);
            self.bucket = Bucket::default();
            // A smaller bucket is at worst empty: a debt could take many periods to clear.
            self.bucket.take(&spec, spent, spec.burst, now);
        }
        (self.whole, self.spec) = (spec, spec);
    }

    /// A share of nothing is for the gate to see to. A bucket refills with all that it is `holding`.
    pub fn set_share(&mut self, granted: u64, holding: u64, now: Nanos) {
        let part = |units: u64| units.max(1).min(self.whole.limit);
        let burst = (u128::from(self.whole.burst) * u128::from(part(granted))
            / u128::from(self.whole.limit.max(1)))
        .max(1) as u64;
        let is_bucket = self.whole.algorithm == Algorithm::Bucket;
        let limit = part(if is_bucket { granted.max(holding) } else { granted });
        self.bucket.take(&self.spec, 0, 0, now);
        self.spec = RateSpec { limit, burst, ..self.whole };
    }

    /// The units of a bucket's limit whose part of the burst is spent or `reserved`. Another node
    /// would find them full.
    pub fn units_refilling(&self, reserved: u64, now: Nanos) -> u64 {
        let spent = u128::from(self.bucket.taken(&self.spec, now)) + u128::from(reserved);
        let units = (spent * u128::from(self.whole.limit)).div_ceil(self.whole.burst.max(1).into());
        units.try_into().unwrap_or(u64::MAX)
    }

    /// The calls sent within the last `per`.
    pub fn sent(&mut self, now: Nanos) -> u64 {
        self.window.spent(self.spec.per, now)
    }

    /// How much longer than the whole limit's this share's gaps are.
    fn stretch(&self) -> f64 {
        if self.spec.limit == self.whole.limit {
            1.0
        } else {
            self.whole.limit as f64 / self.spec.limit as f64
        }
    }

    /// The settings as warming up has lowered them, though never below one call's `cost`.
    fn in_force(spec: &RateSpec, warm_up: &mut WarmUp, cost: u64, now: Nanos) -> RateSpec {
        if spec.warm_up == 0 || spec.algorithm == Algorithm::Pace {
            return *spec;
        }
        let limit = warm_up.limit(spec, now);
        let burst = if spec.burst == spec.limit {
            limit
        } else {
            spec.burst as f64 * limit / spec.limit as f64
        };
        RateSpec {
            limit: (limit as u64).max(cost.min(spec.limit)),
            burst: (burst as u64).max(cost),
            ..*spec
        }
    }

    /// What is spent, and the limit. Looking does not move the warm-up.
    pub fn usage(&mut self, now: Nanos) -> (u64, u64) {
        let spec =
            Self::in_force(&self.spec, &mut self.warm_up.clone(), self.spec.limit.min(1), now);
        match spec.algorithm {
            Algorithm::Bucket => (self.bucket.taken(&spec, now), spec.burst),
            _ => (self.window.spent(spec.per, now), spec.limit),
        }
    }

    pub fn whole(&self) -> &RateSpec {
        &self.whole
    }

    /// How long a call can go on counting.
    pub fn memory(&self) -> Nanos {
        self.whole.per.saturating_mul(self.whole.burst.div_ceil(self.whole.limit.max(1)).max(1))
    }

    /// The room that there will be by then, at the most.
    pub fn free_by(&mut self, then: Nanos, now: Nanos) -> u64 {
        self.window.spent(self.spec.per, now);
        self.spec.burst.saturating_sub(match self.spec.algorithm {
            Algorithm::Bucket => self.bucket.taken(&self.spec, then),
            _ => self.window.spent_after(then.saturating_sub(self.spec.per)),
        })
    }

    /// Until when calls may be booked together. None for a rate that times each one.
    pub fn grain_ends(&self, now: Nanos) -> Option<Nanos> {
        let RateSpec { algorithm, limit, per, burst, warm_up } = self.spec;
        let is_steady = algorithm != Algorithm::Pace && warm_up == 0;
        // A bucket's grain is also short enough for next to none of its burst to flow back.
        let span = (u128::from(per) * u128::from(burst.min(limit))).checked_div(limit.into())?;
        let grain =
            window::grain(limit.min(burst), (span as Nanos).max(1)).filter(|_| is_steady)?;
        Some(now - now % grain + grain)
    }

    pub fn is_at_rest(&mut self, now: Nanos) -> bool {
        self.usage(now).0 == 0
            && (self.spec.warm_up == 0 || self.warm_up.has_cooled(&self.spec, now))
    }

    /// The gap that a call arriving now must leave after the one before it.
    pub fn gap(&mut self, cost: u64, now: Nanos) -> f64 {
        let spec = &self.whole;
        match spec.algorithm {
            Algorithm::Pace if spec.limit > 0 => {
                cost as f64 * Pace::gap(spec.per, self.warm_up.limit(spec, now))
            }
            _ => 0.0,
        }
    }

    /// `reserved` is admitted and not yet written; `ahead` will be admitted first.
    pub fn room(
        &mut self,
        need: Need,
        reserved: u64,
        ahead: Need,
        max_wait: Nanos,
        now: Nanos,
    ) -> Room {
        if self.whole.limit == 0 || need.cost > self.whole.burst {
            return Room::Never;
        } else if need.cost > self.spec.burst {
            return Room::OnRelease;
        }
        let spec = Self::in_force(&self.spec, &mut self.warm_up, need.cost, now);
        let wanted = ahead.cost.saturating_add(need.cost);
        let at = match spec.algorithm {
            Algorithm::Bucket => self.bucket.room_at(&spec, reserved.saturating_add(wanted), now),
            _ if self.window.spent(spec.per, now) + reserved + wanted <= spec.limit => now,
            _ => self.window.room_at(spec.limit, spec.per, reserved, wanted - 1, now),
        };
        match spec.algorithm {
            // Pace keeps the window too, so that slow dials cannot bunch its calls past the limit.
            Algorithm::Pace => {
                match Room::from(
                    at.max(
                        self.pace.due(ahead.gap * self.stretch(), need.gap * self.stretch(), now).0,
                    ),
                    now,
                ) {
                    Room::Now if ahead.cost > 0 => Room::OnRelease,
                    room => room,
                }
            }
            // A call that can wait for the next tick may find the limit warmer by then.
            _ if spec.limit < self.spec.limit && spec.per - now % spec.per <= max_wait => {
                Room::from(at.min(now - now % spec.per + spec.per), now)
            }
            _ => Room::from(at, now),
        }
    }

    /// Gives the admission's serial number.
    pub fn admit(&mut self, need: Need, has_waited: bool, now: Nanos) -> u64 {
        if self.spec.warm_up > 0 {
            self.warm_up.admit(&self.spec, need.cost, now);
        }
        match self.spec.algorithm {
            Algorithm::Pace => self.pace.admit(need.gap * self.stretch(), has_waited, now),
            _ => 0,
        }
    }

    pub fn give_back(&mut self, claim: &Claim) {
        self.pace.give_back(claim.serial);
    }

    pub fn spend(&mut self, spent: Spent) {
        self.book(spent, self.spec.burst, spent.at);
    }

    /// For a shadow, whose call is sent now but would have been sent `at`, after a wait.
    pub fn rehearse(&mut self, need: Need, at: Nanos, now: Nanos) {
        let due = self.pace.due(0.0, need.gap, now);
        self.admit(need, false, now);
        self.pace.set(if due.0 == at { due } else { (at, 0.0) });
        self.book(Spent { at, calls: need.cost }, u64::MAX, now);
    }

    fn book(&mut self, spent: Spent, most_debt: u64, now: Nanos) {
        self.window.spent(self.spec.per, now);
        self.window.record(self.spec.limit, self.spec.per, spent);
        if self.spec.algorithm == Algorithm::Bucket {
            let spec = Self::in_force(&self.spec, &mut self.warm_up, 1, now);
            self.bucket.take(&spec, spent.calls, most_debt, now);
        }
    }

    /// What [`Self::restore`] needs to bring a new gate to this state.
    pub fn history(&mut self, now: Nanos) -> Vec<Spent> {
        match (self.spec.algorithm, self.usage(now).0) {
            (_, 0) => Vec::new(),
            (Algorithm::Bucket, calls) => vec![Spent { at: now, calls }],
            _ => self.window.entries().collect(),
        }
    }

    pub fn restore(&mut self, spent: Spent, now: Nanos) {
        self.pace.set((spent.at.min(now), 0.0));
        self.book(spent, u64::MAX, spent.at.min(now));
    }
}
