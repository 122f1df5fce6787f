use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::exchange::Exchange;

/// A reply's body, which holds the call's slots until it ends or is dropped.
pub struct ReplyBody<B> {
    source: Source<B>,
    exchange: Option<Exchange>,
}

enum Source<B> {
    Upstream(Pin<Box<B>>),
    Fallback(Bytes),
}

impl<B: Body> ReplyBody<B> {
    pub(super) fn upstream(body: B, exchange: Exchange) -> Self {
        // Nobody need poll an empty body.
        let exchange = (!body.is_end_stream()).then_some(exchange);
        Self { source: Source::Upstream(Box::pin(body)), exchange }
    }

    pub(super) fn fallback(bytes: Bytes) -> Self {
        Self { source: Source::Fallback(bytes), exchange: None }
    }
}

impl<B: Body<Data = Bytes>> Body for ReplyBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { source, exchange } = self.get_mut();
        let body = match source {
            Source::Upstream(body) => body,
            Source::Fallback(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Source::Fallback(bytes) => {
                return Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))));
            }
        };
        let frame = ready!(body.as_mut().poll_frame(cx));
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => {}
            Some(Err(_)) => {
                if let Some(exchange) = exchange.take() {
                    exchange.broke();
                }
            }
            _ => *exchange = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Upstream(body) => body.is_end_stream(),
            Source::Fallback(bytes) => bytes.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Upstream(body) => body.size_hint(),
            Source::Fallback(bytes) => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}

impl<B> fmt::Debug for ReplyBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyBody").finish_non_exhaustive()
    }
}
