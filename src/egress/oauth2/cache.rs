//! When one client's token is used, renewed and given up. It is handed the time.

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use tokio::time::Instant;

/// After a failed fetch the next waits this long, doubling. The longest keeps its alert alive.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A vendor may answer 401 whatever the token. So 401s renew one this often, after a small burst.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
const RENEWAL_BURST: u32 = 3;

pub struct AccessToken {
    pub header: HeaderValue,
    pub renews_at: Instant,
    pub expires_at: Instant,
}

pub type Fetched = Result<Arc<AccessToken>, Arc<str>>;

#[derive(Default)]
pub struct Cache {
    token: Option<Arc<AccessToken>>,
    /// A 401 may be about one path alone, so the token is used again if no other can be fetched.
    is_rejected: bool,
    /// The cause of the last fetch's failure, when the next may begin, and the time between.
    failure: Option<(Arc<str>, Instant, Duration)>,
    /// When all renewals after a 401 will have been paid off at [`RENEWAL_INTERVAL`].
    renewals_paid_at: Option<Instant>,
}

impl AccessToken {
    /// `asked_at` is when its fetch began.
    pub fn new(header: HeaderValue, lifetime: Duration, asked_at: Instant) -> Self {
        // It must still be valid when a call reaches the vendor.
        let margin = (lifetime / 10).min(Duration::from_secs(10));
        let expires_at = asked_at + lifetime - margin;
        Self { header, renews_at: asked_at + lifetime * 3 / 4, expires_at }
    }
}

impl Cache {
    pub fn valid_token(&self, now: Instant) -> Option<&Arc<AccessToken>> {
        let is_being_replaced = self.is_rejected && self.failure.is_none();
        self.token.as_ref().filter(|token| now < token.expires_at && !is_being_replaced)
    }

    pub fn is_fetch_due(&self, now: Instant) -> bool {
        self.token.as_ref().is_none_or(|token| self.is_rejected || now >= token.renews_at)
            && self.failure.as_ref().is_none_or(|(_, retry_at, _)| now >= *retry_at)
    }

    pub fn last_failure(&self) -> Option<&Arc<str>> {
        self.failure.as_ref().map(|(cause, ..)| cause)
    }

    pub fn on_fetched(&mut self, fetched: &Fetched, now: Instant) {
        match fetched {
            Ok(token) => {
                (self.token, self.failure) = (Some(token.clone()), None);
                self.is_rejected = false;
            }
            Err(cause) => {
                let last = self.failure.as_ref().map(|(_, _, backoff)| *backoff);
                let backoff = last.map_or(FIRST_BACKOFF, |last| LONGEST_BACKOFF.min(2 * last));
                self.failure = Some((cause.clone(), now + backoff, backoff));
            }
        }
    }

    /// Takes in a vendor's 401. False if a resend would only get the same token again.
    pub fn on_rejected(&mut self, rejected: &Arc<AccessToken>, now: Instant) -> bool {
        if !self.token.as_ref().is_some_and(|token| Arc::ptr_eq(token, rejected)) {
            return true;
        }
        if self.is_rejected || self.failure.is_some() {
            return self.failure.is_none();
        }
        let paid_at = self.renewals_paid_at.unwrap_or(now).max(now) + RENEWAL_INTERVAL;
        if paid_at > now + RENEWAL_INTERVAL * RENEWAL_BURST {
            return false;
        }
        self.renewals_paid_at = Some(paid_at);
        self.is_rejected = true;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn fetch(cache: &mut Cache, now: Instant) -> Arc<AccessToken> {
        let token = Arc::new(AccessToken::new(1.into(), 3600 * SECOND, now));
        cache.on_fetched(&Ok(token.clone()), now);
        token
    }

    #[test]
    fn a_token_is_renewed_early_and_is_used_through_failed_fetches_until_it_expires() {
        let (mut cache, start) = (Cache::default(), Instant::now());
        fetch(&mut cache, start);
        assert!(!cache.is_fetch_due(start + 2699 * SECOND));
        let mut now = start + 2700 * SECOND;
        for backoff in [500, 1000, 2000, 4000, 8000, 8000].map(Duration::from_millis) {
            assert!(cache.is_fetch_due(now));
            cache.on_fetched(&Err("down".into()), now);
            now += backoff;
            assert!(!cache.is_fetch_due(now - Duration::from_millis(1)));
        }
        assert!(cache.valid_token(start + 3589 * SECOND).is_some());
        assert!(cache.valid_token(start + 3590 * SECOND).is_none());
    }

    #[test]
    fn a_rejected_token_is_used_again_only_if_its_renewal_fails() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        let token = fetch(&mut cache, now);
        assert!(cache.on_rejected(&token, now) && cache.valid_token(now).is_none());
        cache.on_fetched(&Err("down".into()), now);
        assert!(cache.valid_token(now).is_some() && !cache.on_rejected(&token, now));
        assert!(cache.is_fetch_due(now + SECOND));
    }

    #[test]
    fn many_401s_for_one_token_renew_it_once_and_endless_ones_are_slowed() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        let mut token = fetch(&mut cache, now);
        for _ in 0..RENEWAL_BURST {
            assert!(cache.on_rejected(&token, now) && cache.is_fetch_due(now));
            let rejected = std::mem::replace(&mut token, fetch(&mut cache, now));
            assert!(cache.on_rejected(&rejected, now) && !cache.is_fetch_due(now));
        }
        assert!(!cache.on_rejected(&token, now + 9 * SECOND));
        assert!(cache.on_rejected(&token, now + 10 * SECOND));
    }
}
