use serde::{Deserialize, Serialize};

/// How far an allocator has reserved. It is state, not configuration, and outlives the allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HighWaterMark {
    /// Counts its commits, so that a node can tell whether anyone else has moved it.
    pub serial: u64,
    /// Counts its returns to `min`.
    #[serde(rename = "era")]
    pub generation: u64,
    /// The first number of this generation that is not reserved.
    pub next: u64,
    /// The highest that `next` stood in any earlier generation.
    pub past: u64,
    /// Whether someone chose `next`, so that even a hi/lo block begins there.
    pub chosen: bool,
    /// Where it was last advanced to in this generation. Blocks that other nodes hold below it are void.
    pub floor: u64,
    /// The last `start` that it has seen, which a new generation must not skip to again.
    pub start: Option<u64>,
    /// Whether it was last moved under a daily reset.
    pub daily: bool,
    /// The Unix second before which no daily reset may come.
    pub day_ends: i64,
    /// Whether callers hold blocks of their own.
    #[serde(rename = "lent")]
    pub has_leased_blocks: bool,
    /// Whether it came from a backup of another database, which may have issued more since.
    pub needs_advance: bool,
}

impl HighWaterMark {
    /// One that lies behind neither. Only `self` knows whether it needs advancing.
    pub fn later(self, other: Self) -> Self {
        let mut ahead = self;
        let mut behind = other;
        if (ahead.generation, ahead.next) < (behind.generation, behind.next) {
            std::mem::swap(&mut ahead, &mut behind);
        }
        let left_behind = if behind.generation < ahead.generation { behind.next } else { 0 };
        Self {
            serial: self.serial.max(other.serial),
            past: ahead.past.max(behind.past).max(left_behind),
            day_ends: ahead.day_ends.max(behind.day_ends),
            has_leased_blocks: self.has_leased_blocks || other.has_leased_blocks,
            needs_advance: self.needs_advance,
            ..ahead
        }
    }
}
