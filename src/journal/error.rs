use std::sync::Arc;

use crate::{
    store::{JournalGap, StoreError},
    traffic::rfc3339,
};

/// Why the journal does not let a call be sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum JournalError {
    #[error("this upstream has a journal, and needs an idempotency key in the header {0}")]
    NoKey(String),
    #[error("the header {0} must be given once, with 1 to 255 printable ASCII characters")]
    BadHeader(String),
    #[error("this upstream has a journal, which takes bodies of up to 4 MiB")]
    BodyTooLarge,
    #[error("this upstream has a journal, so the body must arrive within a minute")]
    BodyTooSlow,
    #[error("the journal cannot be used, so nothing was sent: {0}")]
    Unavailable(Arc<StoreError>),
    #[error("the journal cannot store replies, so this call was not sent: {0}")]
    NoSecret(String),
    #[error(
        "the journal was restored, and lacks the keys used from {} to {}; an admin must acknowledge that on the console's Journal page",
        rfc3339(.0.from_ms),
        rfc3339(.0.to_ms)
    )]
    Gap(JournalGap),
    #[error("another call has just taken this idempotency key")]
    KeyTaken,
    #[error(
        "this idempotency key was used for a call with another method, path, query, body or credential; that call may have been executed, so read its entry at /_/journal/UPSTREAM/KEY before you send this one under a new key"
    )]
    Mismatch,
    #[error(
        "an earlier call with this idempotency key may have been executed, so this one was not sent; an operator must resolve it in the journal"
    )]
    Unknown,
    #[error(
        "an earlier call with this idempotency key is still under way, so this one was not sent"
    )]
    StillPending,
    #[error(
        "an operator has confirmed that an earlier call with this idempotency key was executed, so this one was not sent"
    )]
    Executed,
    #[error(
        "an earlier call with this idempotency key was answered with status {0}, so this one was not sent; that reply was over 1 MiB, broke off, led off this route, or was encrypted under another journal-key"
    )]
    NoStoredReply(u16),
    #[error("Outweir stopped work on this call, which may have been sent")]
    Interrupted,
}

impl From<StoreError> for JournalError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.into())
    }
}
