//! The reconciliation pages: the journal's list, and one entry with its form to resolve it.

use askama::Template;
use axum::{extract::Request, response::Response};
use http::StatusCode;
use serde_json::json;

use super::{
    forms::Typed,
    link::link,
    notice::Notice,
    page::{Chrome, render},
    words::{capitalised, count, sentence},
};
use crate::{
    admin::{
        Problem, Shared, Web,
        api::journal::{self, JournalQuery, Page},
        extract::{Named, Params},
        guard::User,
    },
    config::{Config, Role},
    journal::EntryView,
    store::{EntryState, JournalGap},
    traffic::resource_name,
};

/// Counting stops here, since the journal may have millions of entries.
const MOST_COUNTED: u64 = 10_000;

#[derive(Template)]
#[template(path = "journal.html")]
struct JournalPage<'a> {
    chrome: Chrome,
    query: &'a JournalQuery,
    config: &'a Config,
    /// Each state with its number of entries, in words.
    states: Vec<(&'static str, String)>,
    upstreams: Vec<String>,
    entries: Vec<EntryView>,
    next: Option<String>,
    gap: Option<JournalGap>,
    may_acknowledge: bool,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "journal_entry.html")]
struct EntryPage<'a> {
    chrome: Chrome,
    entry: EntryView,
    resource: String,
    is_key_free: bool,
    may_resolve: bool,
    typed: &'a Typed,
    error: Option<String>,
}

/// The query of the list's link, which may also name a notice.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct ListQuery {
    upstream: String,
    q: String,
    state: String,
    from: String,
    to: String,
    next: String,
}

pub async fn show(
    web: Shared,
    user: User,
    Params(query): Params<ListQuery>,
) -> Result<Response, Problem> {
    let ListQuery { upstream, q, state, from, to, next } = query;
    let query = JournalQuery { upstream, q, state, from, to, next, ..Default::default() };
    let (page, error) = match query.page(&web).await {
        Ok(page) => (page, None),
        Err(problem) if problem.errors.is_empty() => return Err(problem),
        Err(problem) => (Page { entries: Vec::new(), next: None }, Some(sentence(&problem.detail))),
    };
    let mut states = Vec::new();
    for state in EntryState::ALL {
        let entries = web.store.count_entries(state, MOST_COUNTED + 1).await?;
        let more = if entries > MOST_COUNTED { "+" } else { "" };
        states.push((state.as_str(), format!("{}{more}", count(entries.min(MOST_COUNTED)))));
    }
    let config = web.control.snapshot().config;
    let journaled = config.upstreams().filter(|upstream| upstream.journal.is_some());
    let mut upstreams: Vec<_> = journaled.map(|upstream| upstream.name.to_string()).collect();
    upstreams.extend(web.journal.unresolved().into_iter().map(|(upstream, _)| upstream));
    upstreams.sort();
    upstreams.dedup();
    let status = if error.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    let page = JournalPage {
        chrome: Chrome::new(&web, &user, Some("journal")),
        query: &query,
        config: &config,
        states,
        upstreams,
        entries: page.entries.into_iter().map(Into::into).collect(),
        next: page.next,
        gap: web.journal.gap().await?,
        may_acknowledge: user.author.role == Role::Admin,
        error,
    };
    Ok(render(status, &page))
}

pub async fn acknowledge(web: Shared, user: User, request: Request) -> Result<Response, Problem> {
    Typed::posted_by(&user, request).await?;
    journal::acknowledge(&web, &user.author).await?;
    Ok(Notice::Acknowledged.redirect_to("/journal"))
}

pub async fn show_entry(
    web: Shared,
    user: User,
    Named(request_id): Named,
) -> Result<Response, Problem> {
    entry_page(&web, &user, &request_id, &Typed::default(), None).await
}

pub async fn resolve(
    web: Shared,
    user: User,
    Named(request_id): Named,
    request: Request,
) -> Result<Response, Problem> {
    let typed = Typed::posted_by(&user, request).await?;
    let resolved = match typed.get("executed").parse::<bool>() {
        Ok(executed) => {
            let fields = json!({"executed": executed, "note": typed.get("note")});
            journal::resolve(&web, &user.author, &request_id, &fields).await
        }
        Err(_) => {
            Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "choose what the vendor says"))
        }
    };
    match resolved {
        Ok(()) => Ok(Notice::Resolved.redirect_to(user.uri.path())),
        Err(problem) => entry_page(&web, &user, &request_id, &typed, Some(problem)).await,
    }
}

async fn entry_page(
    web: &Web,
    user: &User,
    request_id: &str,
    typed: &Typed,
    problem: Option<Problem>,
) -> Result<Response, Problem> {
    let entry = journal::entry(web, request_id).await?;
    let is_key_free = entry.key.is_some() && !entry.holds_key;
    let entry = EntryView::from(entry);
    let page = EntryPage {
        chrome: Chrome::new(web, user, Some("journal")),
        resource: resource_name(&entry.upstream, &entry.resource, &web.control.snapshot().config),
        entry,
        is_key_free,
        may_resolve: user.author.role != Role::Viewer,
        typed,
        error: problem.as_ref().map(|problem| sentence(&problem.detail)),
    };
    Ok(render(problem.as_ref().map_or(StatusCode::OK, Problem::status), &page))
}

impl JournalPage<'_> {
    /// Links to the first page of this search at `path`, with one parameter replaced.
    fn url(&self, path: &str, name: &str, value: &str) -> String {
        let JournalQuery { upstream, q, state, from, to, .. } = self.query;
        let typed =
            [("q", &**q), ("upstream", upstream), ("state", state), ("from", from), ("to", to)];
        link(path, typed.into_iter().filter(|(typed, _)| *typed != name).chain([(name, value)]))
    }

    fn has_state(&self, state: &str) -> bool {
        self.query.state.trim().eq_ignore_ascii_case(state)
    }

    fn resource(&self, entry: &EntryView) -> String {
        resource_name(&entry.upstream, &entry.resource, self.config)
    }
}

impl EntryPage<'_> {
    fn headline(&self) -> String {
        match (self.entry.state, &self.entry.resolution, self.entry.status) {
            (_, Some(resolution), _) if resolution.executed => {
                "Resolved: it was executed, and a repeat gets 409".into()
            }
            (_, Some(_), _) => "Resolved: it was not executed, so its key is free again".into(),
            (EntryState::Pending, ..) => "Pending: the call is under way".into(),
            (EntryState::NotSent, ..) => "Not sent, so its key is free".into(),
            (EntryState::Answered, _, Some(status)) if self.is_key_free => {
                format!("Answered with {status}, so its key is free")
            }
            (EntryState::Answered, _, Some(status)) => format!("Answered with {status}"),
            _ => "Unknown: the vendor may or may not have executed it".into(),
        }
    }
}

fn state_label(state: &str) -> String {
    capitalised(&state.replace('-', " "))
}

fn tone(entry: &EntryView) -> &'static str {
    match entry.state {
        EntryState::Unknown => "bad",
        EntryState::Pending => "warn",
        EntryState::Answered if entry.status >= Some(400) => "other",
        EntryState::Answered | EntryState::Resolved => "good",
        EntryState::NotSent => "quiet",
    }
}
