//! The last hour of every node's traffic, second by second.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::{TimeBucket, minutes::MINUTE_MS, series_key::ByLabels};

/// An hour, and the minutes that its two ends cut.
const KEPT_MS: u64 = 62 * MINUTE_MS;
/// Past this many rows in all, the oldest seconds go early, and stored minutes stand in for them.
const MAX_ROWS: usize = 230_000;
/// Newer seconds may be in no stored minute yet.
const ALWAYS_KEPT_MS: u64 = 2 * MINUTE_MS;

pub struct Seconds(Mutex<State>);

struct State {
    buckets: VecDeque<Arc<TimeBucket>>,
    /// Lets the seconds share one copy of each series key.
    series_keys: HashSet<ByLabels>,
    /// No second that starts from then on has been dropped.
    kept_since_ms: u64,
}

impl Seconds {
    pub fn new() -> Self {
        let (buckets, series_keys) = Default::default();
        Self(State { buckets, series_keys, kept_since_ms: 0 }.into())
    }

    pub fn add(&self, mut second: TimeBucket) {
        let State { buckets, series_keys, .. } = &mut *self.0.lock();
        for (series_key, _) in &mut second.rows {
            let key = ByLabels(series_key.clone());
            match series_keys.get(&key) {
                Some(known) => *series_key = known.0.clone(),
                None => drop(series_keys.insert(key)),
            }
        }
        buckets.push_back(second.into());
    }

    /// Drops the seconds that are too old, or too many, at `now_ms`.
    pub fn trim(&self, now_ms: u64) {
        let State { buckets, series_keys, kept_since_ms } = &mut *self.0.lock();
        let mut rows: usize = buckets.iter().map(|bucket| bucket.rows.len()).sum();
        buckets.retain(|bucket| {
            let age_ms = now_ms.saturating_sub(bucket.start_ms);
            let is_old = age_ms > KEPT_MS || (rows > MAX_ROWS && age_ms > ALWAYS_KEPT_MS);
            if is_old {
                rows -= bucket.rows.len();
                *kept_since_ms = (*kept_since_ms).max(bucket.start_ms + 1000);
            }
            // A second that lies far ahead was closed by a clock that has since been set back.
            !is_old && bucket.start_ms < now_ms + MINUTE_MS
        });
        *kept_since_ms = (*kept_since_ms).min(now_ms);
        if now_ms % MINUTE_MS < 1000 {
            let used = buckets.iter().flat_map(|bucket| &bucket.rows);
            let used: HashSet<_> = used.map(|(series_key, _)| Arc::as_ptr(series_key)).collect();
            series_keys.retain(|series_key| used.contains(&Arc::as_ptr(&series_key.0)));
        }
    }

    /// Those that start in the span, and the time since which none has been dropped.
    pub fn within(&self, span_ms: &Range<u64>) -> (Vec<Arc<TimeBucket>>, u64) {
        let state = self.0.lock();
        let buckets = state.buckets.iter().filter(|bucket| span_ms.contains(&bucket.start_ms));
        (buckets.cloned().collect(), state.kept_since_ms)
    }
}
