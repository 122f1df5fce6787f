//! The journal: a call is on disk before it is sent, and one idempotency key is sent once.
//!
//! A call goes through [`Journal::look_up`] if it has a key, [`Journal::begin`] just before its
//! write, and [`PendingEntry::finish`] before its caller hears the result.
//!
//! The invariant: a call is written only after the commit that makes its entry the holder of its
//! key. An entry gives up its key only when its call is known not to have been executed, or when it
//! is pruned. The database's unique index decides, so no lock in this process is needed for safety.

mod attempt;
mod error;
mod group_commit;
mod key_locks;
mod lookup;
mod notes;
mod reply;
mod upkeep;
mod view;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

pub use attempt::{Attempt, Ending, PendingEntry};
use aws_lc_rs::hmac;
pub use error::JournalError;
pub use group_commit::OpenCall;
pub use key_locks::KeyLock;
pub use lookup::{Found, Repeat};
pub use notes::{Notes, Resolution};
use parking_lot::Mutex;
pub use reply::{MAX_REPLY_BYTES, ReplyKey, StoredReply};
use tokio::{runtime::Handle, sync::OnceCell};
pub use view::{EntryView, record_of};

use self::{group_commit::GroupCommit, key_locks::KeyLocks};
use crate::store::{Entry, EntryKey, JournalFilter, JournalWrite, Store, StoreError};

/// How long a call waits for a look-up or for its entry's commit, before it is refused.
const DATABASE_WAIT: Duration = Duration::from_secs(5);

pub struct Journal {
    /// The admin port's store, for all that no call waits for.
    store: Store,
    /// They are opened by the first journaled call.
    connections: OnceCell<Connections>,
    runtime: Handle,
    /// Empty for a server that runs alone.
    node: String,
    fingerprint_key: hmac::Key,
    commits: GroupCommit,
    key_locks: KeyLocks,
    /// A gap begins only while no node runs, so the database is asked only while this is set.
    may_have_gap: AtomicBool,
    /// For each upstream that has had a journal, its unknown entries at the last count.
    unresolved: Mutex<Vec<(String, u64)>>,
}

/// Look-ups have their own, so that they never wait for a disk sync.
struct Connections {
    reader: Store,
    writer: Store,
}

impl Journal {
    /// `runtime` drives the connections that calls wait for.
    pub async fn open(store: Store, node: &str, runtime: Handle) -> Result<Self, StoreError> {
        if node.is_empty() {
            // No other process uses the database, so whatever is pending was cut off by a crash.
            for dead in store.nodes_with_pending_entries().await? {
                store.abandon_entries_of(&dead).await?;
            }
        }
        Ok(Self {
            connections: OnceCell::new(),
            runtime,
            node: node.into(),
            fingerprint_key: hmac::Key::new(hmac::HMAC_SHA256, &store.salt().await?),
            commits: GroupCommit::default(),
            key_locks: KeyLocks::default(),
            may_have_gap: store.journal_gap().await?.is_some().into(),
            unresolved: Mutex::default(),
            store,
        })
    }

    /// Whether other nodes may use the same database, and so need the same secret.
    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Counts a journaled call as under way, until the result is dropped.
    pub fn open_call(&self) -> OpenCall {
        self.commits.open_call()
    }

    /// Returns when no journaled call is under way, whether or not it still has a caller.
    pub async fn until_idle(&self) {
        self.commits.until_idle().await;
    }

    /// Commits what calls hand in. No call can be journaled unless it runs.
    pub async fn run_writer(self: Arc<Self>) {
        let journal = &*self;
        let commit = |writes: Vec<Arc<JournalWrite>>| async move {
            journal.connections().await?.writer.commit_journal(&writes).await
        };
        self.commits.run(commit).await;
    }

    pub async fn close(&self) {
        if let Some(Connections { reader, writer }) = self.connections.get() {
            reader.close().await;
            writer.close().await;
        }
    }

    /// A keyed hash that tells whether a repeat is the same request.
    pub fn fingerprint(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mut hash = hmac::Context::with_key(&self.fingerprint_key);
        for part in parts {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hash.sign().as_ref()[..16].to_vec()
    }

    /// Refuses every call while keys are missing after a restore.
    pub async fn check_whole(&self) -> Result<(), JournalError> {
        if !self.may_have_gap.load(Relaxed) {
            return Ok(());
        }
        if let Some(gap) = self.read(async |store| store.journal_gap().await).await? {
            return Err(JournalError::Gap(gap));
        }
        self.may_have_gap.store(false, Relaxed);
        Ok(())
    }

    /// The entry that holds a key or, if none does, the last that did.
    pub async fn entry_of(&self, key: EntryKey) -> Result<Option<Entry>, JournalError> {
        self.check_whole().await?;
        if let Some(holder) = self.read(async |store| store.key_holder(&key).await).await? {
            return Ok(Some(holder));
        }
        let filter = JournalFilter {
            upstream: Some(key.upstream),
            caller: Some(key.caller),
            key: Some(key.key),
            ..JournalFilter::default()
        };
        Ok(self.read(async |store| store.search_journal(&filter, 1).await).await?.pop())
    }

    async fn read<T>(
        &self,
        query: impl AsyncFnOnce(Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let read = async { query(self.connections().await?.reader.clone()).await };
        tokio::time::timeout(DATABASE_WAIT, read).await.map_err(|_| StoreError::Timeout)?
    }

    async fn connections(&self) -> Result<&Connections, StoreError> {
        let connect = || self.store.with_own_connections(self.runtime.clone());
        let open = async || {
            self.store.check_journal_encoding().await?;
            Ok(Connections { reader: connect().await?, writer: connect().await? })
        };
        self.connections.get_or_try_init(open).await
    }
}
