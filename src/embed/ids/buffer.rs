//! The blocks that have been fetched and not used up.
//!
//! A draw takes a ticket from one counter that never goes back, and each block is given a run of
//! tickets that no other has. So no two draws get one ID, however they race. A ticket in no
//! block's run is void.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The next, the present, and two for a thread that was held up after it took a ticket.
const KEPT_BLOCKS: usize = 4;

#[derive(Default)]
pub struct BlockBuffer {
    tickets: Tickets,
    window: Window,
    blocks: Mutex<VecDeque<Block>>,
    pub wanted: Notify,
}

/// On a cache line of its own, so that drawing does not evict the window from other cores.
#[derive(Default)]
#[repr(align(128))]
struct Tickets(AtomicU64);

/// The tickets that need no lock. `end` is 0 while it is rewritten and never repeats otherwise,
/// so a reader that sees the same `end` twice has read one window.
#[derive(Default)]
struct Window {
    start: AtomicU64,
    end: AtomicU64,
    offset: AtomicU64,
}

struct Block {
    tickets: Range<u64>,
    /// From this ticket on, the next block is wanted.
    low: u64,
    /// Takes a ticket to its ID, wrapping.
    offset: u64,
}

impl BlockBuffer {
    #[inline]
    pub fn take(&self) -> Option<u64> {
        let ticket = self.tickets.0.fetch_add(1, Relaxed);
        let Window { start, end, offset } = &self.window;
        let until = end.load(SeqCst);
        let from = start.load(SeqCst);
        let offset = offset.load(SeqCst);
        if (from..until).contains(&ticket) && end.load(SeqCst) == until {
            return Some(ticket.wrapping_add(offset));
        }
        self.look_up(ticket)
    }

    /// Twice in a block, or with none buffered. It moves the window on.
    #[cold]
    fn look_up(&self, ticket: u64) -> Option<u64> {
        let blocks = self.blocks.lock();
        if blocks.back().is_none_or(|last| ticket >= last.low) {
            self.wanted.notify_one();
        }
        let block = blocks.iter().find(|block| block.tickets.contains(&ticket))?;
        let until = if ticket < block.low { block.low } else { block.tickets.end };
        let Window { start, end, offset } = &self.window;
        if until > end.load(SeqCst) {
            end.store(0, SeqCst);
            start.store(block.tickets.start, SeqCst);
            offset.store(block.offset, SeqCst);
            end.store(until, SeqCst);
        }
        Some(ticket.wrapping_add(block.offset))
    }

    pub fn add(&self, first: u64, size: u64) {
        let mut blocks = self.blocks.lock();
        let start = blocks.back().map_or(0, |last| last.tickets.end).max(self.attempts());
        let offset = first.wrapping_sub(start);
        if blocks.len() == KEPT_BLOCKS {
            blocks.pop_front();
        }
        blocks.push_back(Block { tickets: start..start + size, low: start + size / 10, offset });
    }

    /// Whether a tenth of the last block is used.
    pub fn is_low(&self) -> bool {
        self.blocks.lock().back().is_none_or(|last| self.attempts() > last.low)
    }

    /// How many draws have been tried.
    pub fn attempts(&self) -> u64 {
        self.tickets.0.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_that_found_nothing_cost_no_id() {
        let buffer = BlockBuffer::default();
        assert_eq!(buffer.take(), None);
        buffer.add(50, 2);
        buffer.add(7, 1);
        assert_eq!([(); 4].map(|()| buffer.take()), [Some(50), Some(51), Some(7), None]);
        buffer.add(0, 1);
        assert_eq!(buffer.take(), Some(0));
    }

    #[test]
    fn threads_that_race_over_small_blocks_never_share_an_id_or_leave_a_block() {
        let buffer = BlockBuffer::default();
        let next = AtomicU64::new(0);
        let draw = |_| loop {
            match buffer.take() {
                Some(id) => break id,
                None => buffer.add(next.fetch_add(100, Relaxed), 13),
            }
        };
        let mut ids: Vec<u64> = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| Vec::from_iter((0..50_000).map(draw))));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        ids.sort_unstable();
        assert!(ids.windows(2).all(|pair| pair[0] < pair[1]) && ids.iter().all(|id| id % 100 < 13));
    }
}
