use super::RateSpec;
use crate::limiter::Nanos;

/// What has been taken from a bucket and has not flowed back. A call is `per` units, and `limit`
/// units flow back each nanosecond, so the arithmetic is exact.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    debt: u128,
    at: Nanos,
}

impl Bucket {
    fn debt(&self, spec: &RateSpec, now: Nanos) -> u128 {
        self.debt.saturating_sub(u128::from(now.saturating_sub(self.at)) * u128::from(spec.limit))
    }

    /// Whole calls, rounded up.
    pub fn taken(&self, spec: &RateSpec, now: Nanos) -> u64 {
        self.debt(spec, now).div_ceil(spec.per.into()) as u64
    }

    /// `most` bounds the debt that calls can run up without being checked.
    pub fn take(&mut self, spec: &RateSpec, calls: u64, most: u64, now: Nanos) {
        let (debt, per) = (self.debt(spec, now), u128::from(spec.per));
        self.debt = (debt + u128::from(calls) * per).min(debt.max(u128::from(most) * per));
        self.at = self.at.max(now);
    }

    /// When it will have held `calls` more. `spec.limit` is not zero.
    pub fn room_at(&self, spec: &RateSpec, calls: u64, now: Nanos) -> Nanos {
        let per = u128::from(spec.per);
        let short = (self.debt(spec, now) + u128::from(calls) * per)
            .saturating_sub(u128::from(spec.burst) * per);
        if short == 0 {
            return now;
        }
        now.saturating_add(short.div_ceil(spec.limit.into()).try_into().unwrap_or(Nanos::MAX))
    }
}
