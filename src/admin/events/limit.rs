//! The limit on event streams and long polls. It is below the admin port's connection limit, so
//! that subscribers cannot lock an operator out.

use std::sync::Arc;

use http::StatusCode;
use prometheus::IntGauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{admin::Problem, traffic::Telemetry};

#[derive(Clone, Copy)]
pub enum Transport {
    Sse,
    LongPoll,
}

impl Transport {
    /// The numbers of open event streams and of long polls.
    pub fn counts(telemetry: &Telemetry) -> [u64; 2] {
        [Self::Sse, Self::LongPoll].map(|it| it.gauge(telemetry).get().unsigned_abs())
    }

    pub fn gauge(self, telemetry: &Telemetry) -> IntGauge {
        telemetry.metrics.subscribers(match self {
            Self::Sse => "sse",
            Self::LongPoll => "long_poll",
        })
    }
}

pub struct SubscriberLimit {
    free: Arc<Semaphore>,
    most: usize,
}

/// Counts one subscriber until it is dropped.
pub struct SubscriberPermit {
    gauge: IntGauge,
    _permit: OwnedSemaphorePermit,
}

impl SubscriberLimit {
    pub fn new(admin_connections: u32, telemetry: &Telemetry) -> Self {
        // Both series exist from the start, so that a dashboard shows 0 and not a gap.
        for transport in [Transport::Sse, Transport::LongPoll] {
            transport.gauge(telemetry).set(0);
        }
        let most = admin_connections as usize * 9 / 10;
        Self { free: Arc::new(Semaphore::new(most)), most }
    }

    pub fn take(
        &self,
        telemetry: &Telemetry,
        transport: Transport,
    ) -> Result<SubscriberPermit, Problem> {
        let permit = self.free.clone().try_acquire_owned().map_err(|_| {
            let detail = format!("the limit of {} event streams and held requests is reached; try again, or poll with If-None-Match", self.most);
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })?;
        let gauge = transport.gauge(telemetry);
        gauge.inc();
        Ok(SubscriberPermit { gauge, _permit: permit })
    }
}

impl Drop for SubscriberPermit {
    fn drop(&mut self) {
        self.gauge.dec();
    }
}
