//! The history pages: the list of revisions, its search, and a single revision.

use std::sync::Arc;

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;

use super::{
    difference::{Detail, Difference},
    link::link,
    page::{Chrome, render},
    words::counted,
};
use crate::{
    admin::{
        Problem, Shared,
        extract::{Named, Params, parameter},
        guard::User,
    },
    config::{Change, Role},
    control::Snapshot,
    store::Revised,
};

const PAGE_REVISIONS: usize = 20;
/// How many changes are shown for each revision in the list, and on a revision's own page.
const LISTED_CHANGES: usize = 20;
const PAGE_CHANGES: usize = 200;

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    chrome: Chrome,
    entries: Vec<Entry>,
    q: &'a str,
    newest: Option<String>,
    older: Option<String>,
}

#[derive(Template)]
#[template(path = "revision.html")]
struct RevisionPage {
    chrome: Chrome,
    entry: Entry,
    /// The number of items that the revision changed.
    items: String,
    page: usize,
    pages: usize,
}

struct Entry {
    revised: Arc<Revised>,
    difference: Difference,
    is_latest: bool,
    may_undo: bool,
    may_roll_back: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    before: Option<String>,
    q: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    /// The page number, from 0.
    page: usize,
}

pub async fn show(
    web: Shared,
    user: User,
    Params(view): Params<View>,
) -> Result<Response, Problem> {
    let before = view.before.map(|text| parameter("before", &text)).transpose()?;
    let q = view.q.trim();
    let revisions = web.control.search_revisions(before.as_ref(), q, PAGE_REVISIONS).await?;
    let mut oldest = revisions.last().map(|it| &it.revision);
    let has_older = match oldest {
        None => false,
        Some(oldest) if q.is_empty() => web.control.has_older(oldest).await,
        Some(_) => !web.control.search_revisions(oldest, q, 1).await?.is_empty(),
    };
    oldest = oldest.filter(|_| has_older);
    let older = oldest.map(|oldest| link("/history", [("q", q), ("before", &oldest.to_string())]));
    let snapshot = web.control.snapshot();
    let entries = revisions.into_iter().map(|revised| {
        let difference = Difference::new(&revised.changes, LISTED_CHANGES);
        Entry::new(revised, difference, &snapshot, user.author.role)
    });
    let page = HistoryPage {
        chrome: Chrome::new(&web, &user, Some("history")),
        entries: entries.collect(),
        q,
        newest: before.map(|_| link("/history", [("q", q)])),
        older,
    };
    Ok(render(StatusCode::OK, &page))
}

pub async fn show_revision(
    web: Shared,
    user: User,
    Named(revision): Named,
    Params(Paging { page }): Params<Paging>,
) -> Result<Response, Problem> {
    let revised = web.control.revision(&parameter("revision", &revision)?).await?;
    let pages = revised.changes.len().div_ceil(PAGE_CHANGES).max(1);
    let page = page.min(pages - 1);
    let changes = revised.changes.chunks(PAGE_CHANGES).nth(page).unwrap_or_default();
    let difference = Difference::with_detail(changes, PAGE_CHANGES, Detail::Whole);
    let items = counted(revised.changes.len() as u64, "item");
    let entry = Entry::new(revised, difference, &web.control.snapshot(), user.author.role);
    let chrome = Chrome::new(&web, &user, Some("history"));
    Ok(render(StatusCode::OK, &RevisionPage { chrome, entry, items, page, pages }))
}

impl Entry {
    fn new(revised: Arc<Revised>, difference: Difference, snapshot: &Snapshot, role: Role) -> Self {
        let is_allowed = |change: &Change| role.may_change(change.kind);
        let is_latest = revised.revision == snapshot.revision;
        // A search returns only some of a revision's changes.
        let whole = revised.revision.previous().and_then(|it| snapshot.history.after(&it));
        let may_undo = whole
            .unwrap_or(&revised)
            .changes
            .iter()
            .all(|it| is_allowed(it) && it.is_in_force(&snapshot.config));
        let may_roll_back = match role {
            _ if is_latest => false,
            Role::Admin => true,
            _ => {
                let next = |revision| snapshot.history.after(revision);
                let mut later =
                    std::iter::successors(next(&revised.revision), |it| next(&it.revision))
                        .peekable();
                later.peek().is_some() && later.all(|it| it.changes.iter().all(is_allowed))
            }
        };
        Self { revised, difference, is_latest, may_undo, may_roll_back }
    }
}
