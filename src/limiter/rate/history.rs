//! A rate's state as a short list of calls, in which form it is stored.

use super::{Rate, Spent, Window};
use crate::{config::Algorithm, limiter::Instant};

/// A summary has this many entries a period, so a call frees late by at most that part of one.
const ENTRIES_PER_PERIOD: u64 = 200;

impl Rate {
    /// What [`Self::restore`] needs to bring a new rate to this state, oldest first.
    pub fn history(&mut self, now: Instant) -> Vec<Spent> {
        if self.whole.algorithm == Algorithm::Bucket {
            return Vec::from_iter(self.bucket().as_spent(&self.share(), now));
        }
        self.window.spent(self.whole.per, now);
        self.window.entries().collect()
    }

    /// The history with neighbours counted together, which errs towards fewer calls.
    pub fn summary(&mut self, now: Instant) -> Vec<Spent> {
        let mut summary = Vec::new();
        for spent in self.history(now) {
            self.add_to_summary(&mut summary, spent);
        }
        summary
    }

    pub fn add_to_summary(&self, summary: &mut Vec<Spent>, spent: Spent) {
        let step = self.whole.per / ENTRIES_PER_PERIOD;
        match summary.last_mut() {
            Some(last) if last.at.round_down(step) >= spent.at.round_down(step) => {
                *last = Spent { at: spent.at.max(last.at), calls: last.calls + spent.calls };
            }
            _ => summary.push(spent),
        }
    }

    /// Counts calls that were sent earlier or elsewhere. A time in the future counts as now.
    pub fn restore(&mut self, Spent { at, calls }: Spent, now: Instant) {
        let at = at.min(now);
        if self.whole.algorithm == Algorithm::Pace {
            self.pace.get_or_insert_default().follow(at);
        }
        self.record(Spent { at, calls }, u64::MAX, at);
    }

    /// Forgets what it has counted, before a fuller history is restored.
    pub fn clear_history(&mut self) {
        self.window = Window::default();
        self.bucket = None;
    }

    /// The units that will be free by `then`, at the most.
    pub fn free_by(&mut self, then: Instant) -> u64 {
        let spec = self.share();
        spec.burst.saturating_sub(match spec.algorithm {
            Algorithm::Bucket => self.bucket().taken(&spec, then),
            _ => self.window.spent_after(then - spec.per),
        })
    }
}
