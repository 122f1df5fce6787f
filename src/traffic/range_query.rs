use std::{collections::BTreeMap, ops::Range, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    Filter, SeriesKey, SocketStats, Stats, TimeBucket, minutes::minute_of, series_key::ByLabels,
};
use crate::metrics::OTHER;

/// Past this many series keys a query gives up resources, and past twice as many callers too.
const MAX_SERIES_KEYS: usize = 50_000;
const MAX_ORIGINS_OF_A_STEP: usize = 100;

/// The traffic that a filter takes over a span of time: in steps, and by series key.
pub struct RangeQuery {
    filter: Filter,
    pub start_ms: u64,
    pub end_ms: u64,
    pub step_ms: u64,
    /// By their start. They leave no gap, and each is a whole number of `step_ms` long.
    steps: BTreeMap<u64, Step>,
    series_keys: HashMap<ByLabels, Stats>,
    /// Calls that may be the filter's, but whose resource was folded or whose labels were not kept.
    pub uncertain: u64,
}

#[derive(Clone, Default)]
pub struct Step {
    pub span_ms: Range<u64>,
    pub stats: Stats,
    pub sockets: HashMap<Arc<str>, SocketStats>,
    /// The start of each minute, and a bit for each of its seconds in which some node ran.
    ran: SmallVec<[(u64, u64); 1]>,
}

impl Step {
    /// How many of its seconds were recorded.
    pub fn seconds(&self) -> u64 {
        let ran: u64 = self.ran.iter().map(|(_, seconds)| u64::from(seconds.count_ones())).sum();
        ran.min((self.span_ms.end - self.span_ms.start) / 1000)
    }

    /// `None` where nothing was recorded.
    pub fn each_second(&self, sum: u64) -> Option<f64> {
        (self.seconds() > 0).then(|| sum as f64 / self.seconds() as f64)
    }
}

impl RangeQuery {
    /// Its steps are aligned to the epoch, and the last one holds the instant before `end_ms`.
    pub fn new(filter: Filter, end_ms: u64, step_ms: u64, steps: usize) -> Self {
        let start_ms = end_ms.next_multiple_of(step_ms).saturating_sub(step_ms * steps as u64);
        let step = |ms| (ms, Step { span_ms: ms..ms + step_ms, ..Step::default() });
        Self {
            filter,
            start_ms,
            end_ms,
            step_ms,
            steps: (start_ms..end_ms).step_by(step_ms as usize).map(step).collect(),
            series_keys: HashMap::default(),
            uncertain: 0,
        }
    }

    /// Adds a second, if it starts within the query.
    pub fn add(&mut self, second: &TimeBucket) {
        if (self.start_ms..self.end_ms).contains(&second.start_ms) {
            self.add_at(second.start_ms, second);
        }
    }

    /// Adds a time bucket whose calls ended at unknown times in a span that overlaps the query. The
    /// steps in the span become one, and the query grows to hold all of it. All such time buckets must
    /// be added before any second is.
    pub(super) fn add_undivided(&mut self, bucket: &TimeBucket, span_ms: Range<u64>) {
        let start_ms = span_ms.start / self.step_ms * self.step_ms;
        let end_ms = span_ms.end.next_multiple_of(self.step_ms);
        self.start_ms = self.start_ms.min(start_ms);
        self.end_ms = self.end_ms.max(span_ms.end);
        for covered_ms in (start_ms..end_ms).step_by(self.step_ms as usize).skip(1) {
            self.steps.remove(&covered_ms);
        }
        let step = self.steps.entry(start_ms).or_default();
        step.span_ms = start_ms..end_ms.max(step.span_ms.end);
        self.add_at(start_ms, bucket);
    }

    fn add_at(&mut self, at_ms: u64, bucket: &TimeBucket) {
        let Some((_, step)) = self.steps.range_mut(..=at_ms).next_back() else { return };
        let minute_ms = minute_of(bucket.start_ms);
        match step.ran.iter_mut().find(|(start_ms, _)| *start_ms == minute_ms) {
            Some((_, seconds)) => *seconds |= bucket.running_seconds(),
            None => step.ran.push((minute_ms, bucket.running_seconds())),
        }
        for (series_key, stats) in &bucket.rows {
            if !self.filter.takes(series_key) {
                if self.filter.may_take(series_key) {
                    self.uncertain += stats.calls.all();
                }
                continue;
            }
            step.stats.add(stats);
            let mut key = ByLabels(series_key.clone());
            let known = self.series_keys.len();
            if known >= MAX_SERIES_KEYS && !self.series_keys.contains_key(&key) {
                key = ByLabels(series_key.without_resource().into());
                if known >= 2 * MAX_SERIES_KEYS && !self.series_keys.contains_key(&key) {
                    let origin =
                        if series_key.upstream.is_empty() { OTHER } else { &series_key.origin };
                    key =
                        ByLabels(SeriesKey::new(origin, &series_key.upstream, OTHER, OTHER).into());
                }
            }
            self.series_keys.entry(key).or_default().add(stats);
        }
        for (origin, stats) in &bucket.sockets {
            if step.sockets.len() < MAX_ORIGINS_OF_A_STEP || step.sockets.contains_key(origin) {
                step.sockets.entry(origin.clone()).or_default().add(stats);
            }
        }
    }

    /// Oldest first.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.values()
    }

    /// The step that holds an instant, or else the nearest.
    pub fn step_at(&self, at_ms: u64) -> Option<&Step> {
        let before = self.steps.range(..=at_ms).next_back();
        before.or_else(|| self.steps.first_key_value()).map(|(_, step)| step)
    }

    pub fn series_keys(&self) -> impl Iterator<Item = (&SeriesKey, &Stats)> + Clone {
        self.series_keys.iter().map(|(series_key, stats)| (&*series_key.0, stats))
    }

    /// The sums for each value of a label.
    pub fn by<'a, K: Ord>(&'a self, label: impl Fn(&'a SeriesKey) -> K) -> BTreeMap<K, Stats> {
        let mut sums = BTreeMap::<_, Stats>::new();
        for (series_key, stats) in self.series_keys() {
            sums.entry(label(series_key)).or_default().add(stats);
        }
        sums
    }

    pub fn total(&self) -> Stats {
        let mut total = Stats::default();
        for step in self.steps() {
            total.add(&step.stats);
        }
        total
    }

    /// How many of its seconds were recorded.
    pub fn seconds(&self) -> u64 {
        self.steps().map(Step::seconds).sum()
    }

    /// The mean over the time in which a server ran.
    pub fn each_second(&self, sum: u64) -> f64 {
        sum as f64 / self.seconds().max(1) as f64
    }

    /// Of the origins that its calls went to, the one that has been nearest its cap, or else busiest.
    pub fn most_pressed_origin(&self) -> Option<&str> {
        let mut pressures = BTreeMap::<&str, (u64, u64)>::new();
        for (origin, sockets) in self.steps().flat_map(|step| &step.sockets) {
            let (of_cap, busy) = pressures.entry(origin).or_default();
            *of_cap += (1000 * sockets.busy).checked_div(sockets.cap).unwrap_or(0);
            *busy += sockets.busy;
        }
        let called = self.series_keys().map(|(series_key, _)| &*series_key.origin);
        called.filter_map(|origin| Some((pressures.get(origin)?, origin))).max().map(|it| it.1)
    }
}
