//! Adds the secrets that Outweir holds for the upstream.

use http::{HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::Context;
use crate::{config::HeaderSource, egress::Failure};

/// Headers with secrets in them, read and not yet added to the request.
pub struct Credentials(SmallVec<[(HeaderName, HeaderValue); 1]>);

impl Credentials {
    pub async fn load(cx: &Context<'_>) -> Result<Self, Failure> {
        let mut headers = SmallVec::new();
        let Some(upstream) = &cx.target.upstream else { return Ok(Self(headers)) };
        for (name, source) in &upstream.headers {
            // The name was checked when the upstream was saved.
            if let HeaderSource::Secret { secret, prefix } = source
                && let Ok(name) = HeaderName::try_from(name)
            {
                headers.push((name, cx.egress.secrets.header_value(secret, prefix).await?));
            }
        }
        Ok(Self(headers))
    }

    /// They replace any that the caller sent. A second call adds nothing.
    pub fn add(&mut self, cx: &mut Context<'_>) {
        for (name, value) in self.0.drain(..) {
            // Only a header map of thousands refuses one more, and a request has at most 1,000.
            let _ = cx.request.headers_mut().try_insert(name, value);
        }
    }
}
