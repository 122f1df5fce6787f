//! OAuth2 tokens for upstreams. Each client has one fetch at a time, which all its calls share.

mod cache;
mod fetch;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep_until};

pub use self::cache::AccessToken;
use self::cache::{Cache, Fetched};
use super::Egress;
use crate::{
    config::{Identity, OAuth2, Upstream},
    traffic::{About, AlertKind},
};

pub type Fetch = Shared<BoxFuture<'static, Fetched>>;

/// Upstreams with the same settings share a token, since some vendors revoke the one before.
#[derive(Default)]
pub struct Tokens(RwLock<foldhash::HashMap<OAuth2, Arc<Mutex<Client>>>>);

#[derive(Default)]
struct Client {
    cache: Cache,
    fetch: Option<Fetch>,
}

/// Who needs a token.
#[derive(Clone, Copy)]
pub struct TokenUse<'a> {
    pub upstream: &'a Arc<Upstream>,
    pub settings: &'a OAuth2,
    pub caller: &'a Identity,
}

pub enum TokenLookup {
    Ready(Fetched),
    Pending(Fetch),
}

/// This node's token for an upstream.
pub struct TokenHealth {
    pub valid_for: Option<Duration>,
    pub last_failure: Option<Arc<str>>,
}

impl Tokens {
    fn with<T>(&self, settings: &OAuth2, step: impl FnOnce(&Arc<Mutex<Client>>) -> T) -> T {
        if let Some(client) = self.0.read().get(settings) {
            return step(client);
        }
        let client = self.0.write().entry(settings.clone()).or_default().clone();
        step(&client)
    }

    pub fn valid_token(&self, settings: &OAuth2) -> Option<Arc<AccessToken>> {
        self.with(settings, |client| client.lock().cache.valid_token(Instant::now()).cloned())
    }

    /// Takes in a vendor's 401. False if a resend would only get the same token again.
    pub fn reject(&self, settings: &OAuth2, token: &Arc<AccessToken>) -> bool {
        self.with(settings, |client| client.lock().cache.on_rejected(token, Instant::now()))
    }
}

impl Egress {
    /// A valid token is given at once, even while its successor is being fetched.
    pub(super) fn token(self: &Arc<Self>, need: TokenUse<'_>) -> TokenLookup {
        let now = Instant::now();
        self.tokens.with(need.settings, |shared| {
            let mut client = shared.lock();
            if client.fetch.is_none() && client.cache.is_fetch_due(now) {
                client.fetch = Some(self.start_fetch(shared.clone(), need));
            }
            match (client.cache.valid_token(now), &client.fetch) {
                (Some(token), _) => TokenLookup::Ready(Ok(token.clone())),
                (None, Some(fetch)) => TokenLookup::Pending(fetch.clone()),
                (None, None) => TokenLookup::Ready(Err(client
                    .cache
                    .last_failure()
                    .cloned()
                    .unwrap_or_default())),
            }
        })
    }

    /// Fetches a token whether or not one is due.
    pub(super) fn fetch_token(self: &Arc<Self>, need: TokenUse<'_>) -> Fetch {
        self.tokens.with(need.settings, |shared| {
            let start = || self.start_fetch(shared.clone(), need);
            shared.lock().fetch.get_or_insert_with(start).clone()
        })
    }

    pub fn token_health(&self, settings: &OAuth2) -> TokenHealth {
        let now = Instant::now();
        self.tokens.with(settings, |client| {
            let cache = &client.lock().cache;
            TokenHealth {
                valid_for: cache.valid_token(now).map(|token| token.expires_at - now),
                last_failure: cache.last_failure().cloned(),
            }
        })
    }

    /// The fetch has a task of its own, so that it outlasts the call that began it.
    fn start_fetch(self: &Arc<Self>, client: Arc<Mutex<Client>>, need: TokenUse<'_>) -> Fetch {
        let egress = self.clone();
        let (upstream, settings, caller) =
            (need.upstream.clone(), need.settings.clone(), need.caller.clone());
        let task = tokio::spawn(async move {
            let fetched = fetch::fetch(&egress, &upstream, &settings, caller.clone()).await;
            // A rule may refuse only this caller, so that must not make the others wait.
            let is_refused = fetched.as_ref().is_err_and(|error| error.is_refused);
            let fetched: Fetched = fetched.map(Arc::new).map_err(|error| error.cause.into());
            {
                let mut client = client.lock();
                if !is_refused || client.cache.valid_token(Instant::now()).is_some() {
                    client.cache.on_fetched(&fetched, Instant::now());
                }
                client.fetch = None;
            }
            match &fetched {
                Ok(token) => {
                    let (egress, token) = (Arc::downgrade(&egress), Arc::downgrade(token));
                    tokio::spawn(async move {
                        let need =
                            TokenUse { upstream: &upstream, settings: &settings, caller: &caller };
                        renew_for_waiters(egress, token, need).await
                    });
                }
                Err(cause) => {
                    let name = upstream.name.to_string();
                    let message = format!("No OAuth2 token could be fetched for {name}: {cause}");
                    egress.telemetry.alerts.raise(
                        AlertKind::TokenFetchFailed,
                        About::Upstream(name),
                        message,
                    );
                }
            }
            fetched
        });
        task.map(|ended| ended.unwrap_or_else(|_| Err("Outweir is stopping".into())))
            .boxed()
            .shared()
    }
}

/// Renews a token that calls in a queue hold, since no new call may come to do that.
async fn renew_for_waiters(
    egress: Weak<Egress>,
    token: Weak<AccessToken>,
    need: TokenUse<'_>,
) -> Option<()> {
    let renews_at = token.upgrade()?.renews_at;
    sleep_until(renews_at).await;
    // The cache holds it too.
    if token.strong_count() > 1 {
        egress.upgrade()?.token(need);
    }
    Some(())
}
