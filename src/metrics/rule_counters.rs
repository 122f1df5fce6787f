use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What one flow rule has decided. It outlives the rule's edits.
#[derive(Debug, Default)]
pub struct RuleCounters {
    pub pass: Count,
    pub block: Count,
    /// Calls that a shadow would have refused.
    pub shadow: Count,
    /// How often a breaker has opened.
    pub trips: Count,
}

#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self) {
        self.add_many(1);
    }

    pub fn add_many(&self, more: u64) {
        self.0.fetch_add(more, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
