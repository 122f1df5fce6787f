use std::{
    collections::{BTreeMap, VecDeque},
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tokio::sync::watch;

use super::SeriesKey;
use crate::{config::Name, metrics::Outcome};

const CHUNK: usize = 500;
pub const MAX_RECENT: usize = 50_000;
pub const MAX_UNKNOWN: usize = 10_000;
/// How long a reply waits for its call to be stored.
pub const MAX_SAVE_WAIT: Duration = Duration::from_secs(2);

/// A call's arrival and its serial number. No two calls share one, and every node agrees on it.
pub type Position = (u64, u64);

/// A call that has ended. Those to reconcile are stored as JSON of this shape, so a new field
/// needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecentCall {
    /// Its arrival, in Unix microseconds.
    pub at_us: u64,
    /// Tells calls that arrived in one microsecond apart. Release 0.1.0 gave none.
    #[serde(default)]
    pub serial: u64,
    /// Its end, moved into the second that counted it. Release 0.1.0 gave none.
    #[serde(default)]
    pub(super) counted_ms: u64,
    #[serde(rename = "subject")]
    pub series_key: Arc<SeriesKey>,
    /// The series key that counted it, where that is less exact than its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) counted_as: Option<Arc<SeriesKey>>,
    pub is_known_caller: bool,
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// The rule that refused it or, as a shadow, would have.
    pub rule: Option<Name>,
    /// Whether it was a vendor's budget that refused it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_over_vendor_budget: bool,
    pub waited_us: u64,
    pub took_us: Option<u64>,
    /// Its stamp.
    pub id: Option<Box<str>>,
    /// Whether it was this process that made it.
    #[serde(skip)]
    pub is_own: bool,
}

impl RecentCall {
    pub fn position(&self) -> Position {
        (self.at_us, self.serial)
    }

    /// It lies in the second in which the charts count the call.
    pub fn ended_ms(&self) -> u64 {
        match self.counted_ms {
            0 => (self.at_us + self.waited_us + self.took_us.unwrap_or(0)) / 1000,
            counted_ms => counted_ms,
        }
    }

    /// The series key under which tables count it.
    pub fn counted_series_key(&self) -> &Arc<SeriesKey> {
        self.counted_as.as_ref().unwrap_or(&self.series_key)
    }

    /// Whether it was written to the upstream.
    pub fn was_sent(&self) -> bool {
        match self.outcome {
            Outcome::Refused | Outcome::NotSent => false,
            Outcome::Aborted => self.took_us.is_some(),
            _ => true,
        }
    }

    /// Whether someone may have to ask the vendor what became of it: it was written, and its
    /// caller got no answer or, if it had a stamp, left before one.
    pub fn needs_reconciling(&self) -> bool {
        self.outcome == Outcome::Unknown
            || (self.outcome == Outcome::Aborted && self.id.is_some() && self.status.is_none())
    }

    /// A serial number that every node derives alike from what the call holds.
    fn derived_serial(&self) -> u64 {
        let mut hasher = SipHasher13::new();
        (self.series_key.labels(), &self.id, self.waited_us, self.took_us).hash(&mut hasher);
        hasher.finish()
    }
}

/// The last calls. Those to reconcile are kept apart, so that a flood of others cannot push them out.
#[derive(Default)]
pub struct Recent {
    ordinary: Mutex<Ring>,
    unknown: Mutex<Unknown>,
    unsaved: watch::Sender<Unsaved>,
}

/// This node's calls to reconcile that the database does not have yet, oldest first.
#[derive(Default)]
struct Unsaved {
    calls: VecDeque<RecentCall>,
    /// How many came before them.
    done: u64,
    /// Whether the last attempt to store them failed.
    is_failing: bool,
}

/// Calls for one attempt to store. They stay unsaved until [`Recent::mark_saved`].
pub struct Batch {
    pub calls: Vec<RecentCall>,
    end: u64,
}

impl Unsaved {
    fn end(&self) -> u64 {
        self.done + self.calls.len() as u64
    }

    fn drop_before(&mut self, end: u64) {
        while self.done < end && self.calls.pop_front().is_some() {
            self.done += 1;
        }
    }
}

/// In shared chunks, so that a search holds the lock only to count references.
#[derive(Default)]
struct Ring {
    full: VecDeque<Arc<Vec<RecentCall>>>,
    filling: Vec<RecentCall>,
    unpublished: usize,
    serials: Serials,
}

/// The calls to reconcile. One may come both from its node and from the database, and is kept once.
#[derive(Default)]
struct Unknown {
    calls: BTreeMap<Position, Arc<RecentCall>>,
    unpublished: VecDeque<Position>,
    serials: Serials,
}

/// They start at random, so that no other node or run gives the same ones.
struct Serials(u64);

/// The calls at one instant.
pub struct RecentCalls {
    ordinary: Vec<Arc<Vec<RecentCall>>>,
    unknown: Vec<Arc<RecentCall>>,
}

impl Default for Serials {
    fn default() -> Self {
        Self(rand::random::<u64>() >> 12)
    }
}

impl Serials {
    fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

impl Ring {
    fn push(&mut self, call: RecentCall) {
        self.unpublished += 1;
        self.filling.push(call);
        if self.filling.len() == CHUNK {
            let oldest = self.is_full().then(|| self.full.pop_front()).flatten();
            let mut empty =
                oldest.and_then(Arc::into_inner).unwrap_or_else(|| Vec::with_capacity(CHUNK));
            empty.clear();
            self.full.push_back(std::mem::replace(&mut self.filling, empty).into());
        }
    }

    fn is_full(&self) -> bool {
        self.full.len() * CHUNK >= MAX_RECENT
    }

    fn take_unpublished(&mut self, most: usize) -> Vec<RecentCall> {
        let newest_first =
            self.full.iter().flat_map(|chunk| chunk.iter()).chain(&self.filling).rev();
        newest_first
            .take(std::mem::take(&mut self.unpublished))
            .filter(|call| call.is_own)
            .take(most)
            .cloned()
            .collect()
    }

    fn chunks(&self) -> Vec<Arc<Vec<RecentCall>>> {
        self.full.iter().cloned().chain([self.filling.clone().into()]).collect()
    }
}

impl Unknown {
    fn insert(&mut self, call: RecentCall) {
        self.calls.entry(call.position()).or_insert_with(|| call.into());
        if self.calls.len() > MAX_UNKNOWN {
            self.calls.pop_first();
        }
    }

    fn take_unpublished(&mut self, most: usize) -> Vec<RecentCall> {
        let newest_first = std::mem::take(&mut self.unpublished).into_iter().rev();
        let calls = newest_first.filter_map(|position| self.calls.get(&position));
        calls.take(most).map(|call| RecentCall::clone(call)).collect()
    }
}

impl Recent {
    /// Takes in a call of this node, and gives it its serial number.
    pub(super) fn push(&self, mut call: RecentCall) {
        if !call.needs_reconciling() {
            let mut ring = self.ordinary.lock();
            call.serial = ring.serials.next();
            return ring.push(call);
        }
        {
            let mut unknown = self.unknown.lock();
            call.serial = unknown.serials.next();
            if unknown.unpublished.len() == MAX_UNKNOWN {
                unknown.unpublished.pop_front();
            }
            unknown.unpublished.push_back(call.position());
            unknown.insert(call.clone());
        }
        self.unsaved.send_modify(|unsaved| {
            unsaved.calls.push_back(call);
            unsaved.drop_before(unsaved.end().saturating_sub(MAX_UNKNOWN as u64));
        });
    }

    /// Takes in a call that was stored, or that another node made.
    pub fn insert_recorded(&self, mut call: RecentCall) {
        if call.serial == 0 {
            call.serial = call.derived_serial();
        }
        if call.needs_reconciling() {
            self.unknown.lock().insert(call);
        } else {
            self.ordinary.lock().push(call);
        }
    }

    /// This node's own calls since the last time: the last `most`, and as many to reconcile.
    pub fn take_unpublished(&self, most: usize) -> Vec<RecentCall> {
        let mut calls = self.unknown.lock().take_unpublished(most);
        calls.extend(self.ordinary.lock().take_unpublished(most));
        calls
    }

    /// The own series keys of this node's calls that a second counted under a folded path, as far as
    /// they are among the last `most` calls.
    pub(super) fn folded_in(&self, second_ms: u64, most: usize) -> Vec<Arc<SeriesKey>> {
        let ring = self.ordinary.lock();
        let calls = ring.full.iter().flat_map(|chunk| chunk.iter()).chain(&ring.filling);
        let folded = calls.rev().take(most).filter(|call| {
            call.is_own
                && (second_ms..second_ms + 1000).contains(&call.counted_ms)
                && call.counted_as.as_ref().is_some_and(|series_key| series_key.is_folded)
        });
        folded.map(|call| call.series_key.clone()).collect()
    }

    pub async fn until_unsaved(&self) {
        let _ = self.unsaved.subscribe().wait_for(|unsaved| !unsaved.calls.is_empty()).await;
    }

    pub fn unsaved(&self) -> Batch {
        let unsaved = self.unsaved.borrow();
        Batch { calls: unsaved.calls.iter().cloned().collect(), end: unsaved.end() }
    }

    pub fn mark_saved(&self, batch: &Batch) {
        self.unsaved.send_modify(|unsaved| {
            unsaved.drop_before(batch.end);
            unsaved.is_failing = false;
        });
    }

    pub fn mark_save_failed(&self) {
        self.unsaved.send_modify(|unsaved| unsaved.is_failing = true);
    }

    /// Returns when the calls to reconcile that have ended so far would survive a crash, or else
    /// when the database has failed to store them or has taken too long.
    pub async fn until_saved(&self) {
        let mut unsaved = self.unsaved.subscribe();
        let end = unsaved.borrow().end();
        let saved = unsaved.wait_for(|unsaved| unsaved.done >= end || unsaved.is_failing);
        let _ = tokio::time::timeout(MAX_SAVE_WAIT, saved).await;
    }

    pub fn calls(&self) -> RecentCalls {
        let unknown = self.unknown.lock().calls.values().cloned().collect();
        RecentCalls { unknown, ordinary: self.ordinary.lock().chunks() }
    }

    /// The Unix microsecond since which no call has been forgotten.
    pub fn complete_since_us(&self, started_ms: u64) -> u64 {
        let ring = self.ordinary.lock();
        let oldest = ring.full.front().filter(|_| ring.is_full()).and_then(|chunk| chunk.first());
        1000 * oldest.map_or(started_ms, RecentCall::ended_ms)
    }
}

impl RecentCalls {
    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &RecentCall> {
        let ordinary = self.ordinary.iter().flat_map(|chunk| chunk.iter());
        ordinary.chain(self.unknown.iter().map(|call| &**call))
    }

    /// The last `most` to arrive of those that are `wanted`, newest first.
    pub fn newest(
        &self,
        most: usize,
        mut wanted: impl FnMut(&RecentCall) -> bool,
    ) -> Vec<&RecentCall> {
        let mut found: Vec<_> = self.iter().filter(|call| wanted(call)).collect();
        found.sort_by_key(|call| std::cmp::Reverse(call.position()));
        found.truncate(most);
        found
    }
}
