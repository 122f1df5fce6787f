//! In-memory authentication of tokens, console logins and callers.

mod api_keys;
mod callers;
mod logins;
mod proxies;
mod throttle;
mod tokens;

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
pub use callers::{CallerPolicy, CallerToken, Denial, is_loopback_host};
use http::HeaderValue;
pub use logins::LOGIN_LIFETIME;
pub use proxies::{FORWARDED_HOST, FORWARDED_PROTO, TrustedProxies};
pub use throttle::{Throttle, Throttled};

pub use tokens::LastUses;

use self::{callers::Callers, logins::Logins, tokens::KnownToken};
use crate::{
    config::{Author, Config, Digest, Grant, Role},
    store::{Store, StoreError, StoredToken},
};

/// The minimum length of an admin token that a user chooses.
pub const MIN_TOKEN_LEN: usize = 16;

/// The author name for changes made with the admin token. No stored token can have this name.
const ADMIN_TOKEN_NAME: &str = "admin token";

pub struct Auth {
    admin_token: Digest,
    /// Whether a person chose the admin token, so that it might be guessable.
    admin_token_is_chosen: bool,
    admin_throttle: Throttle,
    directory: ArcSwap<Directory>,
    logins: Logins,
    caller_policy: CallerPolicy,
}

#[derive(Default)]
struct Directory {
    tokens: HashMap<Digest, KnownToken>,
    callers: Callers,
}

/// What a request to the admin port presents.
#[derive(Clone, Copy, Debug)]
pub enum Credential {
    Token(Digest),
    Login(Digest),
}

/// The identity behind a valid credential.
pub enum Bearer {
    User(Author),
    /// A caller's token, which has no role.
    Caller,
}

impl Auth {
    pub async fn open(
        store: Store,
        admin_token: &str,
        caller_policy: CallerPolicy,
    ) -> Result<Self, StoreError> {
        let logins = Logins::load(store).await?;
        Ok(Self {
            admin_token: Digest::of(admin_token),
            admin_token_is_chosen: !Digest::is_like_new_secret(admin_token),
            admin_throttle: Throttle::default(),
            directory: ArcSwap::default(),
            logins,
            caller_policy,
        })
    }

    pub fn install<'a>(&self, config: &Config, tokens: impl Iterator<Item = &'a StoredToken>) {
        let before = self.directory.load();
        let known = |stored: &StoredToken| {
            (
                stored.digest,
                KnownToken::new(stored.token.clone(), before.tokens.get(&stored.digest)),
            )
        };
        let tokens = tokens.map(known).collect();
        self.directory.store(Arc::new(Directory { tokens, callers: Callers::new(config) }));
    }

    /// The admin port must call this before any response that reveals whether `token` is valid.
    pub fn throttle(&self, token: Digest, source: IpAddr) -> Result<(), Throttled> {
        if token == self.admin_token {
            return match self.admin_token_is_chosen {
                true => self.admin_throttle.admit_guessable(source),
                false => Ok(()),
            };
        }
        match self.directory.load().tokens.contains_key(&token) {
            true => Ok(()),
            false => self.admin_throttle.fail(source, Some(token)),
        }
    }

    pub fn bearer(&self, credential: Credential) -> Option<Bearer> {
        let digest = match credential {
            Credential::Token(digest) => digest,
            Credential::Login(digest) => self.logins.token_of(digest)?,
        };
        if digest == self.admin_token {
            return Some(Bearer::User(Author { name: ADMIN_TOKEN_NAME.into(), role: Role::Admin }));
        }
        self.directory.load().tokens.get(&digest)?.present().map(|token| match token.grant {
            Grant::Role(role) => Bearer::User(Author { name: token.name.to_string(), role }),
            Grant::Caller(_) => Bearer::Caller,
        })
    }
}

/// What follows `scheme` in an `Authorization` or `Proxy-Authorization` header.
pub fn after_scheme<'a>(header: &'a HeaderValue, scheme: &str) -> Option<&'a str> {
    let (given, rest) = str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}
