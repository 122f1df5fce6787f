//! Lists the journal's entries, resolves unknown ones, and acknowledges a gap after a restore.

mod export;
mod query;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

pub use self::query::{JournalQuery, Page};
use crate::{
    admin::{
        Problem, Shared, Web, csv,
        extract::{Fields, Named, Params},
        guard::User,
    },
    clock::unix_ms,
    config::{
        Author, Invalid, Role,
        reading::{self, values},
    },
    journal::{EntryView, Resolution},
    store::{Entry, JournalGap},
    traffic::{RequestId, rfc3339},
};

const MAX_NOTE_CHARS: usize = 2000;

#[derive(Serialize, ToSchema)]
struct JournalList {
    items: Vec<EntryView>,
    /// Give it as `next` for the following page. It is null on the last.
    next: Option<String>,
    /// The span whose keys are missing after a restore, until an admin acknowledges it.
    gap: Option<Gap>,
}

/// In RFC 3339.
#[derive(Serialize, ToSchema)]
#[schema(as = JournalGap)]
pub struct Gap {
    from: String,
    to: String,
}

#[derive(ToSchema)]
struct Resolve {
    /// Whether the vendor executed the call. If not, its key is free again.
    executed: bool,
    note: Option<String>,
}

impl From<JournalGap> for Gap {
    fn from(gap: JournalGap) -> Self {
        Self { from: rfc3339(gap.from_ms), to: rfc3339(gap.to_ms) }
    }
}

/// Entries, newest first.
#[utoipa::path(get, path = "/api/v1/journal", tag = "journal", params(JournalQuery),
    responses((status = 200, description = "The entries", content((JournalList = "application/json"), (String = "text/csv")))))]
pub async fn list_entries(
    web: Shared,
    Params(query): Params<JournalQuery>,
) -> Result<Response, Problem> {
    match &*query.format.trim().to_lowercase() {
        "" | "json" => {
            let Page { entries, next } = query.page(&web).await?;
            let items = entries.into_iter().map(Into::into).collect();
            let gap = web.journal.gap().await?.map(Into::into);
            Ok(Json(JournalList { items, next, gap }).into_response())
        }
        "csv" => {
            let filter = query.filter(&web.control.snapshot().config)?;
            let body = export::csv(web.0, filter).await?;
            Ok(([(header::CONTENT_TYPE, csv::CONTENT_TYPE)], body).into_response())
        }
        _ => Err(Invalid::field("format", "must be json or csv").into()),
    }
}

/// One entry.
#[utoipa::path(get, path = "/api/v1/journal/{request_id}", tag = "journal", params(("request_id" = String, Path)),
    responses((status = 200, description = "The entry", body = EntryView)))]
pub async fn read_entry(web: Shared, Named(request_id): Named) -> Result<Json<EntryView>, Problem> {
    Ok(Json(entry(&web, &request_id).await?.into()))
}

/// Say whether an unknown call was executed.
#[utoipa::path(post, path = "/api/v1/journal/{request_id}/resolve", tag = "journal", params(("request_id" = String, Path)),
    request_body = Resolve, responses((status = 200, description = "The resolved entry", body = EntryView)))]
pub async fn resolve_entry(
    web: Shared,
    user: User,
    Named(request_id): Named,
    Fields(fields): Fields,
) -> Result<Json<EntryView>, Problem> {
    resolve(&web, &user.author, &request_id, &fields).await?;
    read_entry(web, Named(request_id)).await
}

/// Accept that keys are missing after a restore, so that journaled calls are sent again.
#[utoipa::path(post, path = "/api/v1/journal/acknowledge", tag = "journal",
    responses((status = 200, description = "The span that was acknowledged", body = Gap)))]
pub async fn acknowledge_gap(web: Shared, user: User) -> Result<Json<Gap>, Problem> {
    acknowledge(&web, &user.author).await.map(Json)
}

/// The entry with this request ID, or the one that was sent again under it.
pub async fn entry(web: &Web, request_id: &str) -> Result<Entry, Problem> {
    let not_found = |detail: String| Problem::new(StatusCode::NOT_FOUND, detail);
    let request_id = request_id.parse::<RequestId>().map_err(not_found)?.to_string();
    if let Some(entry) = web.store.journal_entry(&request_id).await? {
        return Ok(entry);
    }
    let found = JournalQuery { q: request_id.clone(), ..Default::default() }.page(web).await?;
    let resent = found.entries.into_iter().find(|entry| entry.resends.contains(&request_id));
    resent.ok_or_else(|| {
        not_found("the journal has no entry with this request ID; a repeat's record names the first call's in journal_entry".into())
    })
}

pub async fn resolve(
    web: &Web,
    author: &Author,
    request_id: &str,
    fields: &Value,
) -> Result<(), Problem> {
    if author.role == Role::Viewer {
        return Err(Problem::new(StatusCode::FORBIDDEN, "the viewer role may not resolve a call"));
    }
    let mut fields = reading::Fields::of(fields)?;
    let executed = fields.required("executed", "true or false", values::flag);
    let note = fields.optional("note", read_note).filter(|note| !note.is_empty());
    let Resolve { executed, note } =
        fields.finish(|| Some(Resolve { executed: executed?, note }))?;

    let request_id = entry(web, request_id).await?.request_id;
    let resolution = Resolution { executed, by: author.name.clone(), at: rfc3339(unix_ms()), note };
    let resolution = serde_json::json!(resolution).to_string();
    if !web.store.resolve_entry(&request_id, executed, &resolution).await? {
        let state = entry(web, &request_id).await?.state.as_str();
        let detail = format!("this entry is {state}; only an unknown one can be resolved");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    tracing::info!(request_id, executed, author = author.name, "unknown call resolved");
    Ok(())
}

pub async fn acknowledge(web: &Web, author: &Author) -> Result<Gap, Problem> {
    if author.role != Role::Admin {
        let detail = "only the admin role may acknowledge missing keys";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let gap = web.journal.gap().await?.map(Gap::from);
    let gap = gap.ok_or_else(|| {
        Problem::new(StatusCode::CONFLICT, "no span is waiting to be acknowledged")
    })?;
    web.store.acknowledge_journal_gap().await?;
    tracing::warn!(from = gap.from, to = gap.to, author = author.name, "missing keys acknowledged");
    Ok(gap)
}

fn read_note(value: &Value) -> Result<String, Invalid> {
    let note = values::text(value)?.trim().replace("\r\n", "\n");
    if note.chars().count() > MAX_NOTE_CHARS {
        return Err(format!("must have at most {MAX_NOTE_CHARS} characters").into());
    }
    Ok(note)
}
