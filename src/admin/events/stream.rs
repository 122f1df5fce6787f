//! One subscriber's event stream. It has no queue, only a cursor into state that all streams share,
//! so a slow subscriber blocks nothing. A stream whose cursor has been evicted is closed.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, sleep_until},
};

use super::{
    channel::{Channel, position, reset},
    filter::EventFilter,
    limit::SubscriberPermit,
};
use crate::{
    admin::Web,
    auth::Credential,
    control::Snapshot,
    store::Revision,
    traffic::{Announced, Published},
};

/// The interval is well under the minute after which proxies close an idle connection.
const HEARTBEAT: Duration = Duration::from_secs(15);
const COMMENT: Bytes = Bytes::from_static(b": keep-alive\n\n");

#[derive(Clone, Copy, Default)]
pub struct Topics {
    pub metrics: bool,
    pub changes: bool,
    pub alerts: bool,
}

impl Topics {
    pub const ALL: Self = Self { metrics: true, changes: true, alerts: true };
}

pub struct Stream {
    web: Arc<Web>,
    credential: Credential,
    channel: Arc<Channel>,
    opening: Option<Bytes>,
    /// Every stream watches snapshots, whatever its topics, to notice when its token is deleted.
    snapshots: watch::Receiver<Snapshot>,
    /// The last revision sent, if the stream subscribes to changes.
    sent: Option<Revision>,
    metrics: Option<watch::Receiver<Arc<Published>>>,
    alerts: Option<broadcast::Receiver<Arc<Announced>>>,
    _permit: SubscriberPermit,
}

impl Stream {
    pub fn open(
        web: Arc<Web>,
        credential: Credential,
        topics: Topics,
        channel: Arc<Channel>,
        permit: SubscriberPermit,
        last_seen: Option<&str>,
    ) -> Self {
        let mut metrics = topics.metrics.then(|| web.telemetry.feed.subscribe());
        if let Some(metrics) = &mut metrics {
            metrics.mark_changed();
        }
        let alerts = topics.alerts.then(|| web.telemetry.alerts.subscribe());
        let snapshots = web.control.subscribe();
        let (sent, opening) =
            topics.changes.then(|| resume(&snapshots.borrow(), last_seen)).unzip();
        // A first frame is sent at once, so that a proxy forwards the headers.
        let opening = opening.or((!topics.metrics).then_some(COMMENT));
        Self {
            web,
            credential,
            channel,
            opening,
            snapshots,
            sent,
            metrics,
            alerts,
            _permit: permit,
        }
    }

    /// The next frame, or `None` at the end.
    pub async fn next(&mut self) -> Option<Bytes> {
        let heartbeat = Instant::now() + HEARTBEAT;
        let mut frame = self.opening.take();
        loop {
            // The stream ends with the token or the login that opened it.
            self.web.auth.bearer(self.credential)?;
            if frame.is_some() {
                return frame;
            }
            let snapshot = self.snapshots.borrow_and_update().clone();
            if let Some(sent) = self.sent.as_mut().filter(|sent| **sent != snapshot.revision) {
                let revised = snapshot.history.after(sent)?;
                sent.clone_from(&revised.revision);
                return Some(self.channel.change(revised, &snapshot.config));
            }
            drop(snapshot);
            frame = self.wait(heartbeat).await?;
        }
    }

    /// Waits for the next wake-up, which may or may not produce a frame. `None` ends the stream.
    async fn wait(&mut self, heartbeat: Instant) -> Option<Option<Bytes>> {
        let selector = self.channel.selector.as_ref();
        let metrics = async {
            let Some(metrics) = &mut self.metrics else { return pending().await };
            metrics.changed().await.ok()?;
            Some(metrics.borrow_and_update().clone())
        };
        let alerts = async {
            let Some(alerts) = &mut self.alerts else { return pending().await };
            alerts.recv().await.ok()
        };
        Some(tokio::select! {
                    () = self.web.stopping() => return None,
                    changed = self.snapshots.changed() => changed.ok().map(|()| None)?,
                    published = metrics => Some(published?.event(selector, &self.web.control.snapshot().config)),
                    announced = alerts => {
        let announced = announced?;
        let config = &self.web.control.snapshot().config;
                        let is_wanted = |selector| EventFilter { selector, config }.has_alert(&announced.alert.about);
                        selector.is_none_or(is_wanted).then(|| announced.event.clone())
                    }
                    () = sleep_until(heartbeat) => Some(COMMENT),
                })
    }
}

/// Returns the revision after which a stream starts, and the frame that announces it.
fn resume(snapshot: &Snapshot, last_seen: Option<&str>) -> (Revision, Bytes) {
    let present = &snapshot.revision;
    let can_resume = |seen: &Revision| seen == present || snapshot.history.after(seen).is_some();
    match last_seen.map(|id| id.parse().ok().filter(can_resume)) {
        None => (present.clone(), position(present)),
        Some(Some(seen)) => (seen.clone(), position(&seen)),
        Some(None) => (present.clone(), reset(present)),
    }
}
