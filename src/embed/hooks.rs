//! The user's own code in an HTTP call.

use bytes::Bytes;
use http::{HeaderMap, Method, Response};

use super::Refused;

/// An HTTP call that is about to be admitted or refused, as an extractor or a fallback sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// The request's method.
    pub method: &'a Method,
    /// The whole URL, with its query.
    pub url: &'a str,
    /// The headers that it has so far.
    pub headers: &'a HeaderMap,
}

type Extractor = dyn Fn(&Outgoing<'_>) -> Option<String> + Send + Sync;
type Fallback = dyn Fn(&Outgoing<'_>, &Refused) -> Option<Response<Bytes>> + Send + Sync;

/// The user's code. It runs only while the call holds nothing, so its panic leaks nothing.
#[derive(Default)]
pub struct Hooks {
    pub extractor: Option<Box<Extractor>>,
    pub prefix: String,
    pub fallback: Option<Box<Fallback>>,
}
