//! The traffic overview and its drill-down views, which are the same page with narrower filters.

mod charts;
mod limit;
mod rules;
mod source;
mod tables;
mod view;

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use askama::Template;
use axum::response::Response;
use http::StatusCode;

use self::{
    charts::{Chart, ERRORS, FAILED, REFUSED},
    rules::{Governing, RuleRow},
    tables::{Table, Tables},
    view::RANGES,
};
pub use self::{
    limit::{Limits, Offer, limit},
    view::View,
};
use super::{
    calls::CallTable,
    link::link,
    page::{Chrome, render},
    rows::Cell,
    words::{amount, count, counted, milliseconds},
};
use crate::{
    admin::{Problem, Shared, Web, api::calls::Found, extract::Params, guard::User},
    config::{Config, Kind, Name, Selector},
    metrics::OTHER,
    store::Revised,
    traffic::{RangeQuery, Stats},
};

const LATEST_CALLS: usize = 8;
const CALLS_OF_A_MOMENT: usize = 50;

#[derive(Template)]
#[template(path = "traffic.html")]
struct TrafficPage<'a> {
    chrome: Chrome,
    view: &'a View,
    trail: Vec<(String, String)>,
    /// The overview explains how to make a call until the first one has gone through.
    first_step: Option<FirstStep>,
    may_limit: bool,
    offer: Option<Offer>,
    query: &'a RangeQuery,
    /// False if stored traffic could not be read.
    is_whole: bool,
    total: Stats,
    last_second: Option<Stats>,
    charts: Vec<Chart>,
    /// The chart annotations, as JSON pairs of a Unix millisecond and what changed then.
    marks: String,
    tables: Vec<Table>,
    rules: Vec<RuleRow>,
    listing: Listing,
    calls: CallTable,
}

struct FirstStep {
    has_upstream: bool,
    may_add: bool,
    needs_token: bool,
    command: String,
}

/// Which calls the page lists: those of the moment that was picked, or else of the whole range.
struct Listing {
    span_ms: Range<u64>,
    /// How many calls ended in the span, and how many of those are still among the recent calls.
    counted: u64,
    remembered: u64,
    /// The link to the search that pages through these calls.
    url: String,
    /// A wider search, for a view of "other" that cannot list all of its calls. A time bucket can
    /// fold labels into "other" after the calls were recorded under their original labels.
    wider_url: Option<String>,
}

pub async fn show(
    web: Shared,
    user: User,
    Params(mut view): Params<View>,
) -> Result<Response, Problem> {
    if view.at.is_some() || view.moment.is_some() {
        view.at = Some(source::end_ms(&web, &view));
    }
    let (query, is_whole) = source::query(&web, &view, view.range()).await?;
    let shared = web.0.clone();
    web.workers.run(move || page(&shared, &user, view, query, is_whole)).await
}

fn page(web: &Web, user: &User, mut view: View, query: RangeQuery, is_whole: bool) -> Response {
    view.moment = view.moment.and_then(|at| query.step_at(at)).map(|step| step.span_ms.start);
    let last_second = source::last_second(web, &view, query.end_ms);
    let config = web.control.snapshot().config;
    let limits = Limits::new(web, user);
    let tables = Tables {
        view: &view,
        query: &query,
        last_second: last_second.as_ref(),
        origins: &web.telemetry.feed.latest().origins,
        limits: &limits,
        config: &config,
    };

    let revisions = web.control.recent_revisions();
    let governing = Governing::of(web, &query);
    let changed_ms = |rule: &Name| {
        let last = revisions.iter().rfind(|revised| {
            revised.changes.iter().any(|c| (c.kind, &c.name) == (Kind::FlowRule, rule))
        });
        last.map_or(0, |revised| revised.at_ms as u64)
    };

    let total = query.total();
    let is_overview = view.filter().takes_all();
    let is_unused = is_overview && !web.telemetry.has_had_calls.load(Relaxed);
    let series_keys = query.series_keys().map(|(series_key, _)| series_key);
    let offer =
        limits.offer(&view, series_keys, query.each_second(total.sent()), &view.live().url());
    let (listing, found) = listing(web, &view, &query);
    let page = TrafficPage {
        chrome: Chrome::new(web, user, Some("")),
        view: &view,
        trail: view.trail(&config),
        first_step: is_unused.then(|| first_step(web, user, &config)),
        may_limit: limits.may_change,
        offer: offer.filter(|_| !is_overview),
        query: &query,
        is_whole,
        total,
        last_second: last_second.as_ref().map(RangeQuery::total),
        charts: charts::charts(&query, governing.tightest_rate(&view.caller, changed_ms), &config),
        marks: marks(&revisions, query.start_ms..query.end_ms),
        tables: tables.all(),
        rules: governing.rows(web, &config),
        listing,
        calls: CallTable::new(found.calls, &view, &limits, &config),
    };
    render(StatusCode::OK, &page)
}

fn listing(web: &Web, view: &View, query: &RangeQuery) -> (Listing, Found) {
    let (span_ms, counted, most) = match view.moment.and_then(|at| query.step_at(at)) {
        Some(step) => {
            let span_ms = step.span_ms.start..step.span_ms.end.min(query.end_ms);
            (span_ms, step.stats.calls.all(), CALLS_OF_A_MOMENT)
        }
        None => (query.start_ms..query.end_ms, query.total().calls.all(), LATEST_CALLS),
    };
    let found = Found::counted_by(web, &view.filter(), &span_ms, most);
    let from_ms = span_ms.start.to_string();
    let to_ms = view.at.map(|_| span_ms.end.to_string()).unwrap_or_default();
    let filters = view.series_key().into_iter().chain([("from_ms", &*from_ms), ("to_ms", &to_ms)]);
    let url = link("/calls", filters.clone());
    let remembered = found.total as u64;
    let is_other = view.series_key().iter().any(|(_, label)| *label == OTHER);
    // When an origin is folded into "other", its calls lose their upstream label too.
    let is_kept = |(name, label): &(&str, &str)| {
        *label != OTHER && (*name != "upstream" || view.origin != OTHER)
    };
    let wider_url =
        (is_other && remembered < counted).then(|| link("/calls", filters.filter(is_kept)));
    (Listing { span_ms, counted, remembered, url, wider_url }, found)
}

/// The configuration changes that annotate the charts, as JSON.
fn marks(revisions: &[Arc<Revised>], span_ms: Range<u64>) -> String {
    let marks = revisions.iter().filter(|revised| span_ms.contains(&(revised.at_ms as u64))).map(
        |revised| {
            let what = match &revised.changes[..] {
                [change] => format!("{} {}", change.kind.noun(), change.name),
                changes => counted(changes.len() as u64, "item"),
            };
            (revised.at_ms, format!("{} changed {what}", revised.author))
        },
    );
    serde_json::json!(marks.collect::<Vec<_>>()).to_string()
}

fn first_step(web: &Web, user: &User, config: &Config) -> FirstStep {
    let upstream = config.upstreams().next();
    let needs_token =
        upstream.is_some_and(|upstream| upstream.holds_credentials() && !upstream.anonymous);
    let token = if needs_token { " -H \"Authorization: Bearer $TOKEN\"" } else { "" };
    FirstStep {
        has_upstream: upstream.is_some(),
        may_add: user.author.role.may_change(Kind::Upstream),
        needs_token,
        command: format!(
            "curl -i{token} {}/{}/",
            web.gateway_url,
            upstream.map_or("NAME", |upstream| &upstream.name)
        ),
    }
}

impl TrafficPage<'_> {
    /// The mean rate of `calls`, in the shortest unit of time that has at least one call.
    fn rate(&self, calls: u64) -> String {
        let per_second = self.query.each_second(calls);
        let units = [(1.0, "a second"), (60.0, "a minute"), (3600.0, "an hour")];
        let unit = units.into_iter().find(|(seconds, _)| calls == 0 || per_second * seconds >= 1.0);
        let (seconds, words) = unit.unwrap_or((86_400.0, "a day"));
        format!("{} {words}", amount(per_second * seconds))
    }

    /// The share of the view's calls that `calls` is. Rounding never gives 0% or 100%.
    fn share(&self, calls: u64) -> String {
        let all = self.total.calls.all();
        match (100.0 * calls as f64 / all.max(1) as f64).round() {
            ..1.0 if calls > 0 => "<1%".into(),
            100.0.. if calls < all => ">99%".into(),
            percent => format!("{percent:.0}%"),
        }
    }

    /// Says how many calls the list covers, and why it may show fewer.
    fn listing_in_words(&self) -> String {
        let Listing { counted: all, remembered, .. } = self.listing;
        let shown = self.calls.rows.len() as u64;
        let mut words = match shown {
            1.. if shown < all => format!("The latest {shown} of {}.", counted(all, "call")),
            _ => format!("{}.", counted(all, "call")),
        };
        if remembered < all {
            let some =
                if remembered == 0 { "None".into() } else { format!("Only {}", count(remembered)) };
            let why = match self.listing.wider_url {
                Some(_) => {
                    " here: single calls keep their own resource and caller, for as long as they are remembered"
                }
                None => ": the others were counted, but are not in this node's memory",
            };
            words += &format!(" {some} can be listed{why}.");
        } else if remembered > all {
            let more = count(remembered - all);
            words += &format!(" {more} more can be listed, which the figures above leave out.");
        }
        words
    }

    /// Says when the figures for the range's last second applied. A page refreshes once per step.
    fn last_second_is(&self) -> &'static str {
        if self.view.at.is_none() && self.query.step_ms == 1000 { "now" } else { "at the end" }
    }

    fn range_url(&self, range: &str) -> String {
        View { range: range.into(), moment: None, ..self.view.clone() }.url()
    }

    fn frozen_url(&self) -> String {
        let at = self.view.at.or(Some(self.query.end_ms));
        View { at, moment: None, ..self.view.clone() }.url()
    }

    fn last_step_ms(&self) -> u64 {
        self.query.end_ms.saturating_sub(1) / self.query.step_ms * self.query.step_ms
    }

    /// The selector whose events the page subscribes to.
    fn subscription(&self) -> &str {
        self.view
            .selector()
            .map(|(selector, _)| selector)
            .filter(|text| *text != "*" && text.parse::<Selector>().is_ok())
            .unwrap_or_default()
    }
}
