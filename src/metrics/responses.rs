//! One origin's replies, by status.

use std::sync::Arc;

use parking_lot::RwLock;
use prometheus::{IntCounter, IntCounterVec};

use super::OTHER;

/// An origin's further statuses are counted as `other`.
const MAX_STATUSES: usize = 40;

pub struct Responses {
    family: IntCounterVec,
    origin: Arc<str>,
    /// `None` stands for the statuses past the bound.
    counters: RwLock<Vec<(Option<u16>, IntCounter)>>,
}

impl Responses {
    pub(super) fn new(family: &IntCounterVec, origin: Arc<str>) -> Self {
        Self { family: family.clone(), origin, counters: RwLock::default() }
    }

    pub fn count(&self, status: u16) {
        let counts = |(known, _): &&(Option<u16>, IntCounter)| known.is_none_or(|it| it == status);
        if let Some((_, counter)) = self.counters.read().iter().find(counts) {
            return counter.inc();
        }
        let mut counters = self.counters.write();
        if !counters.iter().any(|entry| counts(&entry)) {
            let status = Some(status).filter(|_| counters.len() < MAX_STATUSES);
            let counter = self.family.with_label_values(&[&*self.origin, &label(status)]);
            counters.push((status, counter));
        }
        if let Some((_, counter)) = counters.iter().find(counts) {
            counter.inc();
        }
    }

    /// Stops exporting its series.
    pub(super) fn remove(&self) {
        for (status, _) in self.counters.read().iter() {
            let _ = self.family.remove_label_values(&[&*self.origin, &label(*status)]);
        }
    }
}

fn label(status: Option<u16>) -> String {
    status.map_or(OTHER.into(), |status| status.to_string())
}

#[cfg(test)]
mod tests {
    use prometheus::Opts;

    use super::*;

    #[test]
    fn statuses_past_the_bound_are_counted_together_and_earlier_ones_keep_their_series() {
        let family = IntCounterVec::new(Opts::new("a", "b"), &["origin", "status"]).unwrap();
        let responses = Responses::new(&family, "o".into());
        for status in (200..300).chain([200]) {
            responses.count(status);
        }
        let counted = |status| family.with_label_values(&["o", status]).get();
        assert_eq!([counted("200"), counted("239"), counted(OTHER)], [2, 1, 60]);
    }
}
