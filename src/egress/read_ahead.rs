//! Reading a JSON body before the call is admitted, within a fixed total of memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Failure;
use crate::{admission::Body, upstream::Upload};

const MAX_BODY: usize = 4 << 20;
const MAX_MEMORY: usize = 256 << 20;
const MAX_TIME: Duration = Duration::from_secs(60);
const BOM: &[u8] = b"\xef\xbb\xbf";

pub struct Memory(Arc<Semaphore>);

impl Default for Memory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_MEMORY)))
    }
}

/// A body, and as much of it as has been read.
pub struct ReadAhead {
    bytes: Vec<u8>,
    trailers: Option<Frame<Bytes>>,
    rest: Option<Incoming>,
    memory: Option<OwnedSemaphorePermit>,
    is_unreadable: bool,
    /// Whether it stopped because other bodies fill the memory.
    pub is_crowded_out: bool,
}

impl ReadAhead {
    /// Stops as soon as the body proves too large or too slow, or no JSON object. With
    /// `reads_any`, it need not be one.
    pub async fn read(
        body: Incoming,
        headers: &HeaderMap,
        memory: &Memory,
        reads_any: bool,
    ) -> Result<Self, Failure> {
        let is_encoded =
            headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        let is_unreadable = is_encoded || body.size_hint().lower() > MAX_BODY as u64;
        let mut ahead = Self {
            bytes: Vec::new(),
            trailers: None,
            rest: Some(body),
            memory: None,
            is_unreadable,
            is_crowded_out: false,
        };
        match tokio::time::timeout(MAX_TIME, ahead.fill(memory, reads_any)).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return Err(Failure::BodyUnread),
            // The call goes on like one with a large body, so the memory is not held for good.
            Err(_) => ahead.is_unreadable = true,
        }
        Ok(ahead)
    }

    async fn fill(&mut self, memory: &Memory, reads_any: bool) -> hyper::Result<()> {
        let mut may_be_json = None;
        while !self.is_unreadable
            && (reads_any || may_be_json != Some(false))
            && let Some(rest) = &mut self.rest
        {
            let data = match rest.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => data,
                ending => {
                    (self.trailers, self.rest) = (ending.and_then(Result::err), None);
                    break;
                }
            };
            self.bytes.extend_from_slice(&data);
            // Each piece is paid for as it comes, so a slow sender holds only what it has sent.
            match (memory.0.clone().try_acquire_many_owned(data.len() as u32), &mut self.memory) {
                (Ok(more), Some(held)) => held.merge(more),
                (Ok(first), None) => self.memory = Some(first),
                (Err(_), _) => self.is_crowded_out = true,
            }
            self.is_unreadable = self.is_crowded_out || self.bytes.len() > MAX_BODY;
            let first = data.iter().find(|byte| !byte.is_ascii_whitespace() && !BOM.contains(byte));
            may_be_json = may_be_json.or(first.map(|byte| *byte == b'{'));
        }
        Ok(())
    }

    pub fn body(&self) -> Body<'_> {
        match self.rest {
            _ if self.is_unreadable => Body::Unreadable,
            Some(_) => Body::Other,
            None => Body::Json(self.bytes.strip_prefix(BOM).unwrap_or(&self.bytes)),
        }
    }

    pub fn into_upload(mut self) -> Upload {
        self.bytes.shrink_to_fit();
        let data = (!self.bytes.is_empty()).then(|| Frame::data(self.bytes.into()));
        Upload::resumed(
            VecDeque::from_iter(data.into_iter().chain(self.trailers)),
            self.rest,
            self.memory,
        )
    }
}
