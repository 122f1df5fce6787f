use serde::{Deserialize, Serialize};

/// How far an allocator has reserved. It is state, not configuration, and outlives the allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// Counts its commits, so that a node can tell whether anyone else has moved it.
    pub serial: u64,
    /// Counts its returns to `min`.
    pub era: u64,
    /// The first number of this era that is not reserved.
    pub next: u64,
    /// The highest that `next` stood in any earlier era.
    pub past: u64,
    /// Whether someone chose `next`, so that even a hi/lo block begins there.
    pub chosen: bool,
    /// Where it was last advanced to in this era. Blocks that other nodes hold below it are void.
    pub floor: u64,
    /// The last `start` that it has seen, which a new era must not skip to again.
    pub start: Option<u64>,
    /// Whether it was last moved under a daily reset.
    pub daily: bool,
    /// The Unix second before which no daily reset may come.
    pub day_ends: i64,
    /// Whether callers hold blocks of their own.
    pub lent: bool,
    /// Whether it came from a backup of another database, which may have issued more since.
    pub needs_advance: bool,
}

impl Mark {
    /// One that lies behind neither. Only `self` knows whether it needs advancing.
    pub fn later(self, other: Self) -> Self {
        let (mut ahead, mut behind) = (self, other);
        if (ahead.era, ahead.next) < (behind.era, behind.next) {
            (ahead, behind) = (behind, ahead);
        }
        let left_behind = if behind.era < ahead.era { behind.next } else { 0 };
        Self {
            serial: self.serial.max(other.serial),
            past: ahead.past.max(behind.past).max(left_behind),
            day_ends: ahead.day_ends.max(behind.day_ends),
            lent: self.lent || other.lent,
            needs_advance: self.needs_advance,
            ..ahead
        }
    }
}
