//! What is kept of a call, in case its socket turns out to have been closing.

use http::{Extensions, HeaderName, HeaderValue, Request};
use hyper::body::Body;
use smallvec::SmallVec;

use super::Target;
use crate::upstream::Upload;

pub struct Spare {
    /// Its headers. Nearly every copy is thrown away, and lines are the cheapest to make.
    lines: SmallVec<[u8; 64]>,
    /// Hyper keeps the case of the headers' names here.
    extensions: Extensions,
}

impl Spare {
    /// A body streams and is not kept, so only a call without one can be sent again.
    pub fn of(head: &Request<()>, body: &Upload) -> Option<Self> {
        (head.method().is_idempotent() && body.is_end_stream()).then(|| {
            let pieces = || {
                let headers = head.headers().iter();
                headers.flat_map(|(name, value)| {
                    [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"]
                })
            };
            let mut lines = SmallVec::with_capacity(pieces().map(<[u8]>::len).sum());
            pieces().for_each(|piece| lines.extend_from_slice(piece));
            Self { lines, extensions: head.extensions().clone() }
        })
    }

    pub fn restore(self, target: &Target<'_>) -> Request<()> {
        let header = |line: &[u8]| {
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(&value[1..]).ok())
        };
        let mut head = Request::new(());
        *head.method_mut() = target.call.method.clone();
        *head.uri_mut() = target.uri.clone();
        *head.extensions_mut() = self.extensions;
        head.headers_mut().extend(self.lines.split(|byte| *byte == b'\n').filter_map(header));
        head
    }
}
