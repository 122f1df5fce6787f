use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, StatusCode, header};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Sleep, sleep},
};

use super::{UploadProgress, progress::CONTINUE_TIMEOUT};
use crate::{
    config::headers::linear_get,
    socket::{Rewrites, with_trailers},
};

/// A request's body on its way upstream. The default is no body.
#[derive(Default)]
pub struct Upload(Option<Box<Streaming>>);

struct Streaming {
    read_ahead: VecDeque<Frame<Bytes>>,
    /// `None` once it has ended.
    rest: Option<Incoming>,
    progress: UploadProgress,
    /// The share of memory that `read_ahead` takes.
    memory: Option<OwnedSemaphorePermit>,
    step: Step,
}

enum Step {
    /// The timer starts when the head is written.
    AwaitContinue(Option<Pin<Box<Sleep>>>),
    Data,
    /// The body ends once the socket is ready to add the trailers to that end.
    Trailers(Rewrites),
}

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self::resumed(VecDeque::new(), Some(body), None)
    }

    /// A body of which a part has been read.
    pub fn resumed(
        read_ahead: VecDeque<Frame<Bytes>>,
        rest: Option<Incoming>,
        memory: Option<OwnedSemaphorePermit>,
    ) -> Self {
        if read_ahead.is_empty() && rest.as_ref().is_none_or(Body::is_end_stream) {
            return Self(None);
        }
        let progress = UploadProgress::new();
        Self(Some(Streaming { read_ahead, rest, progress, memory, step: Step::Data }.into()))
    }

    pub fn progress(&self) -> UploadProgress {
        self.0.as_ref().map(|body| body.progress.clone()).unwrap_or_default()
    }

    /// If the request expects `100 Continue`, holds the body back until the upstream sends that.
    /// Hyper tells the caller to continue when the body is first read, so the caller waits too.
    pub fn honour_expect(&mut self, head: &mut Request<()>) {
        let Some(body) = &mut self.0 else { return };
        let expectation = linear_get(head.headers(), &header::EXPECT);
        if !expectation.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            return;
        }
        body.step = Step::AwaitContinue(None);
        body.progress.await_continue();
        let progress = body.progress.clone();
        hyper::ext::on_informational(head, move |reply| {
            if reply.status() == StatusCode::CONTINUE {
                progress.proceed();
            }
        });
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.0 {
            Some(body) => body.poll_frame(cx),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|body| body.has_ended())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            None => SizeHint::with_exact(0),
            // Its headers still say how it is framed.
            Some(body) if !body.read_ahead.is_empty() => SizeHint::default(),
            Some(body) => body.rest.as_ref().map(Body::size_hint).unwrap_or_default(),
        }
    }
}

impl Streaming {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        loop {
            match &mut self.step {
                Step::AwaitContinue(timer) => {
                    if self.progress.poll_continue(cx).is_pending() {
                        let timer = timer.get_or_insert_with(|| Box::pin(sleep(CONTINUE_TIMEOUT)));
                        ready!(timer.as_mut().poll(cx));
                        self.progress.proceed();
                    }
                    self.step = Step::Data;
                }
                Step::Data => match ready!(self.poll_source(cx)) {
                    Some(Ok(frame)) => match frame.into_trailers() {
                        Ok(trailers) => {
                            self.progress.received(false);
                            let Some(rewrites) = self.progress.rewrites() else { continue };
                            rewrites.after_flush(with_trailers(trailers));
                            self.step = Step::Trailers(rewrites);
                        }
                        Err(data) => {
                            self.progress.received(self.has_ended());
                            return Poll::Ready(Some(Ok(data)));
                        }
                    },
                    Some(Err(error)) => {
                        self.progress.broken_by_caller();
                        return Poll::Ready(Some(Err(error)));
                    }
                    None => break,
                },
                Step::Trailers(rewrites) => {
                    ready!(rewrites.poll_flushed(cx));
                    break;
                }
            }
        }
        self.progress.received(true);
        Poll::Ready(None)
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(frame) = self.read_ahead.pop_front() {
            if self.read_ahead.is_empty() {
                self.memory = None;
            }
            return Poll::Ready(Some(Ok(frame)));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let frame = Pin::new(rest).poll_frame(cx);
        if frame.is_pending() {
            self.progress.await_caller();
        }
        frame
    }

    fn has_ended(&self) -> bool {
        self.read_ahead.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }
}
