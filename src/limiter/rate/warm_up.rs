//! Sentinel's curve. Quiet time fills a store of tokens and calls empty it; while it is over half
//! full the limit is lowered, down to a third.

use super::RateSpec;
use crate::limiter::{Duration, Instant};

const COLD_FACTOR: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct WarmUp {
    tokens: f64,
    /// The store's size when `tokens` was set. Zero until the first call, which finds it cold.
    size: f64,
    /// Time goes in ticks of length `per`, aligned to the epoch.
    updated: Instant,
    /// The starts of the last two ticks that admitted calls, and how many.
    admitted: [(Instant, u64); 2],
}

impl WarmUp {
    pub fn admit(&mut self, per: Duration, calls: u64, now: Instant) {
        let tick = now.round_down(per);
        if self.admitted[1].0 != tick {
            self.admitted = [self.admitted[1], (tick, 0)];
        }
        self.admitted[1].1 += calls;
    }

    /// The limit in the present tick: at least 1, since a limit under that would never warm.
    pub fn limit(&mut self, spec: &RateSpec, now: Instant) -> f64 {
        let full = spec.limit as f64;
        let half = (spec.warm_up.as_nanos_f64() / spec.per.as_nanos_f64() * full / 2.0).floor();
        if half == 0.0 {
            return full;
        }
        self.update(spec, half, now);
        let slope = (COLD_FACTOR - 1) as f64 / full / half;
        let lowered = (1.0 / ((self.tokens - half).max(0.0) * slope + 1.0 / full)).next_up();
        if self.tokens <= half { full } else { lowered.clamp(1.0, full) }
    }

    /// `spec` with the present limit and a burst to match, though never below one call's `units`.
    pub fn lower(&mut self, spec: &RateSpec, units: u64, now: Instant) -> RateSpec {
        let limit = self.limit(spec, now);
        let burst = match spec.burst == spec.limit {
            true => limit,
            false => spec.burst as f64 * limit / spec.limit as f64,
        };
        let limit = (limit as u64).max(units.min(spec.limit));
        RateSpec { limit, burst: (burst as u64).max(units), ..*spec }
    }

    fn update(&mut self, spec: &RateSpec, half: f64, now: Instant) {
        let (size, tick) = (2.0 * half, now.round_down(spec.per));
        if self.size != size {
            self.tokens =
                if self.size == 0.0 { size } else { (self.tokens * size / self.size).floor() };
            self.size = size;
        }
        if tick > self.updated {
            let before = self
                .admitted
                .iter()
                .rfind(|(start, _)| *start + spec.per == tick)
                .map_or(0, |(_, calls)| *calls);
            if self.tokens < half || (self.tokens > half && before < spec.limit / COLD_FACTOR) {
                self.tokens += ((tick - self.updated).as_nanos() / spec.per.as_nanos()) as f64
                    * spec.limit as f64;
            }
            self.tokens = (self.tokens.min(size) - before as f64).max(0.0);
            self.updated = tick;
        }
    }

    /// From when forgetting it, which makes it cold, loses nothing that matters.
    pub fn cold_at(&self, spec: &RateSpec) -> Instant {
        self.admitted[1].0 + spec.warm_up + spec.per
    }
}
