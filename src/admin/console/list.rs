//! Lists a collection's items, with search and pagination.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::{
    forms,
    link::link,
    page::{Chrome, plural, render},
    rows::{self, Cell, Row, Rows},
    section::Section,
    words::{count, counted},
};
use crate::{
    admin::{Problem, collection::Collection, extract::Params},
    control::Rejection,
};

pub const PAGE_ROWS: usize = 100;

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage<'a> {
    chrome: Chrome,
    collection: Collection,
    heading: String,
    purpose: &'static str,
    may_change: bool,
    columns: &'static [&'static str],
    rows: Vec<Row<'a>>,
    view: &'a View,
    /// The numbers of all items, of flagged items, and of items that match the search.
    total: u64,
    flagged: u64,
    found: usize,
    pages: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    q: String,
    /// Whether to list only the items that have a finding.
    flagged: bool,
    /// The page number, from 0.
    page: usize,
}

impl ListPage<'_> {
    fn link_to_page(&self, page: usize) -> String {
        let page = if page == 0 { String::new() } else { page.to_string() };
        let flagged = if self.view.flagged { "true" } else { "" };
        let path = format!("/{}", self.collection.slug());
        link(&path, [("q", &*self.view.q), ("flagged", flagged), ("page", &page)])
    }

    /// Links to a subpage that returns to this search. Without a search, no return link is needed,
    /// because the item determines the list page.
    fn link_below(&self, path: &str) -> String {
        let is_searched = !self.view.q.is_empty() || self.view.flagged;
        let back = if is_searched { self.link_to_page(self.view.page) } else { String::new() };
        link(&format!("/{}/{path}", self.collection.slug()), [("back", &*back)])
    }

    fn link_to_item(&self, name: &str, action: &str) -> String {
        self.link_below(&format!("{name}/{action}"))
    }
}

pub async fn show(section: Section, Params(view): Params<View>) -> Result<Response, Problem> {
    section.check_read()?;
    // A search reads every row, and secrets may be on a slow disk. Neither may delay health checks.
    let page = tokio::task::spawn_blocking(move || page(&section, view));
    Ok(page.await.map_err(|_| Rejection::Stopping)?)
}

fn page(section: &Section, mut view: View) -> Response {
    let web = &section.web;
    let collection = section.collection;
    let snapshot = web.control.snapshot();
    let rows = Rows::new(web, &snapshot, collection);
    let mut names = collection.names(&snapshot);
    let total = names.len() as u64;
    let flagged = rows.flagged(&names);
    let flagged_count = flagged.len() as u64;
    if view.flagged {
        names = flagged;
    }
    let wanted = view.q.trim().to_lowercase();
    if !wanted.is_empty() {
        names.retain(|name| {
            // A row's summary truncates long lists, so the fields are searched too.
            rows.row(name).shows(&wanted)
                || collection.get(&snapshot, name).is_ok_and(|fields| holds(&fields, &wanted))
        });
        names.sort_by_key(|name| !name.eq_ignore_ascii_case(&wanted));
    }
    let pages = names.len().div_ceil(PAGE_ROWS).max(1);
    view.page = view.page.min(pages - 1);
    let shown = names.iter().skip(view.page * PAGE_ROWS).take(PAGE_ROWS);
    let page = ListPage {
        chrome: section.chrome(),
        collection,
        heading: plural(collection),
        purpose: forms::of(collection).purpose,
        may_change: section.check_write().is_ok(),
        columns: rows::columns(collection),
        rows: shown.map(|name| rows.row(name)).collect(),
        view: &view,
        total,
        flagged: flagged_count,
        found: names.len(),
        pages,
    };
    render(StatusCode::OK, &page)
}

fn holds(value: &Value, part: &str) -> bool {
    match value {
        Value::String(text) => text.to_lowercase().contains(part),
        Value::Array(values) => values.iter().any(|value| holds(value, part)),
        Value::Object(fields) => fields.values().any(|value| holds(value, part)),
        _ => false,
    }
}
