use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::limiter::Nanos;

/// Unix time, on a clock that never goes back.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    started_unix: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), started_unix: unix_nanos() }
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.started_unix + self.started.elapsed().as_nanos() as Nanos
    }

    pub fn instant(&self, at: Nanos) -> Instant {
        self.started + Duration::from_nanos(at - self.started_unix)
    }
}

pub(super) fn unix_nanos() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Nanos
}
