//! Recent calls, filtered.

mod export;
mod search;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::header;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::search::{Found, Search, TO_RECONCILE};
use crate::{
    admin::{Problem, Shared, Web, extract::Params},
    config::{Invalid, Name},
    traffic::RecentCall,
};

#[derive(Serialize, ToSchema)]
pub struct CallList<'a> {
    items: Vec<Listed<'a>>,
    /// How many remembered calls fit the filters, on all pages.
    total: usize,
    /// The `cursor` of the next page, or null on the last.
    next_cursor: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
pub struct Listed<'a> {
    /// Its arrival, in RFC 3339.
    at: String,
    at_ms: u64,
    /// Its end, which `from_ms` and `to_ms` are about.
    ended_ms: u64,
    caller: &'a str,
    /// The one whose route it came by or, for a proxy call, whose `url` it lies under.
    upstream: Option<&'a str>,
    resource: &'a str,
    outcome: &'static str,
    /// The upstream's.
    status: Option<u16>,
    /// The rule that refused it or, as a shadow, would have.
    rule: Option<&'a Name>,
    wait_ms: f64,
    duration_ms: Option<f64>,
    /// Its stamp.
    id: Option<&'a str>,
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

fn list(web: &Web, search: &Search) -> Result<Response, Problem> {
    let (content_type, text) = match &*search.format {
        "" | "json" => {
            let Found { calls, total, next_cursor, .. } = search.run(web, 100)?;
            let items = calls.iter().map(listed).collect();
            let list = CallList { items, total, next_cursor: next_cursor.as_deref() };
            return Ok(Json(list).into_response());
        }
        "jsonl" => ("application/jsonl", export::for_replay(search.run_all(web)?.calls)),
        "csv" => ("text/csv; charset=utf-8", export::csv(&search.run_all(web)?.calls)),
        _ => return Err(Invalid::field("format", "must be json, jsonl or csv").into()),
    };
    Ok(([(header::CONTENT_TYPE, content_type)], text).into_response())
}

fn listed(call: &RecentCall) -> Listed<'_> {
    Listed {
        at: format!("{:.3}", Timestamp::from_microsecond(call.at_us as i64).unwrap_or_default()),
        at_ms: call.at_us / 1000,
        ended_ms: call.ended_ms(),
        caller: &call.series_key.caller,
        upstream: Some(&*call.series_key.upstream).filter(|name| !name.is_empty()),
        resource: &call.series_key.resource,
        outcome: call.outcome.as_str(),
        status: call.status,
        rule: call.rule.as_ref(),
        wait_ms: call.waited_us as f64 / 1000.0,
        duration_ms: call.took_us.map(|took| took as f64 / 1000.0),
        id: call.id.as_deref(),
    }
}
