//! The filters of the journal's list.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    admin::{Problem, Web},
    config::{Config, Invalid, reading::values::choice},
    store::{Entry, EntryState, JournalFilter},
    traffic::RequestId,
};

const DEFAULT_LIMIT: usize = 100;
pub(super) const MAX_LIMIT: usize = 1000;

/// Every filter that is given must fit.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct JournalQuery {
    pub upstream: String,
    /// The whole idempotency key.
    pub key: String,
    /// The whole stamp.
    pub id: String,
    /// A whole key, stamp, request ID, trace ID or recorded header.
    pub q: String,
    /// `pending`, `answered`, `not-sent`, `unknown` or `resolved`.
    pub state: String,
    /// Calls that arrived from then on: a time in RFC 3339, Unix milliseconds, or a day in UTC.
    pub from: String,
    /// Calls that arrived before then. A day is included.
    pub to: String,
    /// 100 by default, and at most 1,000.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub next: String,
    /// `json`, or `csv` for all pages.
    pub format: String,
}

/// Entries, newest first, and what asks for those that follow.
pub struct Page {
    pub entries: Vec<Entry>,
    pub next: Option<String>,
}

impl JournalQuery {
    pub fn filter(&self, config: &Config) -> Result<JournalFilter, Invalid> {
        let states = EntryState::ALL.map(|state| (state.as_str(), state));
        let state = given("state", &self.state)?.map(|word| choice(&states)(&word.into()));
        let to = bound("to", &self.to, Date::tomorrow)?;
        let from = bound("from", &self.from, Ok)?;
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(Invalid::field("to", "must not be before from"));
        }
        let next = given("next", &self.next)?.map(|text| text.parse::<RequestId>()).transpose();
        let next =
            next.map_err(|_| Invalid::field("next", "must be the one that the page before gave"))?;
        let as_stored = |text: String| text.parse::<RequestId>().map_or(text, |id| id.to_string());
        Ok(JournalFilter {
            upstream: given("upstream", &self.upstream)?.map(|name| as_configured(name, config)),
            caller: None,
            key: given("key", &self.key)?,
            stamp: given("id", &self.id)?,
            any_id: given("q", &self.q)?.map(as_stored),
            state: state.transpose().map_err(|why| why.under("state"))?,
            from: from.map(|id| id.to_string()),
            before: to.into_iter().chain(next).min().map(|id| id.to_string()),
        })
    }

    pub async fn page(&self, web: &Web) -> Result<Page, Problem> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Invalid::field("limit", format!("must be from 1 to {MAX_LIMIT}")).into());
        }
        let filter = self.filter(&web.control.snapshot().config)?;
        let mut entries = web.store.search_journal(&filter, limit + 1).await?;
        let has_more = entries.len() > limit;
        entries.truncate(limit);
        let next = entries.last().filter(|_| has_more).map(|last| last.request_id.clone());
        Ok(Page { entries, next })
    }
}

fn given(name: &str, text: &str) -> Result<Option<String>, Invalid> {
    if text.contains('\0') {
        return Err(Invalid::field(name, "must not hold a NUL character"));
    }
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

/// A name may be typed in another letter case.
fn as_configured(typed: String, config: &Config) -> String {
    let similar = || config.upstreams().find(|upstream| upstream.name.eq_ignore_ascii_case(&typed));
    let upstream = config.upstream(&typed).or_else(similar);
    upstream.map_or(typed.clone(), |upstream| upstream.name.to_string())
}

/// `of_day` gives the day at whose start a typed day's bound lies.
fn bound(
    name: &str,
    text: &str,
    of_day: fn(Date) -> Result<Date, jiff::Error>,
) -> Result<Option<RequestId>, Invalid> {
    let Some(text) = given(name, text)? else { return Ok(None) };
    // A `+` that is not escaped in a URL arrives as a space.
    let time = text.parse().or_else(|_| text.replace(' ', "+").parse::<Timestamp>()).ok();
    let day = || {
        let day = Date::strptime("%Y-%m-%d", &text).and_then(of_day).ok()?;
        Some(day.to_zoned(TimeZone::UTC).ok()?.timestamp())
    };
    // A smaller number is more likely seconds or a date, and would silently mean 1970.
    let ms = || text.parse().ok().filter(|ms| *ms == 0 || *ms >= 100_000_000_000u64);
    let ms = ms().or_else(|| Some(time.or_else(day)?.as_millisecond().max(0) as u64));
    let forms = "must be a day such as 2030-01-31, a time with its zone such as 2030-01-31T18:00:00Z, or Unix milliseconds";
    ms.map(|ms| Some(RequestId::first_at(ms))).ok_or_else(|| Invalid::field(name, forms))
}
