use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep};

use super::exchange::Exchange;
use crate::telemetry::{CallRecord, Outcome};

/// All that a call holds. Dropping it closes the socket, frees the slots and counts `aborted`.
pub struct Held {
    pub exchange: Box<Exchange>,
    pub record: CallRecord,
}

/// An upstream's reply on its way to the caller. What the call holds is freed when it ends.
pub struct ReplyBody {
    body: Incoming,
    held: Option<Held>,
    outcome: Outcome,
    max_silence: Duration,
    /// Made only once the body has to be waited for.
    silence: Option<Pin<Box<Sleep>>>,
    is_silent: bool,
    error: Option<io::Error>,
}

impl ReplyBody {
    pub(super) fn new(body: Incoming, held: Held, outcome: Outcome, max_silence: Duration) -> Self {
        let mut reply = Self { held: Some(held), outcome, max_silence, ..Self::bare(body) };
        if reply.body.is_end_stream() {
            reply.finish();
        }
        reply
    }

    /// A body that holds nothing, for a reply whose call goes on as a tunnel.
    pub(super) fn bare(body: Incoming) -> Self {
        let (outcome, max_silence) = (Outcome::Success, Duration::ZERO);
        Self {
            body,
            held: None,
            outcome,
            max_silence,
            silence: None,
            is_silent: false,
            error: None,
        }
    }

    fn finish(&mut self) {
        let Some(Held { exchange, mut record }) = self.held.take() else { return };
        let Exchange { lease, permit, upload } = *exchange;
        let (admitted, now) = (permit.admitted(), Instant::now());
        if upload.is_whole() {
            lease.keep_socket(now)
        } else {
            drop(lease)
        }
        drop(permit);
        record.took = Some(now - admitted);
        record.end(self.outcome);
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let timer =
            self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.max_silence)));
        if !std::mem::replace(&mut self.is_silent, true) {
            timer.as_mut().reset(Instant::now() + self.max_silence);
        }
        timer.as_mut().poll(cx)
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let error = match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(Some(Err(error))) => io::Error::other(error),
            Poll::Ready(frame) => {
                let frame = frame.and_then(Result::ok);
                self.is_silent = false;
                if self.body.is_end_stream() || frame.as_ref().is_none_or(Frame::is_trailers) {
                    self.finish();
                }
                return Poll::Ready(frame.map(Ok));
            }
            Poll::Pending if self.poll_silence(cx).is_ready() => io::ErrorKind::TimedOut.into(),
            Poll::Pending => return Poll::Pending,
        };
        if let Some(Held { exchange, .. }) =
            self.held.as_mut().filter(|held| !held.exchange.upload.was_broken_by_caller())
        {
            exchange.permit.broke();
        }
        // Hyper drops what it has buffered on an error. One more turn lets it flush the headers:
        // a caller that saw none would take the call for unsent, and repeat it.
        (self.held, self.error) = (None, Some(error));
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
