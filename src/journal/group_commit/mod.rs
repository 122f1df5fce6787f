//! Puts many calls' writes in one transaction, and so in one disk sync.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, mpsc, oneshot, watch},
    time::{Instant, sleep, timeout_at},
};

use crate::store::{Entry, JournalWrite, StoreError, WriteKind};

/// A group waits for this many writes, or for one from each call that has lately been under way.
const WANTED_WRITES: usize = 32;
/// It waits this long for each such call, so a lone call never waits.
const DELAY_PER_CALL: Duration = Duration::from_micros(250);
const MAX_DELAY: Duration = Duration::from_millis(16);
/// How long the most calls at once are remembered.
const PEAK_PERIOD: Duration = Duration::from_secs(1);
const MAX_WRITES: usize = 500;
const MAX_REPLY_BYTES: usize = 8 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Whether the write took effect.
type Answer = Result<bool, Arc<StoreError>>;

/// The queue of writes, and the count of calls that may add to it. Each call has at most one write
/// in the queue, so the number of connections bounds it.
pub struct GroupCommit {
    queue: Queue,
    requests: Mutex<mpsc::UnboundedReceiver<Request>>,
    open_calls: watch::Sender<usize>,
    peak_calls: AtomicUsize,
}

#[derive(Clone)]
pub struct Queue(mpsc::UnboundedSender<Request>);

/// A journaled call that is under way.
pub struct OpenCall(watch::Sender<usize>);

struct Request {
    write: Arc<JournalWrite>,
    answer: Option<oneshot::Sender<Answer>>,
    /// For a call's first write: what undoes it, if its call is never told that it may be sent.
    undo: Option<Entry>,
}

impl Default for GroupCommit {
    fn default() -> Self {
        let (queue, requests) = mpsc::unbounded_channel();
        Self {
            queue: Queue(queue),
            requests: requests.into(),
            open_calls: watch::Sender::default(),
            peak_calls: 0.into(),
        }
    }
}

impl Queue {
    /// Queues a write that is tried once.
    pub fn push_first(&self, write: JournalWrite, undo: Entry) -> oneshot::Receiver<Answer> {
        self.push(write, Some(undo))
    }

    /// Queues a write that is repeated until it succeeds.
    pub fn push_last(&self, write: JournalWrite) -> oneshot::Receiver<Answer> {
        self.push(write, None)
    }

    fn push(&self, write: JournalWrite, undo: Option<Entry>) -> oneshot::Receiver<Answer> {
        let (answer, receiver) = oneshot::channel();
        let _ = self.0.send(Request { write: write.into(), answer: Some(answer), undo });
        receiver
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.send_if_modified(|calls| {
            *calls -= 1;
            *calls == 0
        });
    }
}

impl GroupCommit {
    pub fn queue(&self) -> Queue {
        self.queue.clone()
    }

    pub fn open_call(&self) -> OpenCall {
        self.open_calls.send_if_modified(|calls| {
            *calls += 1;
            self.peak_calls.fetch_max(*calls, Relaxed);
            false
        });
        OpenCall(self.open_calls.clone())
    }

    pub async fn until_idle(&self) {
        let _ = self.open_calls.subscribe().wait_for(|calls| *calls == 0).await;
    }

    pub async fn run<F>(&self, commit: impl Fn(Vec<Arc<JournalWrite>>) -> F)
    where
        F: Future<Output = Result<Vec<bool>, StoreError>>,
    {
        let mut requests = self.requests.lock().await;
        let mut peak_since = Instant::now();
        // The last writes that a failed commit has left.
        let mut backlog = Vec::new();
        // A group may fail for its size alone, so each failure halves the next.
        let mut most_writes = MAX_WRITES;
        loop {
            if backlog.is_empty() {
                most_writes = MAX_WRITES;
                let Some(first) = requests.recv().await else { return };
                if peak_since.elapsed() >= PEAK_PERIOD {
                    peak_since = Instant::now();
                    self.peak_calls.store(*self.open_calls.borrow(), Relaxed);
                }
                let group = self.gather(first, &mut requests).await;
                let _ = commit_group(group, &commit, &mut backlog).await;
                continue;
            }
            let length = group_length(&backlog).min(most_writes);
            let group = Vec::from_iter(backlog.drain(..length));
            let mut failed = Vec::new();
            let Err(error) = commit_group(group, &commit, &mut failed).await else {
                most_writes = MAX_WRITES.min(2 * most_writes);
                continue;
            };
            most_writes = length.div_ceil(2);
            backlog.splice(0..0, failed);
            // No new entry is tried while the backlog cannot be written, so it stays bounded.
            while let Ok(request) = requests.try_recv() {
                match request {
                    Request { undo: Some(_), answer, .. } => _ = tell(answer, Err(error.clone())),
                    last => backlog.push(last),
                }
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn gather(
        &self,
        first: Request,
        requests: &mut mpsc::UnboundedReceiver<Request>,
    ) -> Vec<Request> {
        let began = Instant::now();
        let mut bytes = first.write.reply.len();
        let mut group = vec![first];
        while group.len() < MAX_WRITES && bytes < MAX_REPLY_BYTES {
            let calls = self.peak_calls.load(Relaxed);
            let next = match requests.try_recv() {
                Ok(next) => Some(next),
                Err(_) if group.len() >= calls.min(WANTED_WRITES) => None,
                Err(_) => {
                    let delay = DELAY_PER_CALL.saturating_mul(calls as u32).min(MAX_DELAY);
                    timeout_at(began + delay, requests.recv()).await.ok().flatten()
                }
            };
            let Some(next) = next else { break };
            bytes += next.write.reply.len();
            group.push(next);
        }
        group
    }
}

/// How many of the first requests make one group.
fn group_length(requests: &[Request]) -> usize {
    let mut bytes = 0;
    let fits = |request: &&Request| {
        let has_room = bytes < MAX_REPLY_BYTES;
        bytes += request.write.reply.len();
        has_room
    };
    requests.iter().take(MAX_WRITES).take_while(fits).count()
}

/// Answers each request that is settled, and adds what must still be written to `backlog`.
async fn commit_group<F>(
    mut group: Vec<Request>,
    commit: &impl Fn(Vec<Arc<JournalWrite>>) -> F,
    backlog: &mut Vec<Request>,
) -> Result<(), Arc<StoreError>>
where
    F: Future<Output = Result<Vec<bool>, StoreError>>,
{
    let is_given_up =
        |it: &Request| it.undo.is_some() && it.answer.as_ref().is_none_or(|it| it.is_closed());
    group.retain(|request| !is_given_up(request));
    if group.is_empty() {
        return Ok(());
    }
    let result = commit(group.iter().map(|it| it.write.clone()).collect()).await.map_err(Arc::new);
    for (position, request) in group.into_iter().enumerate() {
        if result.is_err() && request.undo.is_none() {
            backlog.push(request);
            continue;
        }
        let answer = result.as_ref().map(|took_effect| took_effect[position]).map_err(Arc::clone);
        // A commit that failed may still have taken effect.
        let is_in_doubt = answer.is_err();
        let has_taken_effect = answer.as_ref().is_ok_and(|it| *it);
        let is_told = tell(request.answer, answer);
        if let Some(entry) = request.undo.filter(|_| is_in_doubt || (has_taken_effect && !is_told))
        {
            let write =
                JournalWrite { kind: WriteKind::Finish, entry, reply: vec![], terms: vec![] };
            backlog.push(Request { write: write.into(), answer: None, undo: None });
        }
    }
    result.map(drop)
}

/// False if nobody waits for the answer any more.
fn tell(waiter: Option<oneshot::Sender<Answer>>, answer: Answer) -> bool {
    waiter.is_some_and(|waiter| waiter.send(answer).is_ok())
}

#[cfg(test)]
mod tests;
