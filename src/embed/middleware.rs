//! [`Weir`] as a reqwest middleware.

use http::{Extensions, header};
use reqwest::{Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error, Middleware, Next};

use super::{Outgoing, Refused, ReplyBody, Weir};
use crate::routing::Body;

/// The most that the gateway reads for a `json:` key.
const MAX_JSON: usize = 4 << 20;

#[async_trait::async_trait]
impl Middleware for Weir {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let method = request.method();
        let url = request.url();
        let outgoing = Outgoing { method, url: url.as_str(), headers: request.headers() };
        let mut exchange = match self.core.admit(&outgoing, body_of(&request)).await {
            Ok(exchange) => exchange,
            Err(refused) => {
                let reply = self.core.fall_back(&outgoing, refused).map_err(Error::middleware)?;
                return Ok(from_url(url.clone(), reply));
            }
        };
        exchange.sending();
        match next.run(request, extensions).await {
            Ok(reply) => {
                exchange.answered(reply.status());
                let url = reply.url().clone();
                let hold = |body| reqwest::Body::wrap(ReplyBody::upstream(body, exchange));
                Ok(from_url(url, http::Response::<reqwest::Body>::from(reply).map(hold)))
            }
            // Another weir's refusal says nothing about the upstream.
            Err(error) if Refused::of(&error).is_some() => Err(error),
            Err(error) => {
                exchange.broke();
                Err(error)
            }
        }
    }
}

impl Refused {
    /// The refusal in a middleware client's error, if it is one.
    pub fn of(error: &Error) -> Option<&Self> {
        match error {
            Error::Middleware(error) => error.downcast_ref(),
            Error::Reqwest(_) => None,
        }
    }
}

fn body_of(request: &Request) -> Body<'_> {
    let encoding = request.headers().get(header::CONTENT_ENCODING);
    let is_plain = encoding.is_none_or(|encoding| encoding == "identity");
    match request.body().map(reqwest::Body::as_bytes) {
        None | Some(Some([])) => Body::Other,
        Some(Some(bytes)) if is_plain && bytes.len() <= MAX_JSON => Body::Json(bytes),
        Some(_) => Body::Unreadable,
    }
}

/// reqwest takes a response's URL from an extension that only its builder can make.
fn from_url(url: Url, mut reply: http::Response<impl Into<reqwest::Body>>) -> Response {
    if let Some(extensions) = http::Response::builder().url(url).extensions_mut() {
        reply.extensions_mut().extend(std::mem::take(extensions));
    }
    reply.into()
}
