//! Adds the call's ID. One is buffered before admission, and is drawn only when the call has its
//! stream, so a call that is refused uses none.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use super::Context;
use crate::{
    egress::Target,
    ids::{DrawError, Issuer},
};

/// The issuer of the stamp that a call is yet to get, if it is to get one.
pub struct PendingStamp(Option<Arc<Issuer>>);

impl PendingStamp {
    pub async fn prepare(cx: &mut Context<'_>) -> Result<Self, DrawError> {
        let Some(stamp) = cx.target.stamp() else { return Ok(Self(None)) };
        let own = cx.request.headers().get(&stamp.header_name);
        if let Some(own) = own.filter(|own| !own.is_empty()) {
            // This copies it, so that it does not keep the request's buffer alive.
            cx.stamp = HeaderValue::from_bytes(own.as_bytes()).ok();
            return Ok(Self(None));
        }
        let issuer = cx.egress.ids.get(&stamp.allocator)?;
        Box::pin(issuer.ensure_buffered(&cx.target.call.caller)).await?;
        Ok(Self(Some(issuer)))
    }

    /// A second call draws nothing, so a request keeps its ID on another stream.
    pub async fn add(&mut self, cx: &mut Context<'_>) -> Result<(), DrawError> {
        let Some((issuer, stamp)) = self.0.take().zip(cx.target.stamp()) else { return Ok(()) };
        let id = Box::pin(issuer.draw(&cx.target.call.caller)).await?;
        let id = HeaderValue::try_from(id.text).map_err(|_| DrawError::Unavailable)?;
        cx.request.headers_mut().insert(&stamp.header_name, id.clone());
        cx.stamp = Some(id);
        cx.has_drawn_stamp = true;
        Ok(())
    }
}

/// Gives a request the stamp of an earlier attempt, so that no new one is drawn.
pub fn reuse(target: &Target, id: &Option<HeaderValue>, headers: &mut HeaderMap) {
    if let Some((stamp, id)) = target.stamp().zip(id.clone()) {
        headers.insert(&stamp.header_name, id);
    }
}
