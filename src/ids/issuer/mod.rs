mod position;

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{runtime::Handle, sync::oneshot, time::Instant};

pub(super) use self::position::preview;
use super::{DrawError, demand::Demand, hand::Hand, numbering};
use crate::{
    config::{Allocator, Identity, Mark},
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

/// One allocator: draws come from memory, and a task of its own keeps blocks coming.
pub struct Issuer {
    state: Mutex<State>,
    /// Held for each commit that changes the hand, so that blocks arrive in order.
    reserving: tokio::sync::Mutex<()>,
    issued: Arc<IntCounter>,
    store: Store,
    /// Where commits run, away from the threads that serve calls.
    runtime: Handle,
    started: Instant,
}

struct State {
    hand: Hand,
    /// As this node last saw it on disk.
    mark: Mark,
    demand: Demand,
    refilling: bool,
    failed: Option<(Instant, DrawError)>,
    /// Each is told when a block has come, or why none will.
    waiters: VecDeque<oneshot::Sender<Result<(), DrawError>>>,
}

impl Issuer {
    pub(super) fn new(
        settings: Arc<Allocator>,
        mark: Mark,
        issued: Arc<IntCounter>,
        store: Store,
        runtime: Handle,
    ) -> Self {
        let (hand, demand, waiters) = (Hand::new(settings), Demand::default(), VecDeque::new());
        let state =
            Mutex::new(State { hand, mark, demand, refilling: false, failed: None, waiters });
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
        self.when_stocked(caller, |state| {
            let value = state.hand.take(unix_seconds)?;
            state.demand.drawn += 1;
            self.issued.inc();
            Some(Id { value, text: state.hand.settings.text(value) })
        })
        .await
    }

    /// Returns once a number is in hand, and takes none.
    pub async fn stock(self: &Arc<Self>, caller: &Identity) -> Result<(), DrawError> {
        self.when_stocked(caller, |state| state.hand.present(unix_seconds).map(drop)).await
    }

    async fn when_stocked<T>(
        self: &Arc<Self>,
        caller: &Identity,
        attempt: impl Fn(&mut State) -> Option<T>,
    ) -> Result<T, DrawError> {
        let mut deadline = None;
        loop {
            let stocked = {
                let mut state = self.state.lock();
                if !state.hand.settings.serves(caller) {
                    return Err(DrawError::Forbidden);
                }
                if let Some(result) = attempt(&mut state) {
                    self.refill_if_due(&mut state);
                    return Ok(result);
                }
                // An exhausted allocator must not cost a commit for every call that it refuses.
                if let Some((at, dry)) = &state.failed
                    && *dry != DrawError::Unavailable
                    && at.elapsed() < RETRY_AFTER
                {
                    return Err(dry.clone());
                }
                let (tell, stocked) = oneshot::channel();
                state.waiters.push_back(tell);
                self.refill_if_due(&mut state);
                stocked
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + MAX_WAIT);
            let answer = Box::pin(tokio::time::timeout_at(deadline, stocked)).await;
            answer.ok().and_then(Result::ok).unwrap_or(Err(DrawError::Unavailable))?;
        }
    }

    fn refill_if_due(self: &Arc<Self>, state: &mut State) {
        let rested = || state.failed.as_ref().is_none_or(|(at, _)| at.elapsed() >= RETRY_AFTER);
        if !state.refilling && state.hand.wants_block() && (!state.waiters.is_empty() || rested()) {
            state.refilling = true;
            self.runtime.spawn(self.clone().refill());
        }
    }

    async fn refill(self: Arc<Self>) {
        let _reserving = self.reserving.lock().await;
        let (settings, size) = {
            let State { hand, demand, waiters, .. } = &mut *self.state.lock();
            (
                hand.settings.clone(),
                demand.block_size(&hand.settings, waiters.len(), self.started.elapsed()),
            )
        };
        let reserved =
            self.commit(|mark| numbering::reserve(mark, &settings, size, unix_seconds())).await;
        let reserved =
            reserved.map_err(|error| unavailable(&settings, &error)).and_then(|block| Ok(block?));

        let mut state = self.state.lock();
        let mut answer = reserved.map(|block| state.hand.receive(block, &settings));
        if !state.hand.settings.numbers_like(&settings) {
            // What the old settings ran into says nothing of the new ones: the waiters ask again.
            answer = Ok(());
        }
        (state.refilling, state.failed) =
            (false, answer.clone().err().map(|error| (Instant::now(), error)));
        state.waiters.drain(..).for_each(|waiter| drop(waiter.send(answer.clone())));
    }

    /// Gives back unused blocks and takes one step, in one commit.
    async fn commit<T>(&self, step: impl FnOnce(&mut Mark) -> T) -> Result<T, StoreError> {
        let (name, unused) = {
            let hand = &mut self.state.lock().hand;
            (hand.settings.name.clone(), hand.take_unused())
        };
        let (result, mark) = self
            .store
            .move_mark(&name, |mark, _| {
                numbering::give_back(mark, &unused);
                (step(mark), *mark)
            })
            .await?;
        self.saw(mark);
        Ok(result)
    }

    fn saw(&self, mark: Mark) {
        let mut state = self.state.lock();
        if mark.serial >= state.mark.serial {
            state.mark = mark;
        }
    }

    /// A range for the caller to issue from. It costs a commit, and leaves the hand alone.
    pub async fn lend(
        self: &Arc<Self>,
        caller: &Identity,
        size: Option<u64>,
    ) -> Result<RangeInclusive<u64>, DrawError> {
        let settings = self.state.lock().hand.settings.clone();
        let most = settings.largest_loan();
        let size = size.unwrap_or(settings.block_size.min(most));
        if !settings.serves(caller) {
            return Err(DrawError::Forbidden);
        } else if settings.starts_over() {
            return Err(DrawError::StartsOver);
        } else if !(1..=most).contains(&size) {
            return Err(DrawError::BlockSize(most));
        }
        // By the stored settings, so that an edit that adds a cycle cannot slip in between.
        let step = move |mark: &mut Mark, stored: Option<&Allocator>| match stored {
            None => Err(DrawError::Unknown),
            Some(stored) if stored.starts_over() => Err(DrawError::StartsOver),
            Some(stored) => Ok((numbering::lend(mark, stored, size, unix_seconds())?, *mark)),
        };
        let issuer = self.clone();
        let lent = self.runtime.spawn(async move {
            let committed =
                tokio::time::timeout(MAX_WAIT, issuer.store.move_mark(&settings.name, step)).await;
            let committed = committed.map_err(|_| DrawError::Unavailable)?;
            let (block, mark) = committed.map_err(|error| unavailable(&settings, &error))??;
            issuer.saw(mark);
            issuer.issued.inc_by(block.left());
            Ok(block.first..=block.end - 1)
        });
        lent.await.unwrap_or(Err(DrawError::Unavailable))
    }

    pub fn settings(&self) -> Arc<Allocator> {
        self.state.lock().hand.settings.clone()
    }

    /// For a mark that another node has seen.
    pub(super) fn hear(&self, mark: Mark) {
        let mut state = self.state.lock();
        if mark.serial > state.mark.serial {
            state.mark = mark;
            state.hand.follow(&mark);
        }
    }

    pub(super) fn mark(&self) -> Mark {
        self.state.lock().mark
    }

    pub(super) fn edit(self: &Arc<Self>, settings: Arc<Allocator>) {
        let mut state = self.state.lock();
        state.hand.edit(settings);
        state.failed = None;
        if !state.hand.unused().is_empty() {
            self.refill_if_due(&mut state);
        }
    }

    /// At a clean stop, so that it leaves no gap.
    pub(super) async fn give_back(&self) -> Result<(), StoreError> {
        let _reserving = self.reserving.lock().await;
        let has_unused = {
            let mut state = self.state.lock();
            state.hand.retire();
            !state.hand.unused().is_empty()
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
