use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use rust_embed::Embed;

use super::{
    Problem,
    extract::{Named, entity_tags, etag},
};

#[derive(Embed)]
#[folder = "static"]
struct Assets;

pub async fn file(Named(name): Named, headers: HeaderMap) -> Result<Response, Problem> {
    let file = Assets::get(&name)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such file"))?;
    let tag = hex::encode(&file.metadata.sha256_hash()[..10]);
    let caching = (etag(&tag), [(header::CACHE_CONTROL, "no-cache")]);
    if entity_tags(&headers, header::IF_NONE_MATCH).contains(&tag) {
        return Ok((StatusCode::NOT_MODIFIED, caching, ()).into_response());
    }
    Ok((caching, [(header::CONTENT_TYPE, file.metadata.mimetype().to_owned())], file.data)
        .into_response())
}
