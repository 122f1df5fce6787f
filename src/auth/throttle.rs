//! Throttles a source that keeps presenting wrong tokens.
//!
//! Throttling only slows guessing if a correct guess is refused too, which can lock out other
//! clients at that address. So only a token that a person chose is ever refused, and only after
//! many *different* wrong tokens, since a misconfigured client repeats the same one.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Digest;

const BURST: u32 = 10;
/// After the burst, one more attempt is allowed this often.
const INTERVAL: Duration = Duration::from_secs(6);
/// Sources beyond this number share one record.
const MAX_SOURCES: usize = 10_000;
/// How many of a source's wrong tokens are remembered, to recognise repeats.
const REMEMBERED: usize = 4;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too many wrong tokens have come from this address; try again in {seconds} s")]
pub struct Throttled {
    pub seconds: u64,
}

#[derive(Default)]
pub struct Throttle(Mutex<Table>);

#[derive(Default)]
struct Table {
    sources: HashMap<IpAddr, Record>,
    overflow: Record,
    swept: Option<Instant>,
}

#[derive(Default)]
struct Record {
    failures: TokenBucket,
    /// The failures that were not repeats.
    guesses: TokenBucket,
    wrong: [Option<Digest>; REMEMBERED],
}

/// A token bucket, stored as the instant when it is full again.
#[derive(Default)]
struct TokenBucket(Option<Instant>);

impl Throttle {
    /// Counts a failure. `token` is given where it could be a guess at a chosen token.
    pub fn fail(&self, source: IpAddr, token: Option<Digest>) -> Result<(), Throttled> {
        let mut table = self.0.lock();
        let now = Instant::now();
        let record = table.record(network(source), now);
        // This check comes first and changes nothing, so wrong and right guesses get the same
        // response.
        record.guesses.check(now)?;
        if !record.wrong.contains(&token) && token.is_some() {
            record.wrong.rotate_right(1);
            record.wrong[0] = token;
            record.guesses.spend(now);
        }
        record.failures.check(now)?;
        record.failures.spend(now);
        Ok(())
    }

    /// Decides whether to accept a correct token that could have been guessed.
    pub fn admit_guessable(&self, source: IpAddr) -> Result<(), Throttled> {
        let mut table = self.0.lock();
        let now = Instant::now();
        table.record(network(source), now).guesses.check(now)
    }
}

impl Table {
    fn record(&mut self, source: IpAddr, now: Instant) -> &mut Record {
        let is_full = |table: &Self| table.sources.len() >= MAX_SOURCES;
        if is_full(self) && self.swept.is_none_or(|swept| now - swept >= SWEEP_EVERY) {
            self.swept = Some(now);
            self.sources.retain(|_, record| record.failures.0.max(record.guesses.0) > Some(now));
        }
        if is_full(self) && !self.sources.contains_key(&source) {
            return &mut self.overflow;
        }
        self.sources.entry(source).or_default()
    }
}

impl TokenBucket {
    fn check(&self, now: Instant) -> Result<(), Throttled> {
        let owed = self.0.map_or(Duration::ZERO, |full| full.saturating_duration_since(now));
        match owed.saturating_sub(INTERVAL * (BURST - 1)) {
            Duration::ZERO => Ok(()),
            wait => Err(Throttled { seconds: wait.as_secs_f64().ceil() as u64 }),
        }
    }

    fn spend(&mut self, now: Instant) {
        self.0 = Some(self.0.map_or(now, |full| full.max(now)) + INTERVAL);
    }
}

/// One IPv6 host commonly has a whole /64 to send from.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn at(address: &str) -> IpAddr {
        address.parse().unwrap()
    }

    fn guess(throttle: &Throttle, source: IpAddr) -> Result<(), Throttled> {
        throttle.fail(source, Some(Digest::of(Digest::new_secret())))
    }

    #[tokio::test(start_paused = true)]
    async fn an_hour_of_guessing_has_ten_a_minute_judged() {
        let throttle = Throttle::default();
        let source = at("192.0.2.1");
        let mut judged = 0;
        for _ in 0..36_000 {
            let right = throttle.admit_guessable(source);
            assert_eq!(guess(&throttle, source), right);
            judged += u32::from(right.is_ok());
            advance(Duration::from_millis(100)).await;
        }
        assert_eq!(judged, 609);
    }

    #[tokio::test(start_paused = true)]
    async fn a_repeated_token_is_throttled_but_locks_nobody_out() {
        let throttle = Throttle::default();
        let source = at("127.0.0.1");
        let stale = || throttle.fail(source, Some(Digest::of("stale")));
        assert_eq!((0..100).filter(|_| stale().is_ok()).count(), 10);
        assert_eq!(stale(), Err(Throttled { seconds: 6 }));
        assert_eq!(throttle.admit_guessable(source), Ok(()));
        advance(INTERVAL).await;
        assert_eq!(stale(), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_ipv6_network_is_one_source() {
        let throttle = Throttle::default();
        for host in 0..10 {
            guess(&throttle, at(&format!("2001:db8::{host}"))).unwrap();
        }
        assert!(guess(&throttle, at("2001:db8::ffff:1")).is_err());
        assert!(guess(&throttle, at("2001:db8:0:1::1")).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn sources_past_the_bound_share_a_record_until_others_are_forgiven() {
        let throttle = Throttle::default();
        let judged = (0..15_000u32).filter(|n| guess(&throttle, n.to_be_bytes().into()).is_ok());
        assert_eq!(judged.count(), MAX_SOURCES + 10);
        assert_eq!(throttle.0.lock().sources.len(), MAX_SOURCES);
        assert!(throttle.admit_guessable(at("192.0.2.1")).is_err());
        advance(INTERVAL).await;
        guess(&throttle, at("192.0.2.1")).unwrap();
        assert_eq!(throttle.0.lock().sources.len(), 1);
    }
}
