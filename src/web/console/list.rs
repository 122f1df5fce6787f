use askama::Template;
use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;

use super::{
    forms,
    page::{Chrome, plural, render},
    rows::{self, Cell},
    section::Section,
    words::count,
};
use crate::web::{collection::Collection, extract::Params};

const PAGE_ROWS: usize = 100;

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage<'a> {
    chrome: Chrome,
    collection: Collection,
    heading: String,
    purpose: &'static str,
    may_change: bool,
    columns: &'static [&'static str],
    rows: Vec<(&'a str, Vec<Cell>)>,
    view: &'a View,
    /// How many there are, and how many the search finds.
    total: usize,
    found: usize,
    pages: usize,
    saved: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    q: String,
    /// From 0.
    page: usize,
    saved: String,
    deleted: bool,
}

pub async fn show(section: Section, Params(mut view): Params<View>) -> Response {
    let (web, collection) = (&section.web, section.collection);
    let page = section.check_read().map(|()| {
        let snapshot = web.control.snapshot();
        let mut names = collection.names(&snapshot);
        let (total, wanted) = (names.len(), view.q.trim().to_ascii_lowercase());
        // Only a name that exists is shown, so a link cannot put words on the page.
        let saved = names.iter().copied().find(|name| *name == view.saved);
        names.retain(|name| name.to_ascii_lowercase().contains(&wanted));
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
            rows: shown
                .map(|name| (*name, rows::cells(web, &snapshot, collection, name)))
                .collect(),
            view: &view,
            total,
            found: names.len(),
            pages,
            saved,
        };
        render(StatusCode::OK, &page)
    });
    section.or_failure(page)
}
