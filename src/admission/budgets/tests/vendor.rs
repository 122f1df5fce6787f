//! A vendor's counter, in each way that vendors count and report. Times are Unix seconds.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    FixedWindow,
    WindowFromFirstCall,
    /// Its reset is when the oldest call expires.
    SlidingWindow,
    /// Its reset is when the newest call expires.
    SlidingWindowUntilEmpty,
    /// Its reset is when it is full.
    Bucket,
    /// Its reset is when the next call may come.
    BucketUntilNext,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reporting {
    UnixSeconds,
    UnixMilliseconds,
    Seconds,
    NoReset,
    OnlyRemaining,
}

pub struct Counter {
    counting: Counting,
    limit: f64,
    period: f64,
    /// The calls that count, or for a bucket what it holds.
    calls: VecDeque<f64>,
    level: f64,
    updated: f64,
    window_ends: f64,
}

impl Counter {
    pub fn new(counting: Counting, limit: f64, period: f64, now: f64) -> Self {
        let calls = VecDeque::new();
        Self { counting, limit, period, calls, level: limit, updated: now, window_ends: 0.0 }
    }

    fn remaining(&mut self, now: f64) -> f64 {
        match self.counting {
            Counting::FixedWindow | Counting::WindowFromFirstCall if now >= self.window_ends => {
                self.calls.clear();
                self.window_ends = match self.counting {
                    Counting::FixedWindow => ((now / self.period).floor() + 1.0) * self.period,
                    _ => now + self.period,
                };
            }
            Counting::FixedWindow | Counting::WindowFromFirstCall => {}
            Counting::SlidingWindow | Counting::SlidingWindowUntilEmpty => {
                while self.calls.pop_front_if(|at| *at + self.period <= now).is_some() {}
            }
            Counting::Bucket | Counting::BucketUntilNext => {
                let refill = (now - self.updated) * self.limit / self.period;
                self.level = (self.level + refill).min(self.limit);
                self.updated = now;
                return self.level.floor();
            }
        }
        self.limit - self.calls.len() as f64
    }

    /// False if the call is over the limit.
    pub fn take(&mut self, now: f64) -> bool {
        let has_room = self.remaining(now) >= 1.0;
        if has_room {
            self.calls.push_back(now);
            self.level -= 1.0;
        }
        has_room
    }

    /// How long until a call fits, if none does now.
    pub fn wait(&mut self, now: f64) -> Option<f64> {
        (self.remaining(now) < 1.0).then(|| self.next_return(now) - now)
    }

    /// The IETF's fields, with a policy for each counter.
    pub fn ietf_headers(counters: &mut [Self], now: f64) -> String {
        let mut states = Vec::new();
        let mut policies = Vec::new();
        for (index, counter) in counters.iter_mut().enumerate() {
            let remaining = counter.remaining(now);
            let reset = (counter.next_return(now) - now).ceil();
            states.push(format!("p{index};r={remaining};t={reset}"));
            policies.push(format!("p{index};q={};w={}", counter.limit, counter.period));
        }
        format!("|ratelimit: {}|ratelimit-policy: {}", states.join(", "), policies.join(", "))
    }

    fn next_return(&self, now: f64) -> f64 {
        match self.counting {
            Counting::FixedWindow | Counting::WindowFromFirstCall => self.window_ends,
            Counting::SlidingWindow | Counting::SlidingWindowUntilEmpty => {
                self.calls.front().map_or(now, |at| at + self.period)
            }
            _ => now + (1.0 - self.level.fract()) * self.period / self.limit,
        }
    }

    pub fn headers(&mut self, reporting: Reporting, with_retry_after: bool, now: f64) -> String {
        let mut headers = format!("|x-ratelimit-remaining: {}", self.remaining(now));
        let reset = match self.counting {
            Counting::SlidingWindowUntilEmpty => {
                self.calls.back().map_or(now, |at| at + self.period)
            }
            Counting::Bucket => now + (self.limit - self.level) * self.period / self.limit,
            _ => self.next_return(now),
        };
        let reset = match reporting {
            Reporting::UnixSeconds => Some(reset.ceil()),
            Reporting::UnixMilliseconds => Some((reset * 1000.0).ceil()),
            Reporting::Seconds => Some((reset - now).ceil()),
            Reporting::NoReset | Reporting::OnlyRemaining => None,
        };
        if let Some(reset) = reset {
            headers += &format!("|x-ratelimit-reset: {reset}");
        }
        if reporting != Reporting::OnlyRemaining {
            headers += &format!("|x-ratelimit-limit: {}", self.limit);
        }
        if with_retry_after {
            headers += &format!("|retry-after: {}", (self.next_return(now) - now).ceil());
        }
        headers
    }
}
