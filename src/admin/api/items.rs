//! `/api/v1/KIND` and `/api/v1/KIND/NAME`, alike for all six kinds.

use std::sync::Arc;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    admin::{
        Problem, Shared, Web,
        collection::{Collection, Saved},
        extract::{Fields, Named, entity_tags, etag},
        guard::User,
    },
    config::{Allocator, Caller, ConnectionRule, Digest, FlowRule, Invalid, Kind, Token, Upstream},
    control::Expect,
};

type Reply = Result<Response, Problem>;

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
}

#[derive(Serialize, ToSchema)]
struct NewToken {
    #[serde(flatten)]
    #[schema(value_type = Token)]
    fields: Value,
    /// The secret. It is shown this once, and stored hashed.
    token: String,
}

fn list(collection: Collection, web: &Web, user: &User) -> Reply {
    collection.check_read(&user.author)?;
    let snapshot = web.control.snapshot();
    let items = collection.names(&snapshot).into_iter().map(|name| collection.get(&snapshot, name));
    Ok(Json(List { items: items.collect::<Result<_, _>>()? }).into_response())
}

fn read(collection: Collection, web: &Web, user: &User, name: &str) -> Reply {
    collection.check_read(&user.author)?;
    let fields = collection.get(&web.control.snapshot(), name)?;
    Ok((etag(Digest::tag_of(&fields)), Json(fields)).into_response())
}

async fn save(
    collection: Collection,
    web: &Web,
    user: &User,
    fields: &Value,
    expect: Expect,
) -> Reply {
    let Saved { name, fields, created, secret } =
        collection.save(web, &user.author, fields, expect).await?;
    let tag = etag(Digest::tag_of(&fields));
    let body = match secret {
        Some(token) => json!(NewToken { fields, token }),
        None => fields,
    };
    let location =
        created.then(|| [(header::LOCATION, format!("/api/v1/{}/{name}", collection.slug()))]);
    let status = if created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, tag, location, Json(body)).into_response())
}

fn with_name(mut fields: Value, name: String) -> Result<Value, Invalid> {
    if let Some(object) = fields.as_object_mut()
        && object
            .insert("name".into(), name.clone().into())
            .is_some_and(|given| !given.is_null() && given != name)
    {
        return Err(Invalid::field("name", "differs from the name in the path; leave it out"));
    }
    Ok(fields)
}

fn expectation(headers: &HeaderMap) -> Expect {
    let is_any = |tags: &[String]| tags.iter().any(|tag| tag == "*");
    match entity_tags(headers, header::IF_MATCH) {
        tags if is_any(&tags) => Expect::Something,
        tags if !tags.is_empty() => Expect::OneOf(tags),
        _ if is_any(&entity_tags(headers, header::IF_NONE_MATCH)) => Expect::Nothing,
        _ => Expect::Anything,
    }
}

/// OpenAPI needs a function for each operation, with its own path and types.
macro_rules! collections {
    ($($module:ident: $collection:expr, $tag:literal, $all:literal, $one:literal, $type:ident, $new:ident,
       [$list:ident, $create:ident, $read:ident, $put:ident, $delete:ident];)*) => {
        $(mod $module {
            use super::*;

            /// List them, by name.
            #[utoipa::path(get, path = $all, tag = $tag, responses((status = 200, description = "All of them", body = List<$type>)))]
            pub async fn $list(web: Shared, user: User) -> Reply {
                list($collection, &web, &user)
            }

            /// Create one.
            #[utoipa::path(post, path = $all, tag = $tag, request_body = $type,
                responses((status = 201, description = "Created, with defaults filled in", body = $new)))]
            pub async fn $create(web: Shared, user: User, Fields(fields): Fields) -> Reply {
                save($collection, &web, &user, &fields, Expect::NewName).await
            }

            /// Read one.
            #[utoipa::path(get, path = $one, tag = $tag, params(("name" = String, Path)),
                responses((status = 200, description = "The item", body = $type, headers(("ETag" = String)))))]
            pub async fn $read(web: Shared, user: User, Named(name): Named) -> Reply {
                read($collection, &web, &user, &name)
            }

            /// Create or replace one. The body may leave out `name`.
            #[utoipa::path(put, path = $one, tag = $tag, request_body = $type,
                params(("name" = String, Path), ("If-Match" = Option<String>, Header, nullable = false)),
                responses((status = 200, description = "Replaced", body = $type), (status = 201, description = "Created", body = $new)))]
            pub async fn $put(web: Shared, user: User, Named(name): Named, headers: HeaderMap, Fields(fields): Fields) -> Reply {
                save($collection, &web, &user, &with_name(fields, name)?, expectation(&headers)).await
            }

            /// Delete one.
            #[utoipa::path(delete, path = $one, tag = $tag,
                params(("name" = String, Path), ("If-Match" = Option<String>, Header, nullable = false)),
                responses((status = 204, description = "Deleted")))]
            pub async fn $delete(web: Shared, user: User, Named(name): Named, headers: HeaderMap) -> Reply {
                $collection.delete(&web, &user.author, name, expectation(&headers)).await?;
                Ok(StatusCode::NO_CONTENT.into_response())
            }
        })*

        pub fn routes() -> OpenApiRouter<Arc<Web>> {
            OpenApiRouter::new()$(
                .routes(routes!($module::$list, $module::$create))
                .routes(routes!($module::$read, $module::$put, $module::$delete))
            )*
        }
    };
}

collections! {
    upstreams: Collection::Config(Kind::Upstream), "upstreams",
        "/api/v1/upstreams", "/api/v1/upstreams/{name}", Upstream, Upstream,
        [list_upstreams, create_upstream, read_upstream, put_upstream, delete_upstream];
    connection_rules: Collection::Config(Kind::ConnectionRule), "connection-rules",
        "/api/v1/connection-rules", "/api/v1/connection-rules/{name}", ConnectionRule, ConnectionRule,
        [list_connection_rules, create_connection_rule, read_connection_rule, put_connection_rule,
         delete_connection_rule];
    flow_rules: Collection::Config(Kind::FlowRule), "flow-rules",
        "/api/v1/flow-rules", "/api/v1/flow-rules/{name}", FlowRule, FlowRule,
        [list_flow_rules, create_flow_rule, read_flow_rule, put_flow_rule, delete_flow_rule];
    allocators: Collection::Config(Kind::Allocator), "allocators",
        "/api/v1/allocators", "/api/v1/allocators/{name}", Allocator, Allocator,
        [list_allocators, create_allocator, read_allocator, put_allocator, delete_allocator];
    callers: Collection::Config(Kind::Caller), "callers",
        "/api/v1/callers", "/api/v1/callers/{name}", Caller, Caller,
        [list_callers, create_caller, read_caller, put_caller, delete_caller];
    tokens: Collection::Tokens, "tokens",
        "/api/v1/tokens", "/api/v1/tokens/{name}", Token, NewToken,
        [list_tokens, create_token, read_token, put_token, delete_token];
}
