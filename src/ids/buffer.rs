use std::{collections::VecDeque, sync::Arc};

use super::numbering::Block;
use crate::config::{Allocator, HighWaterMark};

/// The blocks that are on disk and not yet issued: the present one and, in good time, the next.
pub struct BlockBuffer {
    pub settings: Arc<Allocator>,
    blocks: VecDeque<Block>,
    /// Blocks that will not be issued from, for the next commit to give back.
    unused: Vec<Block>,
}

impl BlockBuffer {
    pub fn new(settings: Arc<Allocator>) -> Self {
        Self { settings, blocks: VecDeque::new(), unused: Vec::new() }
    }

    /// The block that the next number comes from. `now` is read only for a daily reset.
    pub fn current(&mut self, now: impl Fn() -> i64) -> Option<&mut Block> {
        while self.blocks.pop_front_if(|block| block.has_expired(&now)).is_some() {}
        self.blocks.front_mut()
    }

    pub fn take(&mut self, now: impl Fn() -> i64) -> Option<u64> {
        let block = self.current(now)?;
        let value = block.position.next;
        block.position.next = value + 1;
        block.position.chosen = false;
        self.blocks.pop_front_if(|block| block.left() == 0);
        Some(value)
    }

    /// From when a tenth of the last block is used, which leaves most of it to outlast a commit.
    pub fn wants_block(&self) -> bool {
        let begun =
            |block: &Block| (block.position.next - block.first) * 10 >= block.end - block.first;
        self.blocks.len() < 2 && self.blocks.iter().all(begun)
    }

    /// `reserved_under` may have been edited away while the commit ran.
    pub fn receive(&mut self, block: Block, reserved_under: &Allocator) {
        self.blocks.push_back(block);
        if !self.settings.numbers_like(reserved_under) {
            self.retire();
        }
    }

    pub fn edit(&mut self, settings: Arc<Allocator>) {
        if !settings.numbers_like(&self.settings) {
            self.retire();
        }
        self.settings = settings;
    }

    /// Drops the blocks that other nodes' commits have made unfit: those below an advance, and
    /// those that the next cycle is half way to reaching.
    pub fn follow(&mut self, mark: &HighWaterMark) {
        let range = i128::from(self.settings.range());
        self.blocks.retain(|Block { position, .. }| {
            let behind = (i128::from(mark.generation) - i128::from(position.generation)).min(2)
                * range
                + i128::from(mark.next)
                - i128::from(position.next);
            mark.serial <= position.serial
                || if mark.generation == position.generation {
                    position.next >= mark.floor
                } else {
                    2 * behind < range
                }
        });
    }

    pub fn retire(&mut self) {
        self.unused.extend(self.blocks.drain(..));
    }

    pub fn unused(&self) -> &[Block] {
        &self.unused
    }

    /// They are offered once: a commit that seems to fail may have happened.
    pub fn take_unused(&mut self) -> Vec<Block> {
        std::mem::take(&mut self.unused)
    }

    /// How many blocks, and how many numbers in them.
    pub fn size(&self) -> (u64, u64) {
        (self.blocks.len() as u64, self.blocks.iter().map(Block::left).sum())
    }
}
