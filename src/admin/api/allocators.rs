//! Reads and advances an allocator's high-water mark.

use axum::Json;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    admin::{
        Problem, Shared, Web,
        collection::Collection,
        extract::{Fields, Named},
        guard::User,
    },
    config::{
        Allocator, Author, Kind,
        reading::{self, values::whole},
    },
    control::Rejection,
    ids::{AllocatorState, Issuer},
};

#[derive(ToSchema)]
struct Advance {
    /// The number that the next draw gets.
    next: u64,
}

/// Where it stands, and the forecast.
#[utoipa::path(get, path = "/api/v1/allocators/{name}/state", tag = "allocators", params(("name" = String, Path)),
    responses((status = 200, description = "Its state", body = AllocatorState)))]
pub async fn allocator_state(
    web: Shared,
    Named(name): Named,
) -> Result<Json<AllocatorState>, Problem> {
    Ok(Json(state(&web, &name)?))
}

/// Move its mark forward.
#[utoipa::path(post, path = "/api/v1/allocators/{name}/advance", tag = "allocators", params(("name" = String, Path)),
    request_body = Advance, responses((status = 200, description = "Its new state", body = AllocatorState)))]
pub async fn advance_allocator(
    web: Shared,
    user: User,
    Named(name): Named,
    Fields(fields): Fields,
) -> Result<Json<AllocatorState>, Problem> {
    advance(&web, &user.author, &name, &fields).await.map(Json)
}

pub async fn advance(
    web: &Web,
    author: &Author,
    name: &str,
    fields: &Value,
) -> Result<AllocatorState, Problem> {
    Collection::Config(Kind::Allocator).check_write(author)?;
    let issuer = issuer(web, name)?;
    let mut fields = reading::Fields::of(fields)?;
    let next = fields.required("next", "5000", whole(0..=Allocator::GREATEST));
    let Advance { next } = fields.finish(|| Some(Advance { next: next? }))?;
    issuer.advance(next).await??;
    tracing::info!(allocator = name, next, author = author.name, "allocator advanced");
    Ok(state(web, name)?)
}

/// Returns the allocator's state. Its rate includes the IDs that other nodes issue.
pub fn state(web: &Web, name: &str) -> Result<AllocatorState, Rejection> {
    let others =
        web.peers.current().iter().filter_map(|peer| Some(peer.allocators.get(name)?.1)).sum();
    Ok(issuer(web, name)?.state_with(others))
}

pub fn issuer(web: &Web, name: &str) -> Result<std::sync::Arc<Issuer>, Rejection> {
    web.ids.get(name).map_err(|_| Rejection::not_found("allocator", name))
}
