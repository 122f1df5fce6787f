//! IDs from memory.

mod buffer;
mod fetcher;

use std::{fmt, sync::Arc};

use self::fetcher::Fetcher;
use super::{Error, Remote, background::Task};

/// Unique IDs from one of a server's allocators. Clones share the same blocks.
///
/// It takes blocks ahead of need, so a draw is about one atomic increment. From an allocator that
/// cycles or resets, each draw is a request. What is left of its blocks at the end is never issued.
#[derive(Clone)]
pub struct Ids {
    fetcher: Arc<Fetcher>,
    _fetching: Arc<Task>,
}

/// An ID, and how the server writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Id {
    /// The number.
    pub value: u64,
    /// The allocator's `prefix`, then the number padded to its `width`.
    pub text: String,
}

enum Drawn {
    FromMemory(u64),
    Singly(Id),
}

impl Ids {
    /// Takes a first block from the gateway port, so that a wrong name or token shows at once.
    pub async fn connect(gateway: Remote, allocator: &str) -> Result<Self, Error> {
        let allocator = allocator.parse().map_err(|why| Error::invalid("the allocator", why))?;
        let fetcher = Arc::new(Fetcher::new(gateway, allocator));
        let mut outcome = fetcher.outcome.subscribe();
        let fetching = Task::spawn(fetcher.clone().run())?;
        next_outcome(&mut outcome).await?;
        Ok(Self { fetcher, _fetching: fetching.into() })
    }

    /// An ID if one is in memory, which is never so for an allocator that cycles or resets.
    #[inline]
    pub fn try_next(&self) -> Option<u64> {
        self.fetcher.buffer.take()
    }

    /// An ID. With none in memory it waits for one request to the server, on any executor.
    #[inline]
    pub async fn next(&self) -> Result<u64, Error> {
        if let Some(value) = self.try_next() {
            return Ok(value);
        }
        let (Drawn::FromMemory(value) | Drawn::Singly(Id { value, .. })) = self.draw().await?;
        Ok(value)
    }

    /// Like [`Self::next`], with the ID's text.
    pub async fn next_with_text(&self) -> Result<Id, Error> {
        Ok(match self.draw().await? {
            Drawn::FromMemory(value) => Id { value, text: self.fetcher.text(value) },
            Drawn::Singly(id) => id,
        })
    }

    async fn draw(&self) -> Result<Drawn, Error> {
        // Before the first try, so that a block that comes just after it is not missed.
        let mut outcome = self.fetcher.outcome.subscribe();
        loop {
            // Read first: if the try then fails, the request that it asks for is really made.
            let draws_singly = self.fetcher.draws_singly();
            if let Some(value) = self.try_next() {
                return Ok(Drawn::FromMemory(value));
            }
            if draws_singly {
                let drawing = Task::spawn(self.fetcher.clone().draw_singly())?;
                return drawing.finish().await?.map(Drawn::Singly);
            }
            next_outcome(&mut outcome).await?;
        }
    }
}

async fn next_outcome(
    outcome: &mut tokio::sync::watch::Receiver<Option<Error>>,
) -> Result<(), Error> {
    // The sender is in the fetcher, which whoever waits here holds.
    let _ = outcome.changed().await;
    outcome.borrow_and_update().as_ref().map_or(Ok(()), |error| Err(error.copy()))
}

impl fmt::Debug for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ids").field(&&*self.fetcher.allocator).finish()
    }
}
