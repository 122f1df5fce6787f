use serde::{Deserialize, Serialize};

/// How far an allocator has reserved. It is state, not configuration, and outlives the allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HighWaterMark {
    /// Counts the mark's commits, so that a node can detect that another has moved it.
    pub serial: u64,
    /// Counts the restarts at `min`.
    #[serde(rename = "era")]
    pub generation: u64,
    /// The first number of this generation that is not reserved.
    pub next: u64,
    /// The highest value of `next` in any earlier generation.
    pub past: u64,
    /// Whether a user set `next`, so that even a hi/lo block begins there.
    pub chosen: bool,
    /// The target of the last advance in this generation. Other nodes' blocks below it are invalid.
    pub floor: u64,
    /// The last `start` that was seen. A new generation must not skip to it again.
    pub start: Option<u64>,
    /// Whether the mark was last moved under a daily reset.
    pub daily: bool,
    /// The Unix second before which no daily reset may come.
    pub day_ends: i64,
    /// Whether callers hold blocks of their own.
    #[serde(rename = "lent")]
    pub has_leased_blocks: bool,
    /// Whether the mark came from a backup of another database, which may have issued more IDs
    /// since.
    pub needs_advance: bool,
}

impl HighWaterMark {
    /// Returns a mark that is behind neither of the two. `needs_advance` comes from `self` alone.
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
