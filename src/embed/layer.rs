//! [`Weir`] as a tower layer.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response};
use tower::{Layer, Service, ServiceExt};

use super::{Outgoing, Refused, ReplyBody, Weir};
use crate::routing::Body;

/// An HTTP client behind a [`Weir`]. Its requests must have whole URLs.
#[derive(Clone, Debug)]
pub struct Limited<S> {
    weir: Weir,
    inner: S,
}

/// Why a call through [`Limited`] has no reply.
#[derive(Debug, thiserror::Error)]
pub enum CallError<E> {
    /// It was never sent.
    #[error(transparent)]
    Refused(Refused),
    /// The client itself failed.
    #[error(transparent)]
    Inner(E),
}

impl<S> Layer<S> for Weir {
    type Service = Limited<S>;

    fn layer(&self, inner: S) -> Limited<S> {
        Limited { weir: self.clone(), inner }
    }
}

impl<S, In, Out> Service<Request<In>> for Limited<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: http_body::Body + Send + 'static,
    Out: http_body::Body<Data = Bytes>,
{
    type Response = Response<ReplyBody<Out>>;
    type Error = CallError<S::Error>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    /// The client is made ready after admission, so that a waiting call holds nothing of it.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { weir, mut inner } = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let url = head.uri.to_string();
            let outgoing = Outgoing { method: &head.method, url: &url, headers: &head.headers };
            // A body of any type cannot be read and put back, so a `json:` key has one budget.
            let seen = if body.is_end_stream() { Body::Other } else { Body::Unreadable };
            let mut exchange = match weir.core.admit(&outgoing, seen).await {
                Ok(exchange) => exchange,
                Err(refused) => {
                    let reply = weir.core.fall_back(&outgoing, refused);
                    return Ok(reply.map_err(CallError::Refused)?.map(ReplyBody::fallback));
                }
            };
            inner.ready().await.map_err(CallError::Inner)?;
            exchange.sending();
            match inner.call(Request::from_parts(head, body)).await {
                Ok(reply) => {
                    exchange.answered(reply.status());
                    Ok(reply.map(|body| ReplyBody::upstream(body, exchange)))
                }
                Err(error) => {
                    exchange.broke();
                    Err(CallError::Inner(error))
                }
            }
        })
    }
}
