use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Filter, OriginReading, Slice, SocketTally, Telemetry, UNROUTED,
    frame::frame,
    slice::{Bounds, Sum},
};
use crate::config::{Config, Selector};

/// How many rows a second tells apart once it is past, and when it is told to other nodes.
const SECOND_BOUNDS: Bounds = Bounds { resources: 250, callers: 1000 };
const ORIGINS_WITH_SOCKETS: usize = 64;

/// The last second, in full.
#[derive(Default)]
pub struct Published {
    slice: Slice,
    /// The busiest first.
    pub origins: Vec<OriginReading>,
    events: Mutex<HashMap<Option<String>, Bytes>>,
}

impl Published {
    pub fn end_ms(&self) -> u64 {
        self.slice.start_ms + 1000
    }

    /// The `metrics` event, serialised once for all who share a filter.
    pub fn event(&self, selector: Option<&Selector>, config: &Config) -> Bytes {
        let serialise = || {
            format!(
                "event: metrics\ndata: {}\n\n",
                frame(&self.slice, &self.origins, Filter::default().matching(selector, config))
            )
            .into()
        };
        self.events
            .lock()
            .entry(selector.map(ToString::to_string))
            .or_insert_with(serialise)
            .clone()
    }
}

/// Each second of all nodes, as it ends. A slow subscriber misses frames; nobody waits.
#[derive(Default)]
pub struct Feed {
    latest: watch::Sender<Arc<Published>>,
    heard: Mutex<Heard>,
}

/// What other nodes have told since the last second was published.
#[derive(Default)]
struct Heard {
    calls: Sum,
    /// Each node's latest.
    origins: HashMap<u64, Vec<OriginReading>>,
}

impl Feed {
    pub fn subscribe(&self) -> watch::Receiver<Arc<Published>> {
        self.latest.subscribe()
    }

    pub fn latest(&self) -> Arc<Published> {
        self.latest.borrow().clone()
    }

    /// Shows this node's second, with what the others have told of theirs.
    pub fn publish(&self, mut slice: Slice, mut origins: Vec<OriginReading>) {
        let mut heard = std::mem::take(&mut *self.heard.lock());
        if !heard.origins.is_empty() {
            heard.calls.add(&slice);
            slice = heard.calls.into_slice(slice.node, slice.start_ms);
        }
        for reading in heard.origins.into_values().flatten() {
            match origins.iter_mut().find(|own| own.origin == reading.origin) {
                Some(own) => own.add(&reading),
                None => origins.push(reading),
            }
        }
        self.latest.send_replace(Arc::new(Published { slice, origins, events: Mutex::default() }));
    }
}

impl Telemetry {
    /// Closes this node's open second, and opens the one that starts at `next_ms`.
    pub fn close_second(&self, next_ms: u64, origins: &mut [OriginReading]) -> Slice {
        origins.sort_by_cached_key(|reading| {
            (Reverse(reading.waiting + reading.sockets()), reading.origin.clone())
        });
        let sockets = origins.iter().take(ORIGINS_WITH_SOCKETS).map(|reading| {
            let origin = self.meters.origin_label(&reading.origin, reading.configured);
            (origin, SocketTally::of(reading))
        });
        let (start_ms, rows) = self.take_rows(next_ms);
        let slice = Slice {
            start_ms,
            seconds: 1,
            ran: 0,
            node: self.node,
            rows,
            sockets: sockets.collect(),
        };
        self.note_calls_in(&slice);
        self.seconds.add(slice.bounded());
        self.seconds.trim(next_ms);
        self.minutes.add(&slice);
        slice
    }

    /// Takes in another node's second.
    pub fn add_peer(&self, slice: Slice, origins: Vec<OriginReading>) {
        self.note_calls_in(&slice);
        {
            let mut heard = self.feed.heard.lock();
            heard.calls.add(&slice);
            heard.origins.insert(slice.node, origins);
        }
        self.seconds.add(slice);
    }

    /// Sets [`Self::has_had_calls`] if the slice shows a call that had somewhere to go.
    pub fn note_calls_in(&self, slice: &Slice) {
        if slice.rows.iter().any(|(subject, _)| &*subject.resource != UNROUTED) {
            self.has_had_calls.store(true, Relaxed);
        }
    }
}

impl Slice {
    /// A copy of a second that is small enough to keep, or to send to other nodes.
    pub fn bounded(&self) -> Self {
        let mut copy = self.clone();
        copy.bound(SECOND_BOUNDS);
        copy
    }
}
