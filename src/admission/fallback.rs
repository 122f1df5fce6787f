use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use http_body_util::Full;

use crate::config::Fallback;

/// Puts a rule's fallback in place of a refusal, leaving the headers that mark it as Outweir's.
pub fn replace(refusal: &mut Response<Full<Bytes>>, Fallback { status, headers, body }: &Fallback) {
    if let Some(status) = status.and_then(|status| StatusCode::from_u16(status).ok()) {
        *refusal.status_mut() = status;
    }
    *refusal.body_mut() = Full::from(body.clone());
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok();
    let content_type = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
    refusal.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    refusal
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    for (name, text) in headers {
        // Both were checked when the rule was saved.
        if let (Ok(name), Ok(value)) =
            (HeaderName::try_from(name), HeaderValue::from_bytes(text.as_bytes()))
        {
            refusal.headers_mut().insert(name, value);
        }
    }
}
