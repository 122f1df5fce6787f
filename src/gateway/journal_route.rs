//! `/_/journal/UPSTREAM/KEY`, where a caller reads its own entry.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use percent_encoding::percent_decode_str;

use super::own_reply::OwnReply;
use crate::{
    config::Identity,
    journal::{EntryView, Journal},
    store::EntryKey,
};

pub const PATH: &str = "/_/journal/";

pub async fn serve(
    journal: &Journal,
    request: &Request<()>,
    caller: &Identity,
) -> Result<Response<Full<Bytes>>, OwnReply> {
    let not_found =
        |detail| OwnReply::refused(StatusCode::NOT_FOUND, "destination_not_found", detail);
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let detail = "an entry is read with GET";
        let reply = OwnReply::refused(StatusCode::METHOD_NOT_ALLOWED, "http_request_error", detail);
        return Err(reply.with(header::ALLOW, HeaderValue::from_static("GET, HEAD")));
    }
    let key = read_key(request.uri().path(), caller)
        .ok_or_else(|| not_found("no such route; an entry is at GET /_/journal/UPSTREAM/KEY"))?;
    let entry = journal.entry_of(key).await;
    let entry = entry.map_err(|error| OwnReply::of_failure(error.into(), None))?;
    let entry = entry.ok_or_else(|| {
        not_found("this upstream's journal has no entry with this key from this caller")
    })?;
    let mut response =
        Response::new(Full::from(serde_json::json!(EntryView::from(entry)).to_string()));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn read_key(path: &str, caller: &Identity) -> Option<EntryKey> {
    let (upstream, key) = path.strip_prefix(PATH)?.split_once('/')?;
    let key = percent_decode_str(key).decode_utf8().ok()?;
    // PostgreSQL's text cannot hold a NUL, and no key has one.
    (!key.is_empty() && !key.contains('\0')).then(|| EntryKey {
        upstream: upstream.into(),
        caller: caller.label().into(),
        key: key.into(),
    })
}
