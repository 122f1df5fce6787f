//! Changes what hyper writes, where hyper has no setting for it: the spelling of a header, trailers
//! that were not declared, and its own bare replies.
//!
//! It relies on two things. Hyper flushes a stream only when its own buffer is empty, and it offers
//! the same bytes again after a write that was not ready.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// It is given the first piece of a write, and gives the bytes to write in its place, if any.
pub type Rewrite = Box<dyn FnOnce(&[u8]) -> Option<Vec<u8>> + Send>;

/// The handle through which a [`Rewriter`] is told what to change.
#[derive(Clone, Default)]
pub struct Rewrites(Arc<Shared>);

/// The flags let a write or a flush skip the lock when there is nothing to do.
#[derive(Default)]
struct Shared {
    has_next: AtomicBool,
    has_deferred: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    next: Option<Rewrite>,
    deferred: Option<Rewrite>,
    waiting: Option<Waker>,
}

impl Rewrites {
    pub fn on_next_write(&self, rewrite: Rewrite) {
        self.update(|queue| queue.next = Some(rewrite));
    }

    /// For the first write after all that hyper has buffered so far.
    pub fn after_flush(&self, rewrite: Rewrite) {
        self.update(|queue| queue.deferred = Some(rewrite));
    }

    /// It is ready once the rewrite given to [`Self::after_flush`] is next.
    pub fn poll_flushed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut queue = self.0.queue.lock();
        if queue.deferred.is_none() {
            return Poll::Ready(());
        }
        queue.waiting = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn clear(&self) {
        self.update(|queue| *queue = Queue::default());
    }

    fn take_next(&self) -> Option<Rewrite> {
        if !self.0.has_next.load(Relaxed) {
            return None;
        }
        self.update(|queue| queue.next.take())
    }

    fn flushed(&self) {
        if !self.0.has_deferred.load(Relaxed) {
            return;
        }
        let waiting = self.update(|queue| {
            queue.next = queue.deferred.take();
            queue.waiting.take()
        });
        if let Some(waker) = waiting {
            waker.wake();
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.0.queue.lock();
        let result = change(&mut queue);
        self.0.has_next.store(queue.next.is_some(), Relaxed);
        self.0.has_deferred.store(queue.deferred.is_some(), Relaxed);
        result
    }
}

/// A stream, directly beneath hyper, that applies [`Rewrites`].
pub struct Rewriter<S> {
    stream: S,
    rewrites: Rewrites,
    replacement: Option<Replacement>,
}

struct Replacement {
    bytes: Vec<u8>,
    written: usize,
    /// How many of hyper's bytes it stands for.
    replaces: usize,
}

impl<S> Rewriter<S> {
    pub fn new(stream: S, rewrites: Rewrites) -> Self {
        Self { stream, rewrites, replacement: None }
    }
}

impl Replacement {
    /// Hyper hears of no progress until all of the replacement is written.
    fn poll_write(
        &mut self,
        mut stream: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut following: SmallVec<[IoSlice<'_>; 8]> = pieces.into();
        let mut following = &mut following[..];
        let offered = following.iter().map(|piece| piece.len()).sum();
        IoSlice::advance_slices(&mut following, self.replaces.min(offered));
        while self.written < self.bytes.len() {
            let mut all = SmallVec::<[IoSlice<'_>; 8]>::new();
            all.push(IoSlice::new(&self.bytes[self.written..]));
            all.extend_from_slice(following);
            match ready!(stream.as_mut().poll_write_vectored(cx, &all))? {
                0 => return Poll::Ready(Ok(0)),
                count => self.written += count,
            }
        }
        Poll::Ready(Ok(self.replaces + (self.written - self.bytes.len())))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Rewriter<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Rewriter<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.replacement.is_none()
            && let Some(first) = pieces.first()
            && let Some(rewrite) = this.rewrites.take_next()
        {
            this.replacement = rewrite(first).map(|bytes| Replacement {
                bytes,
                written: 0,
                replaces: first.len(),
            });
        }
        let stream = Pin::new(&mut this.stream);
        let Some(replacement) = &mut this.replacement else {
            return stream.poll_write_vectored(cx, pieces);
        };
        let written = ready!(replacement.poll_write(stream, cx, pieces));
        this.replacement = None;
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.rewrites.flushed();
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn only_the_chosen_piece_is_replaced_however_the_writes_are_split() {
        for room in 1..30 {
            let (near, mut far) = duplex(room);
            let rewrites = Rewrites::default();
            let mut stream = Rewriter::new(near, rewrites.clone());
            let write = async move {
                rewrites.after_flush(Box::new(|piece| Some([b"<", piece, b">"].concat())));
                for _ in 0..3 {
                    let mut pieces = Buf::chain(&b"head"[..], &b"body "[..]);
                    stream.write_all_buf(&mut pieces).await.unwrap();
                    stream.flush().await.unwrap();
                }
            };
            let mut text = String::new();
            tokio::join!(write, far.read_to_string(&mut text)).1.unwrap();
            assert_eq!(text, "headbody <head>body headbody ", "{room}");
        }
    }
}
