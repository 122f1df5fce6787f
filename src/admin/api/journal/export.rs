//! All entries that fit a filter as CSV, read a page at a time while it is sent.

use std::{collections::BTreeSet, sync::Arc};

use axum::body::Body;
use futures_util::{StreamExt, stream};

use super::query::MAX_LIMIT;
use crate::{
    admin::{
        Web,
        csv::{optional, push_row},
    },
    journal::EntryView,
    store::{JournalFilter, StoreError},
};

const COLUMNS: [&str; 19] = [
    "request_id",
    "key",
    "id",
    "state",
    "status",
    "upstream",
    "caller",
    "resource",
    "at",
    "ended_at",
    "cause",
    "attempts",
    "resends",
    "executed",
    "resolved_by",
    "resolved_at",
    "note",
    "sent_to",
    "headers",
];

/// A failure after the first page breaks the reply off, so that no file looks whole when it is not.
pub async fn csv(web: Arc<Web>, filter: JournalFilter) -> Result<Body, StoreError> {
    let headers = header_columns(&web, &filter);
    let mut text = String::new();
    push_row(&mut text, COLUMNS.into_iter().chain(headers.iter().map(String::as_str)));
    let rest = push_page(&mut text, &web, filter, &headers).await?;
    let pages = stream::try_unfold((web, headers, rest), async |(web, headers, filter)| {
        let Some(filter) = filter else { return Ok::<_, StoreError>(None) };
        let mut text = String::new();
        let rest = push_page(&mut text, &web, filter, &headers).await?;
        Ok(Some((text, (web, headers, rest))))
    });
    Ok(Body::from_stream(stream::iter([Ok(text)]).chain(pages)))
}

/// Each of the upstreams' `record_headers` has a column, since a spreadsheet joins on one.
fn header_columns(web: &Web, filter: &JournalFilter) -> BTreeSet<String> {
    let config = web.control.snapshot().config;
    let upstreams = config.upstreams().filter(|upstream| match &filter.upstream {
        Some(name) => *upstream.name == **name,
        None => upstream.journal.is_some(),
    });
    let names = upstreams.flat_map(|upstream| &upstream.record_headers).map(|it| it.to_lowercase());
    names.filter(|name| !COLUMNS.contains(&name.as_str())).collect()
}

/// Gives the filter for the next page, if there may be one.
async fn push_page(
    text: &mut String,
    web: &Web,
    filter: JournalFilter,
    headers: &BTreeSet<String>,
) -> Result<Option<JournalFilter>, StoreError> {
    let entries = web.store.search_journal(&filter, MAX_LIMIT).await?;
    let before = entries.get(MAX_LIMIT - 1).map(|last| last.request_id.clone());
    for entry in entries {
        push_entry(text, entry.into(), headers);
    }
    Ok(before.map(|before| JournalFilter { before: Some(before), ..filter }))
}

fn push_entry(text: &mut String, entry: EntryView, headers: &BTreeSet<String>) {
    let resolution = entry.resolution.as_ref();
    let all_headers = entry.headers.iter().map(|(name, value)| format!("{name}: {value}"));
    let cells: [String; COLUMNS.len()] = [
        entry.request_id,
        optional(entry.key),
        optional(entry.id),
        entry.state.as_str().into(),
        optional(entry.status),
        entry.upstream,
        entry.caller,
        entry.resource,
        entry.at,
        optional(entry.ended_at),
        optional(entry.cause),
        (1 + entry.resends.len()).to_string(),
        entry.resends.join(" "),
        optional(resolution.map(|it| it.executed)),
        optional(resolution.map(|it| &it.by)),
        optional(resolution.map(|it| &it.at)),
        optional(resolution.and_then(|it| it.note.as_ref())),
        optional(entry.sent_to),
        Vec::from_iter(all_headers).join(" | "),
    ];
    push_row(
        text,
        cells.into_iter().chain(headers.iter().map(|name| optional(entry.headers.get(name)))),
    );
}
