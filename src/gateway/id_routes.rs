//! `/_/ids/…`

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;

use super::own_reply::OwnReply;
use crate::{
    config::{Allocator, Identity},
    egress::Failure,
    ids::{Id, Ids},
};

const JSON: &str = "application/json";

pub async fn serve<B>(
    ids: &Ids,
    request: &Request<B>,
    caller: &Identity,
) -> Result<Response<Full<Bytes>>, OwnReply> {
    let Some(route) = request.uri().path().strip_prefix("/_/ids/") else {
        let detail = "no such route; IDs are drawn at POST /_/ids/NAME";
        return Err(OwnReply::refused(StatusCode::NOT_FOUND, "destination_not_found", detail));
    };
    if request.method() != Method::POST {
        let reply = OwnReply::refused(
            StatusCode::METHOD_NOT_ALLOWED,
            "http_request_error",
            "IDs are drawn with POST",
        );
        return Err(reply.with(header::ALLOW, HeaderValue::from_static("POST")));
    }
    let drawn = async {
        if let Some(name) = route.strip_suffix("/block") {
            let issuer = ids.get(name)?;
            let block = Box::pin(issuer.lease_block(caller, size(request.uri().query()))).await?;
            let (first, last) = block.into_inner();
            let mut reply =
                reply(JSON, format!(r#"{{"key":"{name}","first":{first},"last":{last}}}"#));
            describe(&issuer.settings(), reply.headers_mut());
            return Ok(reply);
        }
        let Id { value, text } = ids.get(route)?.draw(caller).await?;
        if wants_text(request.headers()) {
            return Ok(reply("text/plain; charset=utf-8", text));
        }
        let mut digits = itoa::Buffer::new();
        Ok(reply(
            JSON,
            [
                r#"{"key":""#,
                route,
                r#"","value":"#,
                digits.format(value),
                r#","text":""#,
                &text,
                r#""}"#,
            ]
            .concat(),
        ))
    };
    drawn.await.map_err(|error| OwnReply::of_failure(Failure::Id(error), None))
}

/// Tells a block's holder how to write its IDs, and how large a block is worth asking for.
fn describe(allocator: &Allocator, headers: &mut HeaderMap) {
    let largest = allocator.grown_block().min(allocator.largest_lease());
    headers.insert("outweir-largest-block", largest.into());
    if let Some(width) = allocator.width {
        headers.insert("outweir-id-width", width.into());
    }
    if let Some(prefix) = HeaderValue::from_str(&allocator.prefix).ok().filter(|it| !it.is_empty())
    {
        headers.insert("outweir-id-prefix", prefix);
    }
}

/// Any other query counts as 0, which is refused with the sizes that would do.
fn size(query: Option<&str>) -> Option<u64> {
    let query = query.filter(|query| !query.is_empty())?;
    Some(query.strip_prefix("size=").and_then(|size| size.parse().ok()).unwrap_or(0))
}

/// Only when text is named first: axios, for one, accepts `application/json, text/plain, */*`.
fn wants_text(headers: &HeaderMap) -> bool {
    let first =
        headers.get(header::ACCEPT).and_then(|accept| accept.as_bytes().get(.."text/plain".len()));
    first.is_some_and(|first| first.eq_ignore_ascii_case(b"text/plain"))
}

fn reply(content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
