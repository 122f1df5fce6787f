//! Decides what a call with an idempotency key gets.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Journal, JournalError, KeyLock, ReplyKey, StoredReply, key_locks::Holder};
use crate::store::{Entry, EntryKey, EntryState};

/// An entry that another node is sending is read again at doubling gaps, between these two.
const FIRST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(250);
/// After this many, an unknown entry waits for an operator.
const MAX_RESENDS: usize = 1000;

/// A call that may repeat an earlier one.
pub struct Repeat<'a> {
    pub key: &'a EntryKey,
    pub fingerprint: &'a [u8],
    pub resends_unknown: bool,
    /// How long it waits for an earlier call that is under way.
    pub max_wait: Duration,
    pub reply_key: Option<&'a ReplyKey>,
}

pub enum Found {
    /// No entry holds the key, so the call is sent.
    Free(KeyLock),
    /// The entry is unknown, and the call is sent again under its stamp.
    Resend(KeyLock, Entry),
    /// The entry decides the reply, and the call is not sent.
    Earlier(Entry, Result<StoredReply, JournalError>),
}

impl Journal {
    pub async fn look_up(&self, call: &Repeat<'_>) -> Result<Found, JournalError> {
        let deadline = Instant::now() + call.max_wait;
        loop {
            // The lock comes first, so that no call here can finish between the read and the lock.
            let lock = self.key_locks.try_lock(call.key);
            let entry = self.read(async |store| store.key_holder(call.key).await).await?;
            let is_resent = |entry: &Entry| {
                let is_unknown = entry.state == EntryState::Unknown;
                call.resends_unknown && is_unknown && entry.resends.len() < MAX_RESENDS
            };
            match (entry, lock) {
                (Some(entry), _) if entry.fingerprint != call.fingerprint => {
                    return Ok(Found::Earlier(entry, Err(JournalError::Mismatch)));
                }
                (Some(entry), lock) if !is_resent(&entry) => {
                    let holder = lock.err();
                    if let Some(found) = self.follow(entry, holder, call, deadline).await? {
                        return Ok(found);
                    }
                }
                (Some(entry), Ok(lock)) => return Ok(Found::Resend(lock, entry)),
                (None, Ok(lock)) => return Ok(Found::Free(lock)),
                (_, Err(holder)) => timeout_at(deadline, holder.until_progress())
                    .await
                    .map_err(|_| JournalError::StillPending)?,
            }
        }
    }

    /// Waits for the entry's call to end. `None` if it turns out not to have been executed.
    async fn follow(
        &self,
        mut entry: Entry,
        mut holder: Option<Holder>,
        call: &Repeat<'_>,
        deadline: Instant,
    ) -> Result<Option<Found>, JournalError> {
        let was_under_way = entry.state == EntryState::Pending;
        let mut poll = FIRST_POLL;
        while entry.state == EntryState::Pending && Instant::now() < deadline {
            match holder.filter(|_| entry.node == self.node) {
                Some(holder) => drop(timeout(4 * LONGEST_POLL, holder.until_progress()).await),
                None => sleep(poll).await,
            }
            poll = LONGEST_POLL.min(poll * 2);
            holder = self.key_locks.try_lock(call.key).err();
            match self.read(async |store| store.journal_entry(&entry.request_id).await).await? {
                Some(latest) => entry = latest,
                None => return Ok(None),
            }
        }
        let reply = match entry.state {
            EntryState::NotSent => return Ok(None),
            EntryState::Resolved if !entry.holds_key => return Ok(None),
            EntryState::Resolved => Err(JournalError::Executed),
            EntryState::Pending => Err(JournalError::StillPending),
            EntryState::Answered => {
                let lost = JournalError::NoStoredReply(entry.status.unwrap_or_default());
                self.reply_of(&entry, call).await?.ok_or(lost)
            }
            // Those who waited for a 5xx get it as the first caller did.
            EntryState::Unknown if was_under_way => {
                self.reply_of(&entry, call).await?.ok_or(JournalError::Unknown)
            }
            EntryState::Unknown => Err(JournalError::Unknown),
        };
        Ok(Some(Found::Earlier(entry, reply)))
    }

    async fn reply_of(
        &self,
        entry: &Entry,
        call: &Repeat<'_>,
    ) -> Result<Option<StoredReply>, JournalError> {
        let sealed = self.read(async |store| store.stored_reply(&entry.request_id).await).await?;
        Ok(call.reply_key.and_then(|key| key.open(sealed, &entry.request_id)))
    }
}
