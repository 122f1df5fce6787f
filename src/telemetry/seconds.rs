//! The last hour of every node's traffic, second by second.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::{Slice, minutes::MINUTE_MS, subject::ByLabels};

/// An hour, and the minutes that its two ends cut.
const KEPT_MS: u64 = 62 * MINUTE_MS;
/// Past this many rows in all, the oldest seconds go early, and stored minutes stand in for them.
const MAX_ROWS: usize = 230_000;
/// Newer seconds may be in no stored minute yet.
const ALWAYS_KEPT_MS: u64 = 2 * MINUTE_MS;

pub struct Seconds(Mutex<State>);

struct State {
    slices: VecDeque<Arc<Slice>>,
    /// Lets the seconds share one copy of each subject.
    subjects: HashSet<ByLabels>,
    /// No second that starts from then on has been dropped.
    kept_since_ms: u64,
}

impl Seconds {
    pub fn new() -> Self {
        let (slices, subjects) = Default::default();
        Self(State { slices, subjects, kept_since_ms: 0 }.into())
    }

    pub fn add(&self, mut second: Slice) {
        let State { slices, subjects, .. } = &mut *self.0.lock();
        for (subject, _) in &mut second.rows {
            let key = ByLabels(subject.clone());
            match subjects.get(&key) {
                Some(known) => *subject = known.0.clone(),
                None => drop(subjects.insert(key)),
            }
        }
        slices.push_back(second.into());
    }

    /// Drops the seconds that are too old, or too many, at `now_ms`.
    pub fn trim(&self, now_ms: u64) {
        let State { slices, subjects, kept_since_ms } = &mut *self.0.lock();
        let mut rows: usize = slices.iter().map(|slice| slice.rows.len()).sum();
        slices.retain(|slice| {
            let age_ms = now_ms.saturating_sub(slice.start_ms);
            let is_old = age_ms > KEPT_MS || (rows > MAX_ROWS && age_ms > ALWAYS_KEPT_MS);
            if is_old {
                rows -= slice.rows.len();
                *kept_since_ms = (*kept_since_ms).max(slice.start_ms + 1000);
            }
            // A second that lies far ahead was closed by a clock that has since been set back.
            !is_old && slice.start_ms < now_ms + MINUTE_MS
        });
        *kept_since_ms = (*kept_since_ms).min(now_ms);
        if now_ms % MINUTE_MS < 1000 {
            let used = slices.iter().flat_map(|slice| &slice.rows);
            let used: HashSet<_> = used.map(|(subject, _)| Arc::as_ptr(subject)).collect();
            subjects.retain(|subject| used.contains(&Arc::as_ptr(&subject.0)));
        }
    }

    /// Those that start in the span, and the time since which none has been dropped.
    pub fn within(&self, span_ms: &Range<u64>) -> (Vec<Arc<Slice>>, u64) {
        let state = self.0.lock();
        let slices = state.slices.iter().filter(|slice| span_ms.contains(&slice.start_ms));
        (slices.cloned().collect(), state.kept_since_ms)
    }
}
