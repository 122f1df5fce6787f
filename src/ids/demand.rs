use std::time::Duration;

use crate::config::Allocator;

/// A block is sized to last about this long, which is how long an outage goes unnoticed.
const MEMORY_SECONDS: f64 = 10.0;

/// How many IDs were drawn of late. The count fades, so blocks grow under load and shrink after.
#[derive(Default)]
pub struct Demand {
    /// Since the last update.
    pub drawn: u64,
    recent: f64,
    /// The seconds that `recent` stands for, faded alike.
    span: f64,
    updated: Duration,
}

impl Demand {
    fn update(&mut self, now: Duration) {
        let seconds = (now - std::mem::replace(&mut self.updated, now)).as_secs_f64().max(1e-9);
        let weight = -(-seconds / MEMORY_SECONDS).exp_m1();
        let span = weight * MEMORY_SECONDS;
        self.recent =
            self.recent * (1.0 - weight) + std::mem::take(&mut self.drawn) as f64 * span / seconds;
        self.span = self.span * (1.0 - weight) + span;
    }

    pub fn per_second(&mut self, now: Duration) -> f64 {
        self.update(now);
        (self.recent / self.span.max(1.0) * 100.0).round() / 100.0
    }

    pub fn block_size(&mut self, settings: &Allocator, waiting: usize, now: Duration) -> u64 {
        self.update(now);
        (self.recent as u64 + waiting as u64).clamp(settings.block_size, settings.grown_block())
    }
}
