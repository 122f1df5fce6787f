mod position;

use std::{
    collections::VecDeque, ops::RangeInclusive, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{runtime::Handle, sync::oneshot, time::Instant};

pub(super) use self::position::preview;
use super::{DrawError, buffer::BlockBuffer, demand::Demand, numbering};
use crate::{
    config::{Allocator, HighWaterMark, Identity},
    store::{Store, StoreError, unix_ms},
};

/// How long a caller waits for a block.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// After a reservation fails, how long until one is tried that nobody waits for.
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct Id {
    pub value: u64,
    pub text: String,
}

/// One allocator on one node.
///
/// [`Self::draw`] takes numbers from the block buffer, and starts a refill when that runs low. A
/// refill commits a higher high-water mark before it adds the block, so every number is on disk
/// before it is issued. [`Self::give_back`] comes last, after the final draw.
pub struct Issuer {
    state: Mutex<State>,
    /// Held for each commit that changes the buffer, so that blocks arrive in order.
    reserving: tokio::sync::Mutex<()>,
    issued: Arc<IntCounter>,
    store: Store,
    /// Where commits run, away from the threads that serve calls.
    runtime: Handle,
    started: Instant,
}

struct State {
    buffer: BlockBuffer,
    /// As this node last saw it on disk.
    mark: HighWaterMark,
    demand: Demand,
    refilling: bool,
    failed: Option<(Instant, DrawError)>,
    /// Each is told when a block has come, or why none will.
    waiters: VecDeque<oneshot::Sender<Result<(), DrawError>>>,
}

impl Issuer {
    pub(super) fn new(
        settings: Arc<Allocator>,
        mark: HighWaterMark,
        issued: Arc<IntCounter>,
        store: Store,
        runtime: Handle,
    ) -> Self {
        let buffer = BlockBuffer::new(settings);
        let demand = Demand::default();
        let waiters = VecDeque::new();
        let state =
            Mutex::new(State { buffer, mark, demand, refilling: false, failed: None, waiters });
        Self {
            state,
            reserving: Default::default(),
            issued,
            store,
            runtime,
            started: Instant::now(),
        }
    }

    pub async fn draw(self: &Arc<Self>, caller: &Identity) -> Result<Id, DrawError> {
        self.when_buffered(caller, |state| {
            let value = state.buffer.take(unix_seconds)?;
            state.demand.drawn += 1;
            self.issued.inc();
            Some(Id { value, text: state.buffer.settings.text(value) })
        })
        .await
    }

    /// Returns once a number is buffered, and takes none.
    pub async fn ensure_buffered(self: &Arc<Self>, caller: &Identity) -> Result<(), DrawError> {
        self.when_buffered(caller, |state| state.buffer.current(unix_seconds).map(drop)).await
    }

    async fn when_buffered<T>(
        self: &Arc<Self>,
        caller: &Identity,
        attempt: impl Fn(&mut State) -> Option<T>,
    ) -> Result<T, DrawError> {
        let mut deadline = None;
        loop {
            let refilled = {
                let mut state = self.state.lock();
                if !state.buffer.settings.serves(caller) {
                    return Err(DrawError::Forbidden);
                }
                if let Some(result) = attempt(&mut state) {
                    self.refill_if_due(&mut state);
                    return Ok(result);
                }
                // An exhausted allocator must not cost a commit for every call that it refuses.
                if let Some((at, error)) = &state.failed
                    && *error != DrawError::Unavailable
                    && at.elapsed() < RETRY_AFTER
                {
                    return Err(error.clone());
                }
                let (waiter, refilled) = oneshot::channel();
                state.waiters.push_back(waiter);
                self.refill_if_due(&mut state);
                refilled
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + MAX_WAIT);
            let answer = Box::pin(tokio::time::timeout_at(deadline, refilled)).await;
            answer.ok().and_then(Result::ok).unwrap_or(Err(DrawError::Unavailable))?;
        }
    }

    fn refill_if_due(self: &Arc<Self>, state: &mut State) {
        let may_retry = || state.failed.as_ref().is_none_or(|(at, _)| at.elapsed() >= RETRY_AFTER);
        if !state.refilling
            && state.buffer.wants_block()
            && (!state.waiters.is_empty() || may_retry())
        {
            state.refilling = true;
            self.runtime.spawn(self.clone().refill());
        }
    }

    async fn refill(self: Arc<Self>) {
        let _reserving = self.reserving.lock().await;
        let (settings, size) = {
            let State { buffer, demand, waiters, .. } = &mut *self.state.lock();
            let size = demand.block_size(&buffer.settings, waiters.len(), self.started.elapsed());
            (buffer.settings.clone(), size)
        };
        let commit = self.commit(|mark| numbering::reserve(mark, &settings, size, unix_seconds()));
        // A panic must not leave `refilling` set, or no block would ever come again.
        let reserved = match AssertUnwindSafe(commit).catch_unwind().await {
            Ok(Ok(block)) => block.map_err(DrawError::from),
            Ok(Err(error)) => Err(unavailable(&settings, &error)),
            Err(_) => Err(DrawError::Unavailable),
        };

        let mut state = self.state.lock();
        let mut answer = reserved.map(|block| state.buffer.receive(block, &settings));
        if !state.buffer.settings.numbers_like(&settings) {
            // What the old settings ran into says nothing of the new ones: the waiters ask again.
            answer = Ok(());
        }
        state.refilling = false;
        state.failed = answer.clone().err().map(|error| (Instant::now(), error));
        for waiter in state.waiters.drain(..) {
            let _ = waiter.send(answer.clone());
        }
    }

    /// Gives back unused blocks and takes one step, in one commit.
    async fn commit<T>(&self, step: impl FnOnce(&mut HighWaterMark) -> T) -> Result<T, StoreError> {
        let (name, unused) = {
            let buffer = &mut self.state.lock().buffer;
            (buffer.settings.name.clone(), buffer.take_unused())
        };
        let (result, mark) = self
            .store
            .move_mark(&name, |mark, _| {
                numbering::give_back(mark, &unused);
                (step(mark), *mark)
            })
            .await?;
        self.observe_mark(mark);
        Ok(result)
    }

    fn observe_mark(&self, mark: HighWaterMark) {
        let mut state = self.state.lock();
        if mark.serial >= state.mark.serial {
            state.mark = mark;
        }
    }

    /// A range for the caller to issue from. It costs a commit, and leaves the buffer alone.
    pub async fn lease_block(
        self: &Arc<Self>,
        caller: &Identity,
        size: Option<u64>,
    ) -> Result<RangeInclusive<u64>, DrawError> {
        let settings = self.state.lock().buffer.settings.clone();
        let most = settings.largest_lease();
        let size = size.unwrap_or(settings.block_size.min(most));
        if !settings.serves(caller) {
            return Err(DrawError::Forbidden);
        } else if settings.starts_over() {
            return Err(DrawError::StartsOver);
        } else if !(1..=most).contains(&size) {
            return Err(DrawError::BlockSize(most));
        }
        // By the stored settings, so that an edit that adds a cycle cannot slip in between.
        let step = move |mark: &mut HighWaterMark, stored: Option<&Allocator>| match stored {
            None => Err(DrawError::Unknown),
            Some(stored) if stored.starts_over() => Err(DrawError::StartsOver),
            Some(stored) => {
                Ok((numbering::lease_block(mark, stored, size, unix_seconds())?, *mark))
            }
        };
        let issuer = self.clone();
        let leased = self.runtime.spawn(async move {
            let committed =
                tokio::time::timeout(MAX_WAIT, issuer.store.move_mark(&settings.name, step)).await;
            let committed = committed.map_err(|_| DrawError::Unavailable)?;
            let (block, mark) = committed.map_err(|error| unavailable(&settings, &error))??;
            issuer.observe_mark(mark);
            issuer.issued.inc_by(block.left());
            Ok(block.first..=block.end - 1)
        });
        leased.await.unwrap_or(Err(DrawError::Unavailable))
    }

    pub fn settings(&self) -> Arc<Allocator> {
        self.state.lock().buffer.settings.clone()
    }

    /// For a mark that another node has seen.
    pub(super) fn handle_peer_mark(&self, mark: HighWaterMark) {
        let mut state = self.state.lock();
        if mark.serial > state.mark.serial {
            state.mark = mark;
            state.buffer.follow(&mark);
        }
    }

    pub(super) fn mark(&self) -> HighWaterMark {
        self.state.lock().mark
    }

    pub(super) fn edit(self: &Arc<Self>, settings: Arc<Allocator>) {
        let mut state = self.state.lock();
        state.buffer.edit(settings);
        state.failed = None;
        if !state.buffer.unused().is_empty() {
            self.refill_if_due(&mut state);
        }
    }

    /// At a clean stop, so that it leaves no gap.
    pub(super) async fn give_back(&self) -> Result<(), StoreError> {
        let _reserving = self.reserving.lock().await;
        let has_unused = {
            let mut state = self.state.lock();
            state.buffer.retire();
            !state.buffer.unused().is_empty()
        };
        if has_unused { self.commit(|_| ()).await } else { Ok(()) }
    }
}

fn unavailable(settings: &Allocator, error: &StoreError) -> DrawError {
    tracing::error!(allocator = &*settings.name, %error, "could not reserve a block");
    DrawError::Unavailable
}

fn unix_seconds() -> i64 {
    unix_ms() / 1000
}
