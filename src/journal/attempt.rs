//! One attempt's entry, from its commit to its result.

use std::time::Duration;

use tokio::time::timeout;

use super::{
    DATABASE_WAIT, Journal, JournalError, KeyLock, Notes, ReplyKey, StoredReply,
    group_commit::Queue,
};
use crate::{
    clock::unix_ms,
    store::{Entry, EntryState, JournalWrite, StoreError, WriteKind},
    traffic::RequestId,
};

/// How long a reply waits to be stored. The caller then gets it anyway, since it is the truth, and
/// the write is repeated until it succeeds.
const FINISH_WAIT: Duration = Duration::from_secs(10);

/// A call that is about to be written.
pub struct Attempt {
    pub request_id: RequestId,
    pub upstream: String,
    pub caller: String,
    pub key: Option<String>,
    pub fingerprint: Vec<u8>,
    pub stamp: Option<String>,
    pub notes: Notes,
    /// The unknown entry that it sends again, if it does.
    pub resends: Option<Entry>,
}

/// How an attempt ended.
pub enum Ending<'a> {
    /// The reply is absent if it is too large, or broke off.
    Answered(u16, Option<(&'a StoredReply, &'a ReplyKey)>),
    /// A redirect that the caller will follow on the same route, and so with the same key.
    RedirectedOnRoute(u16),
    NotSent(String),
    NoReply(String),
}

/// An entry that is on disk as pending. Dropping it unfinished makes it unknown.
pub struct PendingEntry {
    queue: Queue,
    entry: Entry,
    is_finished: bool,
    /// What is stored if the call is not executed.
    if_unexecuted: Entry,
}

impl Journal {
    /// Commits the attempt's entry. The call may be written only if this succeeds.
    pub async fn begin(
        &self,
        attempt: Attempt,
        lock: Option<&KeyLock>,
    ) -> Result<PendingEntry, JournalError> {
        let (write, if_unexecuted) = self.first_write(attempt);
        let entry = write.entry.clone();
        let queue = self.commits.queue();
        let mut answer = queue.push_first(write, if_unexecuted.clone());
        let answer =
            timeout(DATABASE_WAIT, &mut answer).await.map(Result::ok).unwrap_or_else(|_| {
                // Once this is closed, the writer undoes a commit that comes too late.
                answer.close();
                answer.try_recv().ok()
            });
        match answer.unwrap_or_else(|| Err(StoreError::Timeout.into())) {
            Ok(true) => {}
            Ok(false) => return Err(JournalError::KeyTaken),
            Err(error) => return Err(JournalError::Unavailable(error)),
        }
        if let Some(lock) = lock {
            lock.announce_commit();
        }
        Ok(PendingEntry { queue, entry, is_finished: false, if_unexecuted })
    }

    /// Adds the entry of a call that failed before its commit. It holds no key, so it is not tried
    /// again if the database fails.
    pub async fn record_unsent(&self, mut attempt: Attempt, cause: String) {
        if attempt.resends.is_some() {
            return;
        }
        attempt.notes.cause = Some(cause);
        attempt.notes.ended_ms = Some(unix_ms());
        let (mut write, unsent) = self.first_write(attempt);
        write.entry.state = EntryState::NotSent;
        write.entry.holds_key = false;
        let _ = timeout(DATABASE_WAIT, self.commits.queue().push_first(write, unsent)).await;
    }

    /// Also gives the entry as it must be left if the call is not executed.
    fn first_write(&self, attempt: Attempt) -> (JournalWrite, Entry) {
        let Attempt { request_id, upstream, caller, key, fingerprint, stamp, notes, .. } = attempt;
        let mut terms = notes.terms();
        let mut entry = Entry {
            request_id: request_id.to_string(),
            upstream,
            caller,
            holds_key: key.is_some(),
            key,
            fingerprint,
            stamp,
            state: EntryState::Pending,
            status: None,
            node: self.node.clone(),
            changed_ms: unix_ms(),
            resends: Vec::new(),
            notes: notes.to_json(),
            resolution: None,
        };
        let Some(mut unknown) = attempt.resends else {
            let cause = notes.cause.clone().or(Some("its commit was not confirmed in time".into()));
            let notes = Notes { cause, ..notes }.to_json();
            let unsent =
                Entry { state: EntryState::NotSent, holds_key: false, notes, ..entry.clone() };
            return (
                JournalWrite { kind: WriteKind::Begin, entry, reply: Vec::new(), terms },
                unsent,
            );
        };
        terms.push(request_id.to_string());
        unknown.resends.push(request_id.to_string());
        unknown.stamp.clone_from(&entry.stamp);
        entry.request_id.clone_from(&unknown.request_id);
        entry.resends.clone_from(&unknown.resends);
        (JournalWrite { kind: WriteKind::Resend, entry, reply: Vec::new(), terms }, unknown)
    }
}

impl PendingEntry {
    pub fn request_id(&self) -> &str {
        &self.entry.request_id
    }

    /// Stores where the call goes next, and under which stamp, after a vendor has turned it away.
    pub async fn amend(&mut self, attempt: Attempt) -> Result<(), JournalError> {
        if attempt.stamp == self.entry.stamp
            && attempt.notes.sent_to == Notes::of(&self.entry).sent_to
        {
            return Ok(());
        }
        let Attempt { stamp, notes, .. } = attempt;
        let entry =
            Entry { stamp, notes: notes.to_json(), changed_ms: unix_ms(), ..self.entry.clone() };
        let write = JournalWrite {
            kind: WriteKind::Finish,
            entry: entry.clone(),
            reply: Vec::new(),
            terms: Vec::new(),
        };
        let Ok(Ok(Ok(_))) = timeout(DATABASE_WAIT, self.queue.push_last(write)).await else {
            return Err(StoreError::Timeout.into());
        };
        self.entry = entry;
        Ok(())
    }

    /// Returns when the result is on disk, or after [`FINISH_WAIT`].
    pub async fn finish(mut self, ending: Ending<'_>, notes: Notes) {
        let write = self.last_write(ending, notes);
        self.is_finished = true;
        let _ = timeout(FINISH_WAIT, self.queue.push_last(write)).await;
    }

    fn last_write(&self, ending: Ending<'_>, mut notes: Notes) -> JournalWrite {
        let mut entry = self.entry.clone();
        let mut reply = Vec::new();
        let is_resend = !entry.resends.is_empty();
        let is_unexecuted = match ending {
            Ending::NotSent(_) | Ending::RedirectedOnRoute(_) => true,
            Ending::Answered(401 | 429, _) => true,
            // Vendors answer so while they still work on the first call with the key.
            Ending::Answered(409, _) => is_resend,
            _ => false,
        };
        match ending {
            Ending::RedirectedOnRoute(status) => {
                entry.status = Some(status);
                entry.state = EntryState::Answered;
            }
            Ending::Answered(status, stored) => {
                entry.status = Some(status);
                entry.state = if status < 500 { EntryState::Answered } else { EntryState::Unknown };
                notes.cause = (status >= 500).then(|| format!("the vendor answered {status}"));
                let sealed = stored.and_then(|(reply, key)| key.seal(reply, &entry.request_id));
                reply = sealed.unwrap_or_default();
            }
            Ending::NotSent(cause) => {
                entry.state = EntryState::NotSent;
                notes.cause = Some(cause);
            }
            Ending::NoReply(cause) => {
                entry.state = EntryState::Unknown;
                notes.cause = Some(cause);
            }
        }
        notes.ended_ms = Some(unix_ms());
        if is_resend {
            // The vendor's ID for an earlier attempt may be the one that finds the charge.
            notes.headers = Notes::of(&self.if_unexecuted).headers.followed_by(&notes.headers);
        }
        entry.notes = notes.to_json();
        match (is_unexecuted, is_resend) {
            // That a resend was not executed says nothing of the attempt before it.
            (true, true) => entry = self.if_unexecuted.clone(),
            (true, false) => entry.holds_key = false,
            (false, _) => {}
        }
        entry.changed_ms = unix_ms();
        JournalWrite { kind: WriteKind::Finish, entry, reply, terms: notes.terms() }
    }
}

impl Drop for PendingEntry {
    fn drop(&mut self) {
        if !self.is_finished {
            let ending = Ending::NoReply(JournalError::Interrupted.to_string());
            drop(self.queue.push_last(self.last_write(ending, Notes::of(&self.entry))));
        }
    }
}
