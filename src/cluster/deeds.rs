//! What operators have cleared from one node's memory, which every other must clear too.
//!
//! Each node repeats all that it knows every second, so one that was cut off catches up.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::unix_ms;

const MOST_KEPT: usize = 100;
/// As long as the longest pause.
const KEEP_MS: u64 = 3_600_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cleared {
    /// By its ID.
    Budget(String),
    /// By its name.
    Follower(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deed {
    pub cleared: Cleared,
    pub at_ms: u64,
}

/// The latest, oldest first.
#[derive(Default)]
pub struct Deeds(Mutex<VecDeque<Deed>>);

impl Deeds {
    /// False if it is known already, or too old to keep.
    pub fn add(&self, deed: &Deed) -> bool {
        let mut deeds = self.0.lock();
        let place = deeds.partition_point(|known| known.at_ms <= deed.at_ms);
        let is_full = deeds.len() >= MOST_KEPT;
        let is_old = unix_ms() >= deed.at_ms.saturating_add(KEEP_MS) || (is_full && place == 0);
        if is_old || deeds.contains(deed) {
            return false;
        }
        deeds.insert(place, deed.clone());
        deeds.drain(..usize::from(is_full));
        true
    }

    pub fn all(&self) -> Vec<Deed> {
        let mut deeds = self.0.lock();
        deeds.retain(|deed| unix_ms() < deed.at_ms.saturating_add(KEEP_MS));
        deeds.iter().cloned().collect()
    }

    pub fn has_cleared_since(&self, cleared: &Cleared, at_ms: u64) -> bool {
        self.0.lock().iter().any(|deed| deed.at_ms >= at_ms && deed.cleared == *cleared)
    }
}
