//! A token's expiry, and when it was last used.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::Auth;
use crate::{
    clock::unix_ms,
    config::{Digest, Token},
};

/// Unix seconds, by the first eight bytes of each token's digest.
pub type LastUses = BTreeMap<u64, u64>;

pub struct KnownToken {
    token: Token,
    /// In Unix seconds, or 0. It is shared with the token's earlier versions.
    last_use: Arc<AtomicU64>,
}

impl KnownToken {
    pub fn new(token: Token, earlier: Option<&Self>) -> Self {
        Self { token, last_use: earlier.map(|it| it.last_use.clone()).unwrap_or_default() }
    }

    /// Notes a use of the token, unless it has expired.
    pub fn present(&self) -> Option<&Token> {
        let now_ms = unix_ms();
        if self.token.has_expired(now_ms) {
            return None;
        }
        // Threads that only read it do not contend for it.
        if self.last_use.load(Relaxed) < now_ms / 1000 {
            self.last_use.fetch_max(now_ms / 1000, Relaxed);
        }
        Some(&self.token)
    }
}

impl Auth {
    pub(super) fn has_expired(&self, digest: &Digest) -> bool {
        self.directory.load().tokens.get(digest).is_some_and(|it| it.token.has_expired(unix_ms()))
    }

    /// In Unix seconds.
    pub fn last_use(&self, digest: &Digest) -> Option<u64> {
        Some(self.directory.load().tokens.get(digest)?.last_use.load(Relaxed)).filter(|at| *at > 0)
    }

    /// Takes in the later of each time, and gives them for all tokens that have been used.
    pub fn merge_last_uses(&self, stored: &LastUses) -> LastUses {
        let directory = self.directory.load();
        let merged = directory.tokens.iter().map(|(digest, known)| {
            let key = u64::from_str_radix(&digest.to_string()[..16], 16).unwrap_or(0);
            let other = stored.get(&key).copied().unwrap_or(0);
            (key, known.last_use.fetch_max(other, Relaxed).max(other))
        });
        merged.filter(|(_, at)| *at > 0).collect()
    }
}
