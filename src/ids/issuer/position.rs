//! Where an allocator stands, for its operator: the forecast, a preview, and moving it forward.

use std::sync::Arc;

use super::{Issuer, State, unix_seconds};
use crate::{
    config::{Allocator, HighWaterMark, Invalid},
    ids::{AllocatorState, numbering},
    store::StoreError,
};

impl Issuer {
    pub fn state(&self) -> AllocatorState {
        self.state_with(0.0)
    }

    /// `others` is the IDs a second that other nodes draw.
    pub fn state_with(&self, others: f64) -> AllocatorState {
        let mut state = self.state.lock();
        let position = state.position();
        let rate = state.demand.per_second(self.started.elapsed());
        AllocatorState::new(
            &state.buffer.settings,
            &position,
            state.buffer.size(),
            rate + others,
            unix_seconds(),
        )
    }

    /// The first IDs that these settings would give, were they saved now.
    pub fn preview(&self, settings: &Arc<Allocator>) -> Vec<u64> {
        let mut state = self.state.lock();
        let position = state.buffer.current(unix_seconds).map(|block| block.position);
        let stays = settings.numbers_like(&state.buffer.settings);
        let position =
            position.map(|position| HighWaterMark { chosen: position.chosen || stays, ..position });
        preview(position.unwrap_or_else(|| state.mark_without_unused()), settings)
    }

    /// The outer error is the database's; the inner one says what is wrong with `next`.
    pub async fn advance(&self, next: u64) -> Result<Result<(), Invalid>, StoreError> {
        let _reserving = self.reserving.lock().await;
        let settings = {
            let mut state = self.state.lock();
            let current = state.position();
            let settings = state.buffer.settings.clone();
            if let Err(why) = check_advance(&current, &settings, next) {
                return Ok(Err(Invalid::field("next", why)));
            }
            state.buffer.retire();
            settings
        };
        self.commit(|mark| numbering::advance(mark, &settings, next, unix_seconds())).await?;
        self.state.lock().failed = None;
        Ok(Ok(()))
    }
}

impl State {
    /// The mark, with `next` at the number that the next draw gets.
    fn position(&mut self) -> HighWaterMark {
        let buffered = self.buffer.current(unix_seconds).map(|block| block.position);
        buffered.unwrap_or_else(|| {
            numbering::normalized(self.mark_without_unused(), &self.buffer.settings, unix_seconds())
        })
    }

    fn mark_without_unused(&self) -> HighWaterMark {
        let mut mark = self.mark;
        numbering::give_back(&mut mark, self.buffer.unused());
        mark
    }
}

pub fn preview(mut mark: HighWaterMark, settings: &Allocator) -> Vec<u64> {
    const SHOWN: usize = 3;
    mark.needs_advance = false;
    let blocks = std::iter::from_fn(|| {
        numbering::reserve(&mut mark, settings, settings.block_size, unix_seconds()).ok()
    });
    blocks.flat_map(|block| block.first..block.end).take(SHOWN).collect()
}

fn check_advance(current: &HighWaterMark, settings: &Allocator, next: u64) -> Result<(), String> {
    let least =
        if numbering::may_start_over(current, settings) { settings.min } else { current.next };
    if next < least {
        let fix = match current.needs_advance {
            true => format!(
                "the backup stood at {}, and more may have been issued since: give a number past the last ID in use",
                current.next
            ),
            false => format!("give {least} or more"),
        };
        return Err(format!("would move the mark backwards; {fix}"));
    }
    if next > settings.max {
        return Err(format!("is above max; give {} or less, or raise max", settings.max));
    }
    Ok(())
}
