//! How a mark moves. Each function is one step of a commit, and is handed the time in Unix seconds.

use crate::config::{Allocator, HighWaterMark, Strategy};

/// Why the mark has no number to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReserveError {
    Exhausted,
    NeedsAdvance,
}

/// Numbers that one commit reserved.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The mark as it would stand had only the numbers issued so far been reserved.
    pub position: HighWaterMark,
    pub first: u64,
    /// Just past its last number.
    pub end: u64,
}

impl Block {
    pub fn left(&self) -> u64 {
        self.end - self.position.next
    }

    pub fn has_expired(&self, now: impl FnOnce() -> i64) -> bool {
        self.position.daily && now() >= self.position.day_ends
    }
}

/// The mark with `next` at the number that these settings would issue now, or past `max`.
pub fn normalized(mut mark: HighWaterMark, settings: &Allocator, now: i64) -> HighWaterMark {
    if mark.start.is_none_or(|seen| settings.start > seen) && settings.start >= mark.next {
        mark.next = settings.start;
        mark.chosen = true;
    }
    mark.start = Some(settings.start);

    if let Some(reset) = &settings.reset {
        // A day lasts at least as long as it was going to, however `reset` or the clock has changed.
        if mark.daily && now >= reset.first_from(mark.day_ends) && !mark.has_leased_blocks {
            start_over(&mut mark, settings);
        }
        mark.day_ends = reset.first_from(mark.day_ends.max(now + 1));
    }
    mark.daily = settings.reset.is_some();

    // An allocator that has stopped starting over must stay clear of all earlier generations.
    let floor = if settings.starts_over() { settings.min } else { settings.min.max(mark.past) };
    if floor > mark.next {
        mark.next = floor;
        mark.chosen = floor == settings.min;
    }
    if settings.strategy == Strategy::Hilo && !mark.chosen && mark.next <= settings.max {
        mark.next = mark.next.next_multiple_of(settings.block_size).min(settings.max + 1);
    }
    // A mark further on was left there by a lower `max`, and an edit must not bring numbers back.
    if mark.next == settings.max + 1 && settings.wraps() && !mark.has_leased_blocks {
        start_over(&mut mark, settings);
    }
    mark
}

fn start_over(mark: &mut HighWaterMark, settings: &Allocator) {
    mark.generation += 1;
    mark.past = mark.past.max(mark.next);
    mark.next = settings.min;
    mark.chosen = true;
    mark.floor = 0;
}

/// A block of about `size` for this node to issue from.
pub fn reserve(
    mark: &mut HighWaterMark,
    settings: &Allocator,
    size: u64,
    now: i64,
) -> Result<Block, ReserveError> {
    let step = settings.block_size;
    take(mark, settings, now, |first| match settings.strategy {
        Strategy::Linear => first + size,
        Strategy::Hilo => (first / step + (size / step).max(1)) * step,
    })
}

/// A block of exactly `size`, unless `max` comes first, for a caller to issue from.
pub fn lease_block(
    mark: &mut HighWaterMark,
    settings: &Allocator,
    size: u64,
    now: i64,
) -> Result<Block, ReserveError> {
    let block = take(mark, settings, now, |first| first + size)?;
    mark.has_leased_blocks = true;
    Ok(block)
}

fn take(
    mark: &mut HighWaterMark,
    settings: &Allocator,
    now: i64,
    end_from: impl FnOnce(u64) -> u64,
) -> Result<Block, ReserveError> {
    let position = HighWaterMark { serial: mark.serial + 1, ..normalized(*mark, settings, now) };
    if position.needs_advance {
        return Err(ReserveError::NeedsAdvance);
    }
    if position.next > settings.max {
        return Err(ReserveError::Exhausted);
    }
    let end = end_from(position.next).min(settings.max + 1);
    *mark = HighWaterMark { next: end, chosen: false, ..position };
    Ok(Block { position, first: position.next, end })
}

/// Undoes the reservation of unused blocks, newest first, for as long as nobody else came between.
pub fn give_back(mark: &mut HighWaterMark, unused: &[Block]) {
    let serial = mark.serial + 1;
    let mut expected = mark.serial;
    for block in unused.iter().rev() {
        if block.position.serial != expected {
            break;
        }
        *mark = HighWaterMark { serial, ..block.position };
        expected -= 1;
    }
}

/// Whether advancing may begin a new generation: the database that a backup came from may have done so,
/// and a lower `max` may have stranded the mark.
pub fn may_start_over(mark: &HighWaterMark, settings: &Allocator) -> bool {
    settings.starts_over()
        && !mark.has_leased_blocks
        && (mark.needs_advance || (settings.wraps() && mark.next > settings.max))
}

/// Makes `next` the next number, unless the mark is past it already.
pub fn advance(mark: &mut HighWaterMark, settings: &Allocator, next: u64, now: i64) {
    // Normalized as if linear, so that a hi/lo allocator can be advanced within its block.
    *mark = normalized(*mark, &Allocator { strategy: Strategy::Linear, ..settings.clone() }, now);
    if next < mark.next && may_start_over(mark, settings) {
        start_over(mark, settings);
    }
    if next >= mark.next {
        mark.next = next;
        mark.chosen = true;
    }
    mark.serial += 1;
    mark.needs_advance = false;
    mark.floor = next.max(mark.floor);
}
