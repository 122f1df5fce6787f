//! The coordinator: a store of pages, each with one record for each node.
//!
//! It knows nothing of limits. Nodes do the arithmetic, and a write that takes capacity succeeds
//! only if no other such write has come since the page was read.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::limiter::{Duration, LeaseRecord};

/// After this long with no call, a new epoch begins. Every page is kept for longer, so a clock
/// that jumps cannot make a page vanish from an epoch that goes on.
pub const EPOCH_KEPT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Member(Member),
    /// Every node has published its shares in this epoch, or has stopped. If one stopped without
    /// publishing them, this says how long before the write.
    Settled {
        lost_ago: Option<Duration>,
    },
    Share(Share),
    Budget(LeaseRecord),
    /// In a node's inbox, under the name of a limit that it should look at again.
    Recall,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Member {
    /// It rises with each heartbeat.
    pub beat: u64,
    /// Whether the node has published all its shares in this epoch.
    pub is_complete: bool,
    /// The time of the last reply that it had from Redis, on Redis's clock. A heartbeat can arrive
    /// late, so only this shows when its node was still using Redis.
    pub last_reply_ms: Option<u64>,
}

/// The fields are those of the node's last `ShareRequest`, after its grant.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    /// The node's latest session at the witness.
    pub session: u64,
    pub granted: u64,
    pub holding: u64,
    pub demand: u64,
    pub desired: u64,
    pub least: u64,
    /// On the coordinator's clock: since when it has had a usable share, or has waited for one.
    pub since_ms: u64,
    pub last_sent_ago: Option<Duration>,
}

/// One atomic step: the writes in order, then the reads.
#[derive(Clone, Debug)]
pub struct Call {
    /// An even mode means Redis, and an odd one PostgreSQL. A higher mode begins a new epoch.
    pub mode: u64,
    /// The writes apply only in this epoch.
    pub epoch: Option<u64>,
    /// Whether to begin a new epoch in any case.
    pub resets: bool,
    /// The number that a new epoch gets. No other call proposes it.
    pub proposed_epoch: u64,
    pub writes: Vec<Write>,
    pub reads: Vec<Arc<str>>,
    /// The page to read and empty.
    pub inbox: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub page: Arc<str>,
    /// With this, it applies only if the page has that version, and it gives the page a new one.
    pub if_version: Option<u64>,
    /// `None` deletes the record.
    pub records: Vec<(Arc<str>, Option<Record>)>,
    pub keep: Duration,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub mode: u64,
    pub epoch: u64,
    pub now_ms: u64,
    /// Beside the writes.
    pub written: Vec<bool>,
    /// Beside the reads.
    pub pages: Vec<Page>,
    pub inbox: Vec<Arc<str>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// No version is used twice in an epoch, except 0 for a page that has had none.
    pub version: u64,
    /// Each with when it was written, on the coordinator's clock.
    pub records: BTreeMap<Arc<str>, (u64, Record)>,
    pub ends_ms: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct State {
    pub mode: u64,
    pub epoch: u64,
    last_version: u64,
    pub ends_ms: u64,
}

/// The coordinator's logic. PostgreSQL loads the pages that a call names into it, the simulation
/// keeps all pages in it, and `coordinator/pages.lua` does the same inside Redis.
#[derive(Default)]
pub struct Pages {
    pub state: Option<State>,
    pub pages: BTreeMap<Arc<str>, Page>,
}

impl Pages {
    pub fn apply(&mut self, call: &Call, now_ms: u64) -> Reply {
        let known = self.state.filter(|state| now_ms < state.ends_ms);
        let mut state = match known {
            Some(state) if !call.resets && call.mode <= state.mode => state,
            _ => {
                self.pages.clear();
                let mode = call.mode.max(known.map_or(0, |state| state.mode));
                State { mode, epoch: call.proposed_epoch, last_version: 0, ends_ms: 0 }
            }
        };
        state.ends_ms = now_ms + EPOCH_KEPT.as_millis();
        let is_current = call.epoch == Some(state.epoch);
        let write = |write| is_current && self.write(write, &mut state, now_ms);
        let written = call.writes.iter().map(write).collect();
        self.state = Some(state);
        let read = |name| self.pages.get(name).filter(|page| now_ms < page.ends_ms).cloned();
        let pages = call.reads.iter().map(|name| read(name).unwrap_or_default()).collect();
        let inbox =
            self.pages.remove(&call.inbox).unwrap_or_default().records.into_keys().collect();
        Reply { mode: state.mode, epoch: state.epoch, now_ms, written, pages, inbox }
    }

    fn write(&mut self, write: &Write, state: &mut State, now_ms: u64) -> bool {
        let live = self.pages.remove(&write.page).filter(|page| now_ms < page.ends_ms);
        let mut page = live.unwrap_or_default();
        let applies = write.if_version.is_none_or(|version| version == page.version);
        if applies {
            if write.if_version.is_some() {
                state.last_version += 1;
                page.version = state.last_version;
            }
            for (field, record) in &write.records {
                match record {
                    Some(record) => page.records.insert(field.clone(), (now_ms, record.clone())),
                    None => page.records.remove(field),
                };
            }
            page.ends_ms = now_ms + write.keep.as_millis();
        }
        if !page.records.is_empty() {
            self.pages.insert(write.page.clone(), page);
        }
        applies
    }
}
