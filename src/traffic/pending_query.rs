//! Fills a query from the seconds in memory and the minutes in the database, and counts no call
//! twice: each minute of each node comes from one of the two.
//!
//! Call [`Telemetry::begin_query`], then [`PendingQuery::add_stored`] for each row in [`PendingQuery::stored_span`],
//! then [`PendingQuery::finish`].

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use super::{
    RangeQuery, Telemetry, TimeBucket,
    minutes::{Key, MINUTE_MS, Minute, minute_of},
};

pub struct PendingQuery {
    query: RangeQuery,
    /// What the query was asked for, before any minute widened it.
    asked_ms: Range<u64>,
    /// The end of the last second that is over.
    latest_ms: u64,
    seconds: HashMap<Key, Vec<Arc<TimeBucket>>>,
    unsaved: Vec<Minute>,
    /// When a lone server started, if memory still has every second since.
    restarted_ms: Option<u64>,
    /// The rows that the database must be asked for, unless memory holds all of the query.
    pub stored_span: Option<Range<u64>>,
}

impl Telemetry {
    /// Fills a query from the seconds in memory alone.
    pub fn query_seconds(&self, mut query: RangeQuery) -> RangeQuery {
        let (seconds, _) = self.seconds.within(&(query.start_ms..query.end_ms));
        for second in seconds {
            query.add(&second);
        }
        query
    }

    pub fn begin_query(&self, query: RangeQuery) -> PendingQuery {
        let asked_ms = query.start_ms..query.end_ms;
        let minutes_ms = minute_of(asked_ms.start)..asked_ms.end.next_multiple_of(MINUTE_MS);
        // Memory is read before the database, or a minute stored in between would be in neither.
        let (buckets, kept_since_ms) = self.seconds.within(&minutes_ms);
        let mut seconds = HashMap::<_, Vec<_>>::default();
        for second in buckets {
            seconds.entry(self.minutes.key_of(&second)).or_default().push(second);
        }
        // One of several nodes cannot know that it has received every second of the others.
        let is_alone = self.node == 0;
        let is_in_memory = is_alone && asked_ms.start > kept_since_ms.max(self.started_ms);
        let mut unsaved = if is_in_memory { Vec::new() } else { self.minutes.unsaved() };
        unsaved.retain(|minute| minutes_ms.contains(&minute.start_ms));
        PendingQuery {
            query,
            asked_ms,
            latest_ms: self.feed.latest().end_ms(),
            seconds,
            unsaved,
            restarted_ms: (is_alone && kept_since_ms == 0).then_some(self.started_ms),
            stored_span: (!is_in_memory).then_some(minutes_ms),
        }
    }
}

impl PendingQuery {
    pub fn add_stored(&mut self, bytes: &[u8]) {
        self.unsaved.retain(|minute| minute.bytes != bytes);
        let Some(minute) = TimeBucket::from_stored(bytes) else { return };
        let key = (minute.node, minute.start_ms);
        let span_ms = self.span_of(&minute);
        if span_ms.end <= self.asked_ms.start || span_ms.start >= self.asked_ms.end {
            return;
        }
        let wants_seconds = self.query.step_ms < MINUTE_MS || span_ms.end > self.asked_ms.end;
        let is_whole = |seconds: &Vec<Arc<TimeBucket>>| {
            seconds.iter().map(|second| second.calls()).sum::<u64>() >= minute.calls()
        };
        if wants_seconds && self.seconds.get(&key).is_some_and(is_whole) {
            return;
        }
        self.seconds.remove(&key);
        let end_ms = span_ms.end.min(self.latest_ms.max(self.asked_ms.end));
        self.query.add_undivided(&minute, span_ms.start..end_ms);
    }

    /// The time in which a stored minute's calls may have ended.
    fn span_of(&self, minute: &TimeBucket) -> Range<u64> {
        let start_ms = minute_of(minute.start_ms);
        let cut_by_restart = self
            .restarted_ms
            .filter(|restarted_ms| minute.node == 0 && minute.start_ms < *restarted_ms);
        let end_ms = cut_by_restart.map_or(u64::MAX, |at| (at + 1).next_multiple_of(1000));
        start_ms..end_ms.min(start_ms.saturating_add(MINUTE_MS))
    }

    pub fn finish(mut self) -> RangeQuery {
        for minute in std::mem::take(&mut self.unsaved) {
            self.add_stored(&minute.bytes);
        }
        for second in self.seconds.values().flatten() {
            self.query.add(second);
        }
        self.query
    }
}
