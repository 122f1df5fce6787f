//! Lets one call with a key go ahead in this process, so that its repeats spend no quota or stamp.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::store::EntryKey;

type Table = Arc<Mutex<HashMap<EntryKey, watch::Receiver<()>>>>;

#[derive(Default)]
pub struct KeyLocks(Table);

/// Holds a key until it is dropped.
pub struct KeyLock {
    table: Table,
    key: EntryKey,
    progress: watch::Sender<()>,
}

/// Another call's [`KeyLock`].
pub struct Holder(watch::Receiver<()>);

impl KeyLocks {
    pub fn try_lock(&self, key: &EntryKey) -> Result<KeyLock, Holder> {
        match self.0.lock().entry(key.clone()) {
            Entry::Occupied(held) => {
                let mut progress = held.get().clone();
                progress.mark_unchanged();
                Err(Holder(progress))
            }
            Entry::Vacant(free) => {
                let (progress, receiver) = watch::channel(());
                free.insert(receiver);
                Ok(KeyLock { table: self.0.clone(), key: key.clone(), progress })
            }
        }
    }
}

impl KeyLock {
    pub(super) fn announce_commit(&self) {
        self.progress.send_replace(());
    }
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        self.table.lock().remove(&self.key);
    }
}

impl Holder {
    /// Returns when the holder has committed its entry, or has let go of the key.
    pub async fn until_progress(mut self) {
        let _ = self.0.changed().await;
    }
}
