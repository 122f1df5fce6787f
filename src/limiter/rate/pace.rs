use crate::limiter::Nanos;

/// How late a timer may be without slowing the pace: the calls that it held up follow at once.
const CATCH_UP: Nanos = 5_000_000;

/// An instant, with the fraction of a nanosecond that keeps a long run from drifting.
type Beat = (Nanos, f64);

/// When the last call was due.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    last: Option<Beat>,
    before_last: Option<Beat>,
    admissions: u64,
}

impl Pace {
    /// Nanoseconds between calls. Where rounding lengthens it, it is rounded, as Sentinel's is.
    pub fn gap(per: Nanos, limit: f64) -> f64 {
        let exact = per as f64 / limit;
        if exact < 1000.0 { exact } else { exact.max(exact.round()) }
    }

    /// `ahead` is the gaps of the calls that go first, and `own` this call's.
    pub fn due(&self, ahead: f64, own: f64, now: Nanos) -> Beat {
        let (at, fraction) = self.last.unwrap_or((now, -own));
        let later = fraction + ahead + own;
        (at.saturating_add(later as Nanos), later.fract())
    }

    /// Gives the admission's serial number.
    pub fn admit(&mut self, gap: f64, has_waited: bool, now: Nanos) -> u64 {
        let due = self.due(0.0, gap, now);
        let keeps_beat = due.0 == now || (has_waited && (due.0..due.0 + CATCH_UP).contains(&now));
        self.set(if keeps_beat { due } else { (now, 0.0) })
    }

    pub fn set(&mut self, beat: Beat) -> u64 {
        self.before_last = self.last.replace(beat);
        self.admissions += 1;
        self.admissions
    }

    pub fn forget_after(&mut self, now: Nanos) {
        self.last = self.last.map(|beat| if beat.0 > now { (now, 0.0) } else { beat });
    }

    /// For a call that was never sent. Once another has followed it, its beat has gone by.
    pub fn give_back(&mut self, serial: u64) {
        if serial == self.admissions {
            self.last = self.before_last;
        }
    }
}
