//! Recent calls: the search page, and the table that traffic pages share with it.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderMap, StatusCode};

use super::{
    link::link,
    page::{Chrome, render},
    traffic::{Limits, Offer, View},
    words::{count, counted, milliseconds, sentence},
};
use crate::{
    admin::{
        Problem, Shared, Web,
        api::{
            calls::{Found, Search, TO_RECONCILE, find_on_other_nodes},
            journal::JournalQuery,
        },
        extract::Params,
        guard::User,
    },
    config::{Config, Invalid, Kind, Selector},
    metrics::Outcome,
    traffic::{
        AnyId, MAX_FAILURES, MAX_RECENT, MAX_UNKNOWN, NO_UPSTREAM, RecentCall, RequestId, UNROUTED,
        origin_name, resource_name,
    },
};

const PAGE_SIZE: usize = 100;
/// The header with which a live page fetches itself.
const REFRESH: &str = "outweir-refresh";

pub struct CallTable {
    pub rows: Vec<CallRow>,
    pub may_limit: bool,
}

pub struct CallRow {
    pub call: RecentCall,
    /// Its request ID.
    pub key: String,
    pub resource: String,
    /// The link to the traffic view of similar calls.
    pub url: String,
    pub offer: Option<Offer>,
    /// The link to the rule's form, if the rule still exists.
    pub rule_url: Option<String>,
    /// The link to Explain, for a call that was refused or not sent.
    pub why_url: Option<String>,
}

impl CallTable {
    /// The table's links keep the time range of `view`.
    pub fn new(calls: Vec<RecentCall>, view: &View, limits: &Limits, config: &Config) -> Self {
        let row = |call: RecentCall| CallRow {
            key: call.request_id().to_string(),
            resource: resource_name(&call.series_key.upstream, &call.series_key.resource, config),
            url: view.narrowed_to(call.counted_series_key()).url(),
            offer: limits.offer_for_call(view, &call),
            rule_url: call.rule.as_ref().and_then(|rule| rule_url(rule, config)),
            why_url: why_url(&call),
            call,
        };
        Self { rows: calls.into_iter().map(row).collect(), may_limit: limits.may_change }
    }
}

pub fn rule_url(rule: &str, config: &Config) -> Option<String> {
    let kinds = [(Kind::FlowRule, "flow-rules"), (Kind::ConnectionRule, "connection-rules")];
    let (_, slug) = kinds.into_iter().find(|(kind, _)| config.get(*kind, rule).is_some())?;
    Some(format!("/{slug}/{rule}/edit"))
}

pub fn why_url(call: &RecentCall) -> Option<String> {
    let series_key = &call.series_key;
    let url = match (&*series_key.resource, &*series_key.upstream) {
        _ if !matches!(call.outcome, Outcome::Refused | Outcome::NotSent) => return None,
        (UNROUTED, "") => return None,
        (UNROUTED, upstream) => format!("/{upstream}"),
        (resource, _) => resource.to_owned(),
    };
    Some(link(
        "/explain",
        [("url", &*url), ("caller", series_key.caller_name().unwrap_or_default())],
    ))
}

/// The CSS class of an outcome's colour.
pub fn tone(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Success | Outcome::Redirect => "good",
        Outcome::ClientError | Outcome::ServerError => "other",
        Outcome::Refused => "warn",
        Outcome::NotSent | Outcome::Unknown | Outcome::Aborted => "bad",
    }
}

impl CallRow {
    pub fn tone(&self) -> &'static str {
        if self.call.status == Some(429) { "limited" } else { tone(&self.call.outcome) }
    }

    pub fn outcome(&self) -> String {
        match (self.call.outcome, self.call.status) {
            (Outcome::Aborted, _) | (_, None) => self.call.outcome.as_str().into(),
            (_, Some(status)) => status.to_string(),
        }
    }

    pub fn wait(&self) -> String {
        time_or_nothing(Some(self.call.waited_us).filter(|waited| *waited > 0))
    }

    pub fn duration(&self) -> String {
        time_or_nothing(self.call.took_us)
    }
}

/// An empty cell takes no room on a phone.
fn time_or_nothing(micros: Option<u64>) -> String {
    micros.map(|micros| milliseconds(Some(micros as f64 / 1000.0))).unwrap_or_default()
}

#[derive(Template)]
#[template(path = "calls.html")]
struct CallsPage<'a> {
    chrome: Chrome,
    search: &'a Search,
    /// Filters that came from a link and have no form field, as name, value and display text.
    carried: Vec<(&'static str, String, String)>,
    calls: CallTable,
    /// The number of matches on all pages, and how many of those are on earlier pages.
    total: usize,
    skipped: usize,
    next_cursor: Option<String>,
    /// The Unix millisecond before which matching calls may have been evicted.
    forgotten_before_ms: Option<u64>,
    error: Option<String>,
}

pub async fn show(
    web: Shared,
    user: User,
    headers: HeaderMap,
    Params(search): Params<Search>,
) -> Result<Response, Problem> {
    if let Ok(request_id) = search.q.parse::<RequestId>() {
        return Ok(Redirect::to(&format!("/calls/{request_id}")).into_response());
    }
    let (shared, asked) = (web.0.clone(), Search { limit: None, ..search.clone() });
    let found = web.workers.run(move || asked.run(&shared, PAGE_SIZE)).await?;
    // A page that refreshes itself stays where it is.
    if let Some(found) = found.as_ref().ok().filter(|_| !headers.contains_key(REFRESH))
        && let Some(url) = only_match(&web, &search, found).await
    {
        return Ok(Redirect::to(&url).into_response());
    }
    let shared = web.0.clone();
    web.workers.run(move || page(&shared, &user, search, found)).await
}

/// The page to open in place of the list, if the search is for an ID that only one call has.
async fn only_match(web: &Web, search: &Search, found: &Found) -> Option<String> {
    let text = Some(search.q.trim()).filter(|text| !text.is_empty())?;
    if *search != (Search { q: search.q.clone(), ..Search::default() }) {
        return None;
    }
    let call_page = |call: &RecentCall| format!("/calls/{}", call.request_id());
    match &found.calls[..] {
        [] => {}
        [call] if AnyId::new(text).names(call) => return Some(call_page(call)),
        _ => return None,
    }
    if let Some(call) = find_on_other_nodes(web, text).await {
        return Some(call_page(&call));
    }
    let in_journal = JournalQuery { q: text.into(), limit: Some(2), ..Default::default() };
    match &in_journal.page(web).await.ok()?.entries[..] {
        [] => None,
        [entry] => Some(format!("/journal/{}", entry.request_id)),
        _ => Some(link("/journal", [("q", text)])),
    }
}

fn page(web: &Web, user: &User, search: Search, found: Result<Found, Invalid>) -> Response {
    let (found, error) = match found {
        Ok(found) => (found, None),
        Err(invalid) => (Found::default(), Some(sentence(&invalid.to_string()))),
    };
    let config = web.control.snapshot().config;
    let page = CallsPage {
        chrome: Chrome::new(web, user, Some("calls")),
        search: &search,
        carried: carried(&search, &config),
        calls: CallTable::new(found.calls, &View::default(), &Limits::new(web, user), &config),
        total: found.total,
        skipped: found.skipped,
        next_cursor: found.next_cursor,
        forgotten_before_ms: forgotten_before_ms(web, &search),
        error,
    };
    render(
        if page.error.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK },
        &page,
    )
}

fn carried(search: &Search, config: &Config) -> Vec<(&'static str, String, String)> {
    let Search { origin, upstream, resource, rule, id, .. } = search;
    let as_it_is = |name, value: &str| (name, value.to_owned(), value.to_owned());
    let time =
        |name, ms: Option<u64>| as_it_is(name, &ms.map_or(String::new(), |ms| ms.to_string()));
    let (place, upstream_name) = match &**upstream {
        NO_UPSTREAM => (origin.clone(), ""),
        upstream => (origin_name(origin, config), upstream),
    };
    let mut carried = vec![
        ("origin", origin.clone(), place),
        as_it_is("upstream", upstream),
        ("resource", resource.clone(), resource_name(upstream_name, resource, config)),
        as_it_is("rule", rule),
        as_it_is("id", id),
        time("from_ms", search.from_ms),
        time("to_ms", search.to_ms),
    ];
    carried.retain(|(_, value, _)| !value.is_empty());
    carried
}

fn forgotten_before_ms(web: &Web, search: &Search) -> Option<u64> {
    let outcome = search.outcome.trim().to_ascii_lowercase();
    let is_stored = [TO_RECONCILE, Outcome::Unknown.as_str()].contains(&&*outcome);
    let since_ms = web.telemetry.recent.complete_since_us(web.telemetry.started_ms) / 1000;
    (!is_stored && search.from_ms.unwrap_or(0) < since_ms).then_some(since_ms)
}

impl CallsPage<'_> {
    /// Links to the first page of this search at `path`, with one more parameter.
    fn url(&self, path: &str, name: &str, value: &str) -> String {
        let Search { q, selector, caller, outcome, .. } = self.search;
        let typed = [("q", &**q), ("match", selector), ("caller", caller), ("outcome", outcome)];
        let carried = self.carried.iter().map(|(name, value, _)| (*name, &**value));
        link(path, carried.chain(typed).chain([(name, value)]))
    }

    /// New calls can only appear on the first page of a search that has no end time.
    fn is_live(&self) -> bool {
        self.search.to_ms.is_none() && self.search.cursor.is_empty() && self.error.is_none()
    }

    /// The selector whose events the page subscribes to. The event stream does not accept a route.
    fn subscription(&self) -> &str {
        let text = self.search.selector.trim();
        if text.parse::<Selector>().is_ok() { text } else { "" }
    }

    fn page_in_words(&self) -> String {
        let all = counted(self.total as u64, "call");
        let shown = self.calls.rows.len();
        if shown == self.total {
            return format!("{all}.");
        }
        format!("{} to {} of {all}.", count(self.skipped + 1), count(self.skipped + shown))
    }

    fn has_outcome(&self, outcome: &str) -> bool {
        self.search.outcome.trim().eq_ignore_ascii_case(outcome)
    }
}
