use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Filter, SocketStats, Telemetry, TimeBucket, UNROUTED,
    bucket::{Bounds, Sum},
    frame::frame,
};
use crate::{
    config::{Config, Selector},
    metrics::OriginGauges,
};

/// How many rows a second tells apart once it is past, and when it is sent to other nodes.
const SECOND_BOUNDS: Bounds = Bounds { resources: 250, callers: 1000 };
const ORIGINS_WITH_SOCKETS: usize = 64;

/// The last second, in full.
#[derive(Default)]
pub struct Published {
    bucket: TimeBucket,
    /// The busiest first.
    pub origins: Vec<OriginGauges>,
    events: Mutex<HashMap<Option<String>, Bytes>>,
}

impl Published {
    pub fn end_ms(&self) -> u64 {
        self.bucket.start_ms + 1000
    }

    /// The `metrics` event, serialised once for all who share a filter.
    pub fn event(&self, selector: Option<&Selector>, config: &Config) -> Bytes {
        let serialise = || {
            format!(
                "event: metrics\ndata: {}\n\n",
                frame(&self.bucket, &self.origins, Filter::default().matching(selector, config))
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
    from_peers: Mutex<FromPeers>,
}

/// What other nodes have published since the last second was published.
#[derive(Default)]
struct FromPeers {
    calls: Sum,
    /// Each node's latest.
    origins: HashMap<u64, Vec<OriginGauges>>,
}

impl Feed {
    pub fn subscribe(&self) -> watch::Receiver<Arc<Published>> {
        self.latest.subscribe()
    }

    pub fn latest(&self) -> Arc<Published> {
        self.latest.borrow().clone()
    }

    /// Shows this node's second, with what the others have published of theirs.
    pub fn publish(&self, mut bucket: TimeBucket, mut origins: Vec<OriginGauges>) {
        let mut from_peers = std::mem::take(&mut *self.from_peers.lock());
        if !from_peers.origins.is_empty() {
            from_peers.calls.add(&bucket);
            bucket = from_peers.calls.into_bucket(bucket.node, bucket.start_ms);
        }
        for gauges in from_peers.origins.into_values().flatten() {
            match origins.iter_mut().find(|own| own.origin == gauges.origin) {
                Some(own) => own.add(&gauges),
                None => origins.push(gauges),
            }
        }
        self.latest.send_replace(Arc::new(Published { bucket, origins, events: Mutex::default() }));
    }
}

impl Telemetry {
    /// Closes this node's open second, and opens the one that starts at `next_ms`.
    pub fn close_second(&self, next_ms: u64, origins: &mut [OriginGauges]) -> TimeBucket {
        origins.sort_by_cached_key(|gauges| {
            (Reverse(gauges.waiting + gauges.sockets()), gauges.origin.clone())
        });
        let sockets = origins.iter().take(ORIGINS_WITH_SOCKETS).map(|gauges| {
            let origin = self.metrics.calls.origin_label(&gauges.origin, gauges.configured);
            (origin, SocketStats::of(gauges))
        });
        let (start_ms, rows) = self.take_rows(next_ms);
        let bucket = TimeBucket {
            start_ms,
            seconds: 1,
            ran: 0,
            node: self.node,
            rows,
            sockets: sockets.collect(),
        };
        self.note_calls_in(&bucket);
        self.seconds.add(bucket.bounded());
        self.seconds.trim(next_ms);
        self.minutes.add(&bucket);
        bucket
    }

    /// Takes in another node's second.
    pub fn add_peer(&self, bucket: TimeBucket, origins: Vec<OriginGauges>) {
        self.note_calls_in(&bucket);
        {
            let mut from_peers = self.feed.from_peers.lock();
            from_peers.calls.add(&bucket);
            from_peers.origins.insert(bucket.node, origins);
        }
        self.seconds.add(bucket);
    }

    /// Sets [`Self::has_had_calls`] if the time bucket shows a call that had somewhere to go.
    pub fn note_calls_in(&self, bucket: &TimeBucket) {
        if bucket.rows.iter().any(|(series_key, _)| &*series_key.resource != UNROUTED) {
            self.has_had_calls.store(true, Relaxed);
        }
    }
}

impl TimeBucket {
    /// A copy of a second that is small enough to keep, or to send to other nodes.
    pub fn bounded(&self) -> Self {
        let mut copy = self.clone();
        copy.bound(SECOND_BOUNDS);
        copy
    }
}
