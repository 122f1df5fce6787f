use crate::limiter::Instant;

/// A clock that began at Unix time and never goes back.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: tokio::time::Instant,
    started_unix: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: tokio::time::Instant::now(), started_unix: unix_now() }
    }

    #[inline]
    pub fn now(&self) -> Instant {
        self.started_unix + self.started.elapsed().into()
    }

    pub fn to_tokio(self, at: Instant) -> tokio::time::Instant {
        self.started + (at - self.started_unix).into()
    }
}

/// The wall clock, from which the engine's own can drift.
pub(super) fn unix_now() -> Instant {
    Instant::ZERO + crate::clock::since_epoch().into()
}
