#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::{
    Acquired, Availability, Cost, Demand, Duration, Ended, Hold, Instant, Limiter, Snapshot,
};
use crate::config::{self, ConfigDuration, Trip};

/// An open breaker that no call probes is forgotten after another `open_for`, but no sooner than
/// this. Otherwise a key that has left would keep its alert and its place in the table for good.
const MIN_WAIT_FOR_PROBE: ConfigDuration = ConfigDuration::seconds(15);
/// A run of failures ends after this many windows with no call, but no sooner than the minimum.
/// Failures that are further apart say nothing of one outage.
const RUN_LAPSES_AFTER_WINDOWS: u64 = 10;
const MIN_RUN_LAPSE: ConfigDuration = ConfigDuration::minutes(5);

/// What is known of how a call went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallResult {
    pub status: Option<u16>,
    /// Whether the transport failed, before the headers or after.
    pub broke: bool,
    /// Whether it was handed to a socket.
    pub was_sent: bool,
    /// From admission to the headers, or to the end of a call that had none.
    pub took: Duration,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum BreakerState {
    #[default]
    Closed,
    HalfOpen,
    Open,
}

/// A circuit breaker. While closed it counts results. Too many bad ones open it, and after
/// `open_for` it admits one probe at a time, whose result closes it or opens it again.
#[derive(Debug)]
pub struct Breaker {
    settings: Arc<config::Breaker>,
    phase: Phase,
    probes: u64,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Closed(Counts),
    Open {
        since: Instant,
    },
    /// Any probe from `first` on may decide: a healthy upstream can be slower than `open_for`.
    HalfOpen {
        first: u64,
        latest: Probe,
    },
}

#[derive(Clone, Copy, Debug)]
enum Probe {
    SentAt(Instant),
    /// It ended with no word on the upstream, as when its caller hung up.
    LeftAt(Instant),
}

/// What a closed breaker knows of the calls that have ended.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    /// When the window of `calls` and `bad` began.
    start: Instant,
    calls: u64,
    bad: u64,
    run: Option<FailureRun>,
}

/// The latest calls, if all were bad. It outlasts windows, because calls that time out can be too
/// few for any one window to be judged.
#[derive(Clone, Copy, Debug)]
struct FailureRun {
    calls: u64,
    first_ended: Instant,
    last_ended: Instant,
    /// Whether any of them ended in a window that had `min_calls` by then.
    was_judged: bool,
}

impl Breaker {
    pub fn new(settings: Arc<config::Breaker>) -> Self {
        Self { settings, phase: Phase::Closed(Counts::default()), probes: 0 }
    }

    /// What the old settings had forgotten stays forgotten.
    pub fn edit(&mut self, settings: Arc<config::Breaker>, now: Instant) {
        self.forget_if_unprobed(now);
        self.settings = settings;
    }

    fn state(&self, now: Instant) -> BreakerState {
        match self.phase {
            Phase::Closed(_) => BreakerState::Closed,
            _ if self.is_unprobed(now) => BreakerState::Closed,
            Phase::Open { .. } => BreakerState::Open,
            Phase::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    fn availability(&self, now: Instant) -> Availability {
        let open_for = Duration::from(self.settings.open_for);
        match self.phase {
            Phase::Open { since } => Availability::at(since + open_for, now),
            Phase::HalfOpen { latest: Probe::SentAt(at), .. } if now < at + open_for => {
                Availability::OnRelease
            }
            _ => Availability::Now,
        }
    }

    /// Gives the probe's number, or 0 for an ordinary call.
    fn admit(&mut self, now: Instant) -> u64 {
        self.forget_if_unprobed(now);
        let first = match self.phase {
            Phase::Closed(_) => return 0,
            Phase::Open { .. } => self.probes + 1,
            Phase::HalfOpen { first, .. } => first,
        };
        self.phase = Phase::HalfOpen { first, latest: Probe::SentAt(now) };
        self.probes += 1;
        self.probes
    }

    /// True if this call opened it.
    fn end(&mut self, probe: u64, result: &CallResult, now: Instant) -> bool {
        self.forget_if_unprobed(now);
        self.phase = match (self.phase, self.is_bad(result)) {
            (Phase::Closed(counts), Some(is_bad)) => {
                let counts = self.count(counts, is_bad, result.took, now);
                if self.should_open(&counts) {
                    self.phase = Phase::Open { since: now };
                    return true;
                }
                Phase::Closed(counts)
            }
            (Phase::HalfOpen { first, .. }, Some(true)) if probe >= first => {
                Phase::Open { since: now }
            }
            (Phase::HalfOpen { first, .. }, Some(false)) if probe >= first => {
                Phase::Closed(Counts::default())
            }
            (Phase::HalfOpen { first, .. }, None) if probe == self.probes => {
                Phase::HalfOpen { first, latest: Probe::LeftAt(now) }
            }
            (phase, _) => phase,
        };
        false
    }

    fn count(&self, before: Counts, is_bad: bool, took: Duration, now: Instant) -> Counts {
        let start = now.round_down(self.settings.window.into());
        let in_window = if before.start >= start { before } else { Counts::default() };
        let calls = in_window.calls + 1;
        let run = is_bad.then(|| {
            // The time for which this call hung was not a quiet time.
            let earlier = before.run.filter(|run| !self.has_lapsed(*run, now - took));
            FailureRun {
                calls: earlier.map_or(1, |run| run.calls + 1),
                first_ended: earlier.map_or(now, |run| run.first_ended),
                last_ended: now,
                was_judged: calls >= self.settings.min_calls
                    || earlier.is_some_and(|run| run.was_judged),
            }
        });
        Counts { start, calls, bad: in_window.bad + u64::from(is_bad), run }
    }

    fn should_open(&self, counts: &Counts) -> bool {
        // Busy and healthy traffic has a few failures in a row too. So where a window had enough
        // calls to be judged, the run overrules it only once it is too long to be chance.
        let counts_alone = |run: &FailureRun| {
            !run.was_judged
                || run.last_ended - run.first_ended >= Duration::from(self.settings.window.times(2))
        };
        self.trips(counts.calls, counts.bad)
            || counts.run.filter(counts_alone).is_some_and(|run| self.trips(run.calls, run.calls))
    }

    fn has_lapsed(&self, run: FailureRun, now: Instant) -> bool {
        now >= self.lapses_at(run)
    }

    fn lapses_at(&self, run: FailureRun) -> Instant {
        let lapse = self.settings.window.times(RUN_LAPSES_AFTER_WINDOWS).max(MIN_RUN_LAPSE);
        run.last_ended + Duration::from(lapse) + Duration::from_nanos(1)
    }

    /// Whether it has been ready for a probe for so long that its calls have evidently stopped.
    fn is_unprobed(&self, now: Instant) -> bool {
        self.unprobed_at().is_some_and(|at| now >= at)
    }

    fn unprobed_at(&self) -> Option<Instant> {
        let ready_since = match self.phase {
            Phase::Closed(_) | Phase::HalfOpen { latest: Probe::SentAt(_), .. } => return None,
            Phase::Open { since } => since + Duration::from(self.settings.open_for),
            Phase::HalfOpen { latest: Probe::LeftAt(at), .. } => at,
        };
        Some(ready_since + Duration::from(self.settings.open_for.max(MIN_WAIT_FOR_PROBE)))
    }

    fn forget_if_unprobed(&mut self, now: Instant) {
        if self.is_unprobed(now) {
            self.phase = Phase::Closed(Counts::default());
        }
    }

    /// `None` if the call says nothing of the upstream, as when its caller hung up.
    fn is_bad(&self, result: &CallResult) -> Option<bool> {
        let is_known = result.broke || result.status.is_some();
        match self.settings.slow_after {
            Some(slow_after) if result.took > Duration::from(slow_after) => Some(true),
            Some(_) => is_known.then_some(false),
            None => is_known.then(|| {
                result.broke
                    || result.status.is_some_and(|s| self.settings.error_statuses.contains(&s))
            }),
        }
    }

    fn trips(&self, calls: u64, bad: u64) -> bool {
        calls >= self.settings.min_calls
            && match self.settings.trip {
                Trip::ErrorCount => bad as f64 > self.settings.threshold,
                Trip::ErrorRatio | Trip::SlowRatio => {
                    bad == calls || bad as f64 / calls as f64 > self.settings.threshold
                }
            }
    }
}

impl Limiter for Breaker {
    fn check(&mut self, _demand: &Demand, now: Instant) -> Availability {
        self.availability(now)
    }

    fn acquire(&mut self, _cost: Cost, _has_waited: bool, now: Instant) -> Acquired {
        Acquired { hold: Hold::UntilResult, serial: self.admit(now), is_probe: false }
    }

    fn on_end(&mut self, call: &Ended, now: Instant) -> bool {
        self.end(call.acquired.serial, call.result, now)
    }

    fn idle_at(&mut self, now: Instant) -> Instant {
        let Phase::Closed(Counts { start, run, .. }) = self.phase else {
            return self.unprobed_at().unwrap_or(now + self.settings.open_for.into());
        };
        let window_ends = start + self.settings.window.into();
        run.map_or(window_ends, |run| window_ends.max(self.lapses_at(run)))
    }

    fn snapshot(&mut self, now: Instant) -> Snapshot {
        Snapshot { breaker: self.state(now), ..Snapshot::default() }
    }
}
