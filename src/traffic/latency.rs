use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Eight buckets to each doubling of microseconds, so a percentile is within 7% of the truth.
const STEPS: u32 = 8;

/// A histogram of durations that holds only the buckets in use, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latencies(Vec<(u16, u32)>);

impl Latencies {
    pub fn observe(&mut self, duration: Duration) {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX).max(STEPS.into());
        let doublings = micros.ilog2() - STEPS.ilog2();
        self.count((doublings * STEPS + (micros >> doublings) as u32 - STEPS) as u16, 1);
    }

    pub fn add(&mut self, other: &Self) {
        for (bucket, calls) in &other.0 {
            self.count(*bucket, *calls);
        }
    }

    fn count(&mut self, bucket: u16, calls: u32) {
        match self.0.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(calls),
            Err(at) => self.0.insert(at, (bucket, calls)),
        }
    }

    /// In milliseconds, unless it is empty.
    pub fn percentile(&self, percent: u64) -> Option<f64> {
        let total: u64 = self.0.iter().map(|(_, calls)| u64::from(*calls)).sum();
        let wanted = (total * percent).div_ceil(100);
        let mut seen = 0;
        let (bucket, _) = self.0.iter().find(|(_, calls)| {
            seen += u64::from(*calls);
            seen >= wanted
        })?;
        let bucket = u32::from(*bucket);
        let middle = f64::from(STEPS + bucket % STEPS) + 0.5;
        Some((middle * f64::from(bucket / STEPS).exp2()).round() / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_after_histograms_are_added() {
        let [mut odd, mut even] = [(); 2].map(|()| Latencies::default());
        assert_eq!(odd.percentile(50), None);
        for ms in (1..=1000).step_by(2) {
            odd.observe(Duration::from_millis(ms));
            even.observe(Duration::from_millis(ms + 1));
        }
        odd.observe(Duration::MAX);
        odd.add(&even);
        let [median, tail] = [50, 99].map(|percent| odd.percentile(percent).unwrap());
        assert!((median / 500.0 - 1.0).abs() < 0.07 && (tail / 990.0 - 1.0).abs() < 0.07);
    }
}
