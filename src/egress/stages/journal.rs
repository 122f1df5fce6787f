//! The journal's stages: the look-up before admission, and the commit just before the write.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use tokio::time::Instant;

use super::Context;
use crate::{
    admission::Permit,
    config::{JournalSettings, Upstream},
    egress::{Failure, request::NeverCancelled},
    journal::{
        Attempt, Found, JournalError, KeyLock, Notes, PendingEntry, Repeat, ReplyKey, StoredReply,
    },
    store::{Entry, EntryKey},
    traffic::StepKind,
};

const MAX_KEY_BYTES: usize = 255;
/// A repeat waits for the first call's `response_timeout`, and this much more for its commits.
const COMMIT_ALLOWANCE: Duration = Duration::from_secs(20);

/// A journaled call's state, from when its request has been read.
pub struct Journaled {
    upstream: String,
    key: Option<String>,
    fingerprint: Vec<u8>,
    resource: String,
    /// A call is looked up without it, but not sent.
    pub reply_key: Result<ReplyKey, JournalError>,
    /// Once it is set, the call is finished even if its caller leaves.
    is_detached: Arc<AtomicBool>,
    lock: Option<KeyLock>,
    resends: Option<Entry>,
    pub entry: Option<PendingEntry>,
}

/// Reads the idempotency key, and checks a stamp that the caller brought, since both are indexed.
pub fn read_key(
    cx: &mut Context<'_>,
    settings: &JournalSettings,
) -> Result<Option<String>, JournalError> {
    let headers = cx.request.headers();
    let key = single_value(headers, &settings.key_header)?;
    if key.is_none() && settings.require_key {
        return Err(JournalError::NoKey(settings.key_header.clone()));
    }
    let stamp = cx.target.stamp().map(|stamp| &stamp.header);
    if let Some(name) = stamp.filter(|name| headers.get_all(*name).iter().any(|it| !it.is_empty()))
    {
        single_value(headers, name)?;
    }
    cx.record.details().key = key.as_deref().map(Into::into);
    Ok(key)
}

fn single_value(headers: &HeaderMap, name: &str) -> Result<Option<String>, JournalError> {
    let mut values = headers.get_all(name).into_iter();
    let Some(value) = values.next() else { return Ok(None) };
    match value.to_str() {
        Ok(text) if (1..=MAX_KEY_BYTES).contains(&text.len()) && values.next().is_none() => {
            Ok(Some(text.into()))
        }
        _ => Err(JournalError::BadHeader(name.into())),
    }
}

/// It must see the headers as the caller sent them.
pub async fn describe(
    cx: &mut Context<'_>,
    upstream: &Upstream,
    key: Option<String>,
    body: Bytes,
    is_detached: Arc<AtomicBool>,
) {
    let target = &cx.target;
    let fingerprints = target.rules.fingerprints;
    let query = target.uri.query();
    // An edit of the upstream's `url` or secrets must not make a repeat look like another call.
    let account =
        fingerprints.of_account(cx.request.headers(), query, Some(upstream), Some(upstream));
    let account = account.wrapping_sub(fingerprints.of_held_credentials(upstream));
    let path = target.uri.path();
    let path = path.strip_prefix(upstream.url.prefix()).unwrap_or(path);
    let fingerprint = cx.egress.journal.fingerprint(&[
        target.call.method.as_str().as_bytes(),
        path.as_bytes(),
        query.unwrap_or_default().as_bytes(),
        &account.to_be_bytes(),
        &body,
    ]);
    let resource = target.resource();
    let secret = cx.egress.secrets.journal_key(!cx.egress.journal.is_shared()).await;
    let reply_key = match secret {
        Ok(secret) => Ok(ReplyKey::new(&secret)),
        Err(error) => Err(JournalError::NoSecret(error.to_string())),
    };
    cx.journaled = Some(Box::new(Journaled {
        upstream: upstream.name.to_string(),
        key,
        fingerprint,
        resource,
        reply_key,
        is_detached,
        lock: None,
        resends: None,
        entry: None,
    }));
}

/// Gives the stored reply if the call is a repeat that has one, and `None` if it is to be sent.
pub async fn look_up(
    cx: &mut Context<'_>,
    settings: &JournalSettings,
) -> Result<Option<StoredReply>, Failure> {
    let Some(journaled) = &mut cx.journaled else { return Ok(None) };
    let journal = &cx.egress.journal;
    journal.check_whole().await?;
    journaled.lock = None;
    journaled.resends = None;
    if let Some(key) = journaled.key.clone() {
        let caller = cx.target.call.caller.label().into();
        let repeat = Repeat {
            key: &EntryKey { upstream: journaled.upstream.clone(), caller, key },
            fingerprint: &journaled.fingerprint,
            resends_unknown: settings.resend_unknown,
            max_wait: cx.target.response_timeout().duration() + COMMIT_ALLOWANCE,
            reply_key: journaled.reply_key.as_ref().ok(),
        };
        cx.record.begin_step(StepKind::JournalLookup, Instant::now());
        let found = journal.look_up(&repeat).await?;
        cx.record.finish_step(Instant::now());
        match found {
            Found::Free(lock) => journaled.lock = Some(lock),
            Found::Resend(lock, entry) => {
                cx.stamp = stamp_of(&entry);
                super::stamp::reuse(&cx.target, &cx.stamp, cx.request.headers_mut());
                cx.record.id = entry.stamp.as_deref().map(Into::into);
                cx.record.details().entry = Some(entry.request_id.as_str().into());
                journaled.lock = Some(lock);
                journaled.resends = Some(entry);
            }
            Found::Earlier(entry, reply) => {
                let is_same_call = !matches!(reply, Err(JournalError::Mismatch));
                cx.stamp = stamp_of(&entry).filter(|_| is_same_call);
                cx.record.id = entry.stamp.filter(|_| is_same_call).map(Into::into);
                let details = cx.record.details();
                details.entry = Some(entry.request_id.into());
                details.is_replayed = is_same_call;
                return Ok(Some(reply?));
            }
        }
    }
    journaled.reply_key.as_ref().map_err(Clone::clone)?;
    Ok(None)
}

fn stamp_of(entry: &Entry) -> Option<HeaderValue> {
    HeaderValue::from_str(entry.stamp.as_deref()?).ok()
}

/// Puts the call on disk. Each further time, it stores only a new upstream or stamp.
pub async fn commit(cx: &mut Context<'_>, permit: &mut Permit) -> Result<(), Failure> {
    let Some(journaled) = &cx.journaled else { return Ok(()) };
    journaled.is_detached.store(true, Relaxed);
    cx.cancellation = Arc::new(NeverCancelled);
    let began = Instant::now();
    cx.record.begin_step(StepKind::JournalCommit, began);
    let attempt = journaled.attempt(cx);
    if let Some(entry) = cx.journaled.as_mut().and_then(|it| it.entry.as_mut()) {
        entry.amend(attempt).await?;
        permit.waited_for_journal(began.elapsed());
        return Ok(());
    }
    let Some(journaled) = &cx.journaled else { return Ok(()) };
    let entry = cx.egress.journal.begin(attempt, journaled.lock.as_ref()).await?;
    permit.waited_for_journal(began.elapsed());
    cx.record.details().entry = Some(entry.request_id().into());
    if let Some(journaled) = &mut cx.journaled {
        journaled.entry = Some(entry);
    }
    Ok(())
}

impl Journaled {
    /// The unknown entry that this call sends again, if it does.
    pub fn resends(&self) -> Option<&Entry> {
        self.resends.as_ref()
    }

    pub fn attempt(&self, cx: &Context<'_>) -> Attempt {
        Attempt {
            request_id: cx.target.arrival.request_id,
            upstream: self.upstream.clone(),
            caller: cx.target.call.caller.label().into(),
            key: self.key.clone(),
            fingerprint: self.fingerprint.clone(),
            stamp: cx.stamp.as_ref().map(|id| String::from_utf8_lossy(id.as_bytes()).into()),
            notes: self.notes(cx),
            resends: self.resends.clone(),
        }
    }

    pub fn notes(&self, cx: &Context<'_>) -> Notes {
        Notes {
            origin: cx.target.call.origin.to_string(),
            resource: match cx.target.is_failover {
                true => cx.target.resource(),
                false => self.resource.clone(),
            },
            sent_to: cx
                .target
                .upstream
                .as_ref()
                .filter(|_| cx.target.is_failover)
                .map(|it| it.name.to_string()),
            headers: cx.record.headers.clone(),
            trace: cx.target.arrival.trace,
            ..Notes::default()
        }
    }
}
