//! A number is at hand before admission, and is taken only when the call has its socket.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use super::Target;
use crate::{
    config::Stamp,
    ids::{DrawError, Ids, Issuer},
};

/// The stamp that a call is yet to get.
pub struct Pending<'a> {
    issuer: Arc<Issuer>,
    stamp: &'a Stamp,
}

impl<'a> Pending<'a> {
    /// `None` if the upstream has no stamp, or the call has brought its own.
    pub async fn prepare(
        ids: &Ids,
        target: &Target<'a>,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, DrawError> {
        let Some(stamp) = target.upstream.and_then(|upstream| upstream.stamp.as_ref()) else {
            return Ok(None);
        };
        if let Some(own) = headers.get(&stamp.header_name).filter(|own| !own.is_empty()) {
            // A copy, so that it does not keep the request's buffer alive.
            let _ = HeaderValue::from_bytes(own.as_bytes()).map(|own| target.stamp.set(own));
            return Ok(None);
        }
        let issuer = ids.get(&stamp.allocator)?;
        Box::pin(issuer.stock(&target.call.caller)).await?;
        Ok(Some(Self { issuer, stamp }))
    }

    /// The header's name, as the configuration spells it.
    pub fn spelling(&self) -> &'a str {
        &self.stamp.header
    }

    pub async fn apply(
        self,
        target: &Target<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), DrawError> {
        let id = Box::pin(self.issuer.draw(&target.call.caller)).await?;
        let id = HeaderValue::try_from(id.text).map_err(|_| DrawError::Unavailable)?;
        headers.insert(&self.stamp.header_name, target.stamp.get_or_init(|| id).clone());
        Ok(())
    }
}
