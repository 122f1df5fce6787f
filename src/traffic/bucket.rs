use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Latencies, SeriesKey, series_key::ByLabels};
use crate::metrics::{Counts, OTHER, OriginGauges, Outcome};

/// A time bucket holds the sockets of this many origins.
const MAX_SOCKET_ROWS: usize = 25;

type Row = (Arc<SeriesKey>, Stats);

/// One node's traffic in a second, or in a minute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimeBucket {
    /// Unix time.
    pub start_ms: u64,
    pub seconds: u64,
    /// A bit for each second of the minute in which the node ran, or zero if that is not known.
    #[serde(skip)]
    pub ran: u64,
    pub node: u64,
    pub rows: Vec<(Arc<SeriesKey>, Stats)>,
    pub sockets: Vec<(Arc<str>, SocketStats)>,
}

/// Calls that ended, and gauges summed over the seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub calls: Counts,
    /// Those of the aborted calls whose caller left before they were written.
    #[serde(default)]
    pub aborted_unsent: u64,
    /// Those of the 4xx replies that were a vendor's 429.
    #[serde(default)]
    pub rate_limited: u64,
    /// Repeats that the journal answered with the first call's result, and so were not sent.
    #[serde(default)]
    pub replayed: u64,
    pub latencies: Latencies,
    pub in_flight: u64,
    pub waiting: u64,
}

/// An origin's sockets, summed over the seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SocketStats {
    pub busy: u64,
    pub idle: u64,
    /// The highest that it was, or zero if there was none.
    pub cap: u64,
}

/// How many rows a time bucket may tell apart. Calls past a bound are kept, under less exact labels.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// Rows that would merge with another if they gave up their resource.
    pub resources: usize,
    /// Further rows that name a caller, and as many that name none.
    pub callers: usize,
}

/// Adds time buckets up, one at a time.
#[derive(Default)]
pub struct Sum {
    seconds: u64,
    ran: u64,
    rows: HashMap<ByLabels, Stats>,
    sockets: BTreeMap<Arc<str>, SocketStats>,
}

impl Stats {
    pub fn add(&mut self, other: &Self) {
        for (own, theirs) in self.calls.0.iter_mut().zip(other.calls.0) {
            *own += theirs;
        }
        self.aborted_unsent += other.aborted_unsent;
        self.rate_limited += other.rate_limited;
        self.replayed += other.replayed;
        self.latencies.add(&other.latencies);
        self.in_flight += other.in_flight;
        self.waiting += other.waiting;
    }

    /// Calls that were written to the upstream.
    pub fn sent(&self) -> u64 {
        let unsent = self.calls.of(&[Outcome::Refused]) + self.failed_unsent() + self.replayed;
        self.calls.all().saturating_sub(unsent)
    }

    /// Calls that were not refused, and yet never written.
    pub fn failed_unsent(&self) -> u64 {
        self.calls.of(&[Outcome::NotSent]) + self.aborted_unsent
    }

    /// How much it matters, when not all can be kept.
    pub fn weight(&self) -> u64 {
        self.calls.all() + self.in_flight + self.waiting
    }
}

impl SocketStats {
    pub fn of(gauges: &OriginGauges) -> Self {
        Self { busy: gauges.sockets() - gauges.idle, idle: gauges.idle, cap: gauges.limit }
    }

    pub fn add(&mut self, other: &Self) {
        self.busy += other.busy;
        self.idle += other.idle;
        self.cap = self.cap.max(other.cap);
    }
}

impl Sum {
    pub fn add(&mut self, bucket: &TimeBucket) {
        self.seconds += bucket.seconds;
        self.ran |= bucket.running_seconds();
        for (series_key, stats) in &bucket.rows {
            self.add_row(series_key.clone(), stats);
        }
        for (origin, stats) in &bucket.sockets {
            self.sockets.entry(origin.clone()).or_default().add(stats);
        }
    }

    fn add_row(&mut self, series_key: Arc<SeriesKey>, stats: &Stats) {
        self.rows.entry(ByLabels(series_key)).or_default().add(stats);
    }

    pub fn into_bucket(self, node: u64, start_ms: u64) -> TimeBucket {
        TimeBucket {
            start_ms,
            seconds: self.seconds,
            ran: self.ran,
            node,
            rows: self.rows.into_iter().map(|(series_key, stats)| (series_key.0, stats)).collect(),
            sockets: self.sockets.into_iter().collect(),
        }
    }
}

impl TimeBucket {
    pub fn calls(&self) -> u64 {
        self.rows.iter().map(|(_, stats)| stats.calls.all()).sum()
    }

    /// A bit for each second of its minute in which the node ran. Where only their number is
    /// known, they are taken to follow its start.
    pub(super) fn running_seconds(&self) -> u64 {
        if self.ran != 0 {
            return self.ran;
        }
        let seconds = self.seconds.min(60);
        ((1 << seconds) - 1) << (self.start_ms / 1000 % 60).min(60 - seconds)
    }

    /// Gives up the quietest rows' resources, which keeps the totals of every upstream, origin and
    /// caller whole. Only if those are too many themselves does it give up callers, then origins.
    pub fn bound(&mut self, bounds: Bounds) {
        if self.rows.len() > bounds.resources.min(bounds.callers) {
            let mut kept = self.take_resources(bounds.resources);
            self.fold(|it| &*it.caller != OTHER, bounds.callers, SeriesKey::without_caller);
            kept.extend(self.take_resources(bounds.resources - kept.len()));
            self.fold(|it| &*it.caller == OTHER, bounds.callers, |_| SeriesKey::other());
            self.rows.append(&mut kept);
        }
        self.sockets.sort_by_key(|(_, stats)| Reverse((stats.busy, stats.idle)));
        self.sockets.truncate(MAX_SOCKET_ROWS);
        self.rows.shrink_to_fit();
        self.sockets.shrink_to_fit();
    }

    /// Takes out `most` of the rows that differ from another only by their resource, and merges the
    /// rest. That leaves one row for each caller of a destination, with its resource if it had only one.
    fn take_resources(&mut self, most: usize) -> Vec<Row> {
        let shared = self.take_mergeable();
        let mut kept = in_order_of_keeping(shared);
        self.rows.extend(kept.drain(most.min(kept.len())..));
        let merged = self.take_mergeable();
        self.merge(merged, SeriesKey::without_resource);
        kept
    }

    /// Takes out the rows that name a resource, and share their destination and caller with another row.
    fn take_mergeable(&mut self) -> Vec<Row> {
        fn key(it: &SeriesKey) -> (&str, &str, &str, bool) {
            (&it.origin, &it.upstream, &it.caller, it.is_proxied)
        }
        let mut rows_of = HashMap::<_, usize>::default();
        for (series_key, _) in &self.rows {
            *rows_of.entry(key(series_key)).or_default() += 1;
        }
        let is_mergeable = |(it, _): &Row| &*it.resource != OTHER && rows_of[&key(it)] > 1;
        let mut mergeable = Vec::from_iter(self.rows.iter().map(is_mergeable)).into_iter();
        self.rows.extract_if(.., |_| mergeable.next() == Some(true)).collect()
    }

    /// Gives up the quietest resources, until the paths of the others take at most `bytes`.
    pub(super) fn bound_text(&mut self, mut bytes: usize) {
        let mut kept = HashSet::default();
        let mut rows = in_order_of_keeping(std::mem::take(&mut self.rows));
        let surplus = rows.extract_if(.., |(it, _)| {
            if kept.contains(&it.resource) {
                return false;
            }
            let length = it.resource.len().saturating_sub(it.origin.len());
            let Some(left) = bytes.checked_sub(length) else { return true };
            bytes = left;
            kept.insert(it.resource.clone());
            false
        });
        let surplus = surplus.collect();
        self.rows = rows;
        self.merge(surplus, SeriesKey::without_resource);
    }

    /// Adds rows under other labels.
    fn merge(&mut self, rows: Vec<Row>, relabel: impl Fn(&SeriesKey) -> SeriesKey) {
        if rows.is_empty() {
            return;
        }
        let mut sum = Sum::default();
        for (series_key, stats) in self.rows.drain(..) {
            sum.add_row(series_key, &stats);
        }
        for (series_key, stats) in rows {
            sum.add_row(relabel(&series_key).into(), &stats);
        }
        self.rows = sum.into_bucket(self.node, self.start_ms).rows;
    }

    /// Keeps `most` of the rows that `is_of_kind` takes, and relabels the others.
    fn fold(
        &mut self,
        is_of_kind: impl Fn(&SeriesKey) -> bool,
        most: usize,
        relabel: impl Fn(&SeriesKey) -> SeriesKey,
    ) {
        let mut rows: Vec<_> = self.rows.extract_if(.., |(it, _)| is_of_kind(it)).collect();
        if rows.len() > most {
            rows = in_order_of_keeping(rows);
            self.merge(rows.split_off(most), relabel);
        }
        self.rows.append(&mut rows);
    }
}

/// Alternates between the busiest rows of all and the busiest of each upstream or origin in turn,
/// so that one with thousands of rows costs a quiet one none of its own.
fn in_order_of_keeping(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|(_, stats)| Reverse(stats.weight()));
    let mut seen = HashMap::<_, usize>::default();
    let mut in_turn = Vec::with_capacity(rows.len());
    for (by_weight, (series_key, _)) in rows.iter().enumerate() {
        let turn = seen.entry((&series_key.origin, &series_key.upstream)).or_default();
        in_turn.push((series_key.upstream.is_empty(), *turn, by_weight));
        *turn += 1;
    }
    in_turn.sort_unstable();
    let mut ranks = vec![0; rows.len()];
    for (by_turn, (_, _, by_weight)) in in_turn.into_iter().enumerate() {
        ranks[by_weight] = by_weight.min(by_turn);
    }
    let mut ranked: Vec<_> = ranks.into_iter().zip(rows).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, row)| row).collect()
}
