//! Adds this node's seconds up into minutes, and holds those until the database has them.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{TimeBucket, bucket::Sum};

pub const MINUTE_MS: u64 = 60_000;
/// While the database is away, this many minutes wait for it.
const MAX_UNSAVED: usize = 360;

/// A minute's node and `start_ms`, which no other minute that has calls shares.
pub type Key = (u64, u64);

pub struct Minutes {
    started_ms: u64,
    state: Mutex<State>,
    has_unsaved: Notify,
}

#[derive(Default)]
struct State {
    /// The minute that is not over.
    open: Option<(Key, Sum)>,
    unsaved: VecDeque<Minute>,
}

/// A minute that is over, as it is stored.
#[derive(Clone, PartialEq)]
pub struct Minute {
    pub start_ms: u64,
    pub bytes: Bytes,
}

impl Minutes {
    pub(super) fn new(started_ms: u64) -> Self {
        Self { started_ms, state: Mutex::default(), has_unsaved: Notify::new() }
    }

    /// The key of the minute that a second belongs to.
    pub(super) fn key_of(&self, second: &TimeBucket) -> Key {
        let minute_ms = minute_of(second.start_ms);
        // Every run of a lone server is node 0, so its start tells two runs in one minute apart.
        let is_first_alone = second.node == 0 && minute_ms == minute_of(self.started_ms);
        (second.node, if is_first_alone { self.started_ms } else { minute_ms })
    }

    pub(super) fn add(&self, second: &TimeBucket) {
        let key = self.key_of(second);
        if self.state.lock().open.as_ref().is_some_and(|(open, _)| *open != key) {
            self.close();
        }
        self.state.lock().open.get_or_insert_with(|| (key, Sum::default())).1.add(second);
    }

    /// Ends the open minute.
    pub fn close(&self) {
        let Some(((node, start_ms), sum)) = self.state.lock().open.take() else { return };
        let bytes = sum.into_bucket(node, start_ms).into_stored().into();
        let unsaved = &mut self.state.lock().unsaved;
        if unsaved.len() == MAX_UNSAVED {
            tracing::warn!("dropped the oldest minute of traffic that waited for the database");
            unsaved.pop_front();
        }
        unsaved.push_back(Minute { start_ms, bytes });
        self.has_unsaved.notify_one();
    }

    pub async fn until_unsaved(&self) {
        self.has_unsaved.notified().await;
    }

    pub fn oldest_unsaved(&self) -> Option<Minute> {
        self.state.lock().unsaved.front().cloned()
    }

    pub fn mark_saved(&self, minute: &Minute) {
        self.state.lock().unsaved.retain(|unsaved| unsaved != minute);
    }

    pub(super) fn unsaved(&self) -> Vec<Minute> {
        self.state.lock().unsaved.iter().cloned().collect()
    }
}

pub fn minute_of(unix_ms: u64) -> u64 {
    unix_ms / MINUTE_MS * MINUTE_MS
}
