//! Fetching blocks ahead of need.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{Id, buffer::BlockBuffer};
use crate::{
    config::{Allocator, Name},
    embed::{
        Error, Remote,
        background::Backoff,
        remote::{json, send, strange_reply},
    },
};

/// A block is sized to last about this long, which is how long an outage goes unnoticed.
const BLOCK_SECONDS: f64 = 10.0;
/// So that one burst does not take a block that a restart would waste.
const MAX_GROWTH: u64 = 16;
/// An allocator that gives no blocks is asked again after this, in case it was edited.
const SINGLY_FOR: Duration = Duration::from_secs(60);

pub struct Fetcher {
    pub buffer: BlockBuffer,
    gateway: Remote,
    pub allocator: Name,
    /// The error of the last request for a block. It changes with each.
    pub outcome: watch::Sender<Option<Error>>,
    singly_until: Mutex<Option<Instant>>,
    /// The text's prefix and width.
    format: Mutex<(String, usize)>,
}

/// What the blocks so far say about the size of the next.
#[derive(Clone, Copy)]
struct Sizing {
    least: u64,
    most: u64,
    last: u64,
    at: Instant,
    attempts: u64,
}

impl Sizing {
    fn next(&self, attempts: u64) -> u64 {
        let per_second =
            (attempts - self.attempts) as f64 / self.at.elapsed().as_secs_f64().max(1e-6);
        let wanted = ((per_second * BLOCK_SECONDS) as u64).min(self.last * MAX_GROWTH);
        wanted.max(self.least).min(self.most)
    }
}

impl Fetcher {
    pub fn new(gateway: Remote, allocator: Name) -> Self {
        let (buffer, outcome, singly_until, format) = Default::default();
        Self { buffer, gateway, allocator, outcome, singly_until, format }
    }

    pub async fn run(self: Arc<Self>) {
        let mut sizing = None;
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        loop {
            while self.buffer.is_low() && !self.draws_singly() {
                let error = self.fetch(&mut sizing).await.err();
                let status = error.as_ref().map(Error::status);
                self.outcome.send_replace(error);
                match status {
                    None => backoff.reset(),
                    Some(None | Some(500..)) => backoff.pause().await,
                    // That will not pass by itself, so only another draw asks again.
                    Some(_) => {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        break;
                    }
                }
            }
            self.buffer.wanted.notified().await;
        }
    }

    async fn fetch(&self, sizing: &mut Option<Sizing>) -> Result<(), Error> {
        let at = Instant::now();
        let attempts = self.buffer.attempts();
        let mut request = self.gateway.ids(&format!("{}/block", self.allocator));
        if let Some(sizing) = sizing {
            request = request.query(&[("size", sizing.next(attempts))]);
        }
        let response = match send(request).await {
            Ok(response) => response,
            // It cycles, resets or is exhausted. A single draw tells which.
            Err(error) if error.status() == Some(409) => {
                *self.singly_until.lock() = Some(at + SINGLY_FOR);
                return Ok(());
            }
            // Its range has shrunk. The next request leaves the size to the server.
            Err(error) if error.status() == Some(422) && sizing.take().is_some() => return Ok(()),
            Err(error) => return Err(error),
        };
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let number = |name| header(name).and_then(|text| text.parse::<u8>().ok());
        let prefix = header("outweir-id-prefix").unwrap_or_default().to_owned();
        let format = (prefix, number("outweir-id-width").unwrap_or(0).into());
        let most = header("outweir-largest-block").and_then(|text| text.parse::<u64>().ok());

        let block = json(response).await?;
        let range = block["first"].as_u64().zip(block["last"].as_u64());
        let range = range.and_then(|(first, last)| Some((first, last.checked_sub(first)?)));
        let (first, span) =
            range.filter(|(_, span)| *span < Allocator::LARGEST_BLOCK).ok_or_else(strange_reply)?;
        let size = span + 1;
        let least = sizing.map_or(size, |sizing| sizing.least);
        *sizing = Some(Sizing { least, most: most.unwrap_or(size), last: size, at, attempts });
        *self.format.lock() = format;
        self.buffer.add(first, size);
        Ok(())
    }

    pub fn draws_singly(&self) -> bool {
        self.singly_until.lock().is_some_and(|until| Instant::now() < until)
    }

    pub async fn draw_singly(self: Arc<Self>) -> Result<Id, Error> {
        let response = send(self.gateway.ids(&self.allocator)).await.inspect_err(|error| {
            if error.status() == Some(409) {
                // It is exhausted, and will give blocks again if its `max` is raised.
                *self.singly_until.lock() = None;
            }
        });
        let id = json(response?).await?;
        let id = id["value"].as_u64().zip(id["text"].as_str());
        id.map(|(value, text)| Id { value, text: text.into() }).ok_or_else(strange_reply)
    }

    pub fn text(&self, value: u64) -> String {
        let (prefix, width) = &*self.format.lock();
        format!("{prefix}{value:0width$}")
    }
}
