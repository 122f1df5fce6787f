use crate::limiter::{Duration, Instant};

/// How late a timer may be without slowing the pace: the calls that it held up follow at once.
const CATCH_UP: Duration = Duration::from_millis(5);

/// An instant, with the fraction of a nanosecond that keeps a long run from drifting.
type Due = (Instant, f64);

/// When the last call was due.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    last: Option<Due>,
    before_last: Option<Due>,
    admissions: u64,
}

impl Pace {
    /// Nanoseconds between calls. Where rounding lengthens it, it is rounded, as Sentinel's is.
    pub fn gap(per: Duration, limit: f64) -> f64 {
        let exact = per.as_nanos_f64() / limit;
        if exact < 1000.0 { exact } else { exact.max(exact.round()) }
    }

    /// `ahead` is the gaps of the calls that go first, and `own` this call's.
    pub fn due(&self, ahead: f64, own: f64, now: Instant) -> Due {
        let (at, fraction) = self.last.unwrap_or((now, -own));
        let later = fraction + ahead + own;
        ((at + Duration::from_nanos_f64(later)), later.fract())
    }

    /// Gives the admission's serial number.
    pub fn admit(&mut self, gap: f64, has_waited: bool, now: Instant) -> u64 {
        let due = self.due(0.0, gap, now);
        let is_on_time = due.0 == now || (has_waited && (due.0..due.0 + CATCH_UP).contains(&now));
        self.set(if is_on_time { due } else { (now, 0.0) })
    }

    pub fn set(&mut self, due: Due) -> u64 {
        self.before_last = self.last.replace(due);
        self.admissions += 1;
        self.admissions
    }

    /// A call was sent at `at`, before a restart or by another node.
    pub fn follow(&mut self, at: Instant) {
        if self.last.is_none_or(|(last, _)| last < at) {
            self.set((at, 0.0));
        }
    }

    pub fn forget_after(&mut self, now: Instant) {
        self.last = self.last.map(|due| if due.0 > now { (now, 0.0) } else { due });
    }

    /// For a call that was never sent. Once another has followed it, its time has gone by.
    pub fn give_back(&mut self, serial: u64) {
        if serial == self.admissions {
            self.last = self.before_last;
        }
    }
}
