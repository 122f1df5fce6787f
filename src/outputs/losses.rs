use std::{convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use prometheus::IntCounter;

use crate::traffic::{About, AlertKind, RecordQueue, Telemetry};

/// Counts what one output loses, and raises its alert.
#[derive(Clone)]
pub struct Losses {
    telemetry: Arc<Telemetry>,
    counter: IntCounter,
    output: &'static str,
    /// What is lost, as the subject of a sentence.
    items: &'static str,
}

impl Losses {
    pub fn new(telemetry: &Arc<Telemetry>, output: &'static str, items: &'static str) -> Self {
        let counter = telemetry.metrics.output_dropped(output);
        Self { telemetry: telemetry.clone(), counter, output, items }
    }

    pub fn add(&self, count: usize, why: impl Display) {
        self.counter.inc_by(count as u64);
        self.alert(format!("{} are being lost: {why}", self.items));
    }

    pub fn alert(&self, message: String) {
        let about = About::Output(self.output.into());
        self.telemetry.alerts.raise(AlertKind::OutputLost, about, message);
    }

    /// Counts the records that find the queue full. The queue's reader may be blocked, so it cannot.
    pub async fn watch(&self, queue: &RecordQueue) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let overflowed = queue.take_overflowed();
            if overflowed > 0 {
                self.add(overflowed as usize, "they are not taken as fast as calls end");
            }
        }
    }
}
