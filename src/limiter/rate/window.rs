use std::collections::VecDeque;

use crate::limiter::Nanos;

/// Up to this limit every call has an entry of its own.
const EXACT_CALLS: u64 = 10_000;

/// Calls that were sent at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spent {
    pub at: Nanos,
    pub calls: u64,
}

/// The log of calls sent within the last `per`. A call sent at `t` counts until `t + per`.
#[derive(Debug, Default)]
pub struct Window {
    /// When, and how many calls had ever been sent by then.
    log: VecDeque<(Nanos, u64)>,
    sent: u64,
    expired: u64,
}

/// The span within which a window with this many calls logs them as one entry.
pub fn grain(calls: u64, per: Nanos) -> Option<Nanos> {
    (calls > EXACT_CALLS).then(|| per.div_ceil(EXACT_CALLS))
}

impl Window {
    pub fn spent(&mut self, per: Nanos, now: Nanos) -> u64 {
        while let Some((_, sent)) = self.log.pop_front_if(|(at, _)| at.saturating_add(per) <= now) {
            self.expired = sent;
        }
        self.sent - self.expired
    }

    pub fn forget_after(&mut self, now: Nanos) {
        self.log.truncate(self.log.partition_point(|(at, _)| *at <= now));
        self.sent = self.log.back().map_or(self.expired, |(_, sent)| *sent);
    }

    pub fn spent_after(&self, instant: Nanos) -> u64 {
        let before = self.log.partition_point(|(at, _)| *at <= instant).checked_sub(1);
        self.sent - before.map_or(self.expired, |entry| self.log[entry].1)
    }

    pub fn record(&mut self, limit: u64, per: Nanos, Spent { at, calls }: Spent) {
        // Neighbours share the later time, so they expire late and the error admits fewer.
        let grain = grain(limit.max(self.log.len() as u64), per).unwrap_or(1);
        self.sent = self.sent.saturating_add(calls);
        match self.log.back_mut() {
            Some(last) if last.0 / grain >= at / grain => *last = (at.max(last.0), self.sent),
            _ => self.log.push_back((at, self.sent)),
        }
    }

    /// The earliest time for a call that has `reserved` unsent calls and `ahead` waiters before
    /// it, supposing that each is sent as soon as it may be. `limit` is not zero.
    pub fn room_at(
        &mut self,
        limit: u64,
        per: Nanos,
        reserved: u64,
        ahead: u64,
        now: Nanos,
    ) -> Nanos {
        // Each call takes the place of the one `limit` before it, `per` after that one was sent.
        let spent = self.spent(per, now);
        let position = spent + reserved + ahead;
        let rounds = ahead / limit + 1;
        let after = |start: Nanos, rounds: u64| start.saturating_add(per.saturating_mul(rounds));
        match position.checked_sub(rounds * limit) {
            None => after(now, rounds - 1),
            Some(replaced) => {
                let entry = self.log.partition_point(|(_, sent)| *sent <= self.expired + replaced);
                after(self.log.get(entry).map_or(now, |(at, _)| *at), rounds)
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Spent> {
        self.log.iter().scan(self.expired, |before, &(at, sent)| {
            Some(Spent { at, calls: sent - std::mem::replace(before, sent) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_window_stays_small_and_never_counts_too_few() {
        let (limit, per, gap) = (1_000_000, 1_000_000_000, 2_000);
        let mut window = Window::default();
        for call in 0..1_500_000 {
            window.record(limit, per, Spent { at: call * gap, calls: 1 });
            let exact = (call + 1).min(per / gap);
            assert!((exact..=exact + 50).contains(&window.spent(per, call * gap)));
            assert!(window.log.len() <= 10_001);
        }
    }
}
