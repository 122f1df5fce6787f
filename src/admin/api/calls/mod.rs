//! Recent calls, filtered.

mod export;
mod lookup;
mod search;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::header;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::{
    lookup::{find, find_on_other_nodes},
    search::{Found, Search, TO_RECONCILE},
};
use crate::{
    admin::{
        Problem, Shared, Web, csv,
        extract::{Named, Params},
    },
    config::Invalid,
    traffic::{CallView, RecentCall},
};

#[derive(Serialize, ToSchema)]
pub struct CallList<'a> {
    items: Vec<CallView<'a>>,
    /// How many remembered calls fit the filters, on all pages.
    total: usize,
    /// The `cursor` of the next page, or null on the last.
    next_cursor: Option<&'a str>,
}

/// Recent calls, newest first. Unknown outcomes are kept across restarts.
#[utoipa::path(get, path = "/api/v1/calls", tag = "operations", params(Search),
    responses((status = 200, description = "The calls", content((CallList = "application/json"), (String = "application/jsonl"), (String = "text/csv")))))]
pub async fn recent_calls(
    web: Shared,
    Params(search): Params<Search>,
) -> Result<Response, Problem> {
    let shared = web.0.clone();
    web.workers.run(move || list(&shared, &search)).await?
}

/// One call's record, from whichever node served it.
#[utoipa::path(get, path = "/api/v1/calls/{request_id}", tag = "operations", params(("request_id" = String, Path)),
    responses((status = 200, description = "The record", body = CallView)))]
pub async fn one_call(web: Shared, Named(request_id): Named) -> Result<Response, Problem> {
    Ok(Json(find(&web, &request_id).await?.view()).into_response())
}

fn list(web: &Web, search: &Search) -> Result<Response, Problem> {
    let (content_type, text) = match &*search.format {
        "" | "json" => {
            let Found { calls, total, next_cursor, .. } = search.run(web, 100)?;
            let items = calls.iter().map(RecentCall::view).collect();
            let list = CallList { items, total, next_cursor: next_cursor.as_deref() };
            return Ok(Json(list).into_response());
        }
        "jsonl" => ("application/jsonl", export::for_replay(search.run_all(web)?.calls)),
        "csv" => (csv::CONTENT_TYPE, export::csv(&search.run_all(web)?.calls)),
        _ => return Err(Invalid::field("format", "must be json, jsonl or csv").into()),
    };
    Ok(([(header::CONTENT_TYPE, content_type)], text).into_response())
}
