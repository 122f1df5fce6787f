//! Filtering, sorting and pagination of recent calls.

use std::{cmp::Reverse, ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::{
    admin::{Web, extract::parameter},
    config::{Config, Invalid, Name, Selector, reading::values::choice},
    metrics::Outcome,
    traffic::{
        AnyId, Filter, MAX_RECENT, RecentCall, RecentCalls, RequestId, SeriesKey, resource_name,
    },
};

/// The `outcome` filter that matches unknown outcomes, and stamped calls whose caller disconnected
/// before the reply.
pub const TO_RECONCILE: &str = "to-reconcile";
/// This limit is above the number of calls that are ever kept.
const MAX_LIMIT: usize = 2 * MAX_RECENT;

/// Every filter that is given must fit. Names may be in any letter case.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Part of a resource, upstream, caller, outcome, status, rule or stamp; or a whole request ID,
    /// trace ID, idempotency key or recorded header. Calls with this very ID come first.
    pub q: String,
    /// A selector, or a route such as `/payments/charges` or `POST /payments/charges`.
    #[serde(rename = "match")]
    pub selector: String,
    pub origin: String,
    pub upstream: String,
    pub resource: String,
    pub caller: String,
    /// Such as `5xx`, `refused`, `unknown` or `to-reconcile`.
    pub outcome: String,
    /// The rule that refused the call.
    pub rule: String,
    /// The whole stamp.
    pub id: String,
    /// Calls that ended from this Unix time on.
    pub from_ms: Option<u64>,
    /// Calls that ended before this Unix time.
    pub to_ms: Option<u64>,
    /// 100 by default, or all for `jsonl` and `csv`.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: String,
    /// `json`; `csv`; or `jsonl`, which is what `outweir replay` reads, oldest first.
    pub format: String,
}

/// One page of matching calls.
#[derive(Default)]
pub struct Found {
    pub calls: Vec<RecentCall>,
    /// The number of matches on all pages, and how many of those are on earlier pages.
    pub total: usize,
    pub skipped: usize,
    pub next_cursor: Option<String>,
}

/// Results are sorted by this key, descending. A cursor is the key of a page's last call, so calls
/// added or evicted between two requests do not move other calls across pages.
type SortKey = (u8, RequestId);

impl Search {
    pub fn run_all(&self, web: &Web) -> Result<Found, Invalid> {
        self.run(web, MAX_LIMIT)
    }

    pub fn run(&self, web: &Web, default_limit: usize) -> Result<Found, Invalid> {
        let config = web.control.snapshot().config;
        let matching = given(&self.selector).map(|text| read_match(text, &config)).transpose()?;
        let (selector, route) = matching.map_or((None, None), |(it, route)| (Some(it), route));
        let has_outcome = self.outcome_test()?;
        let limit = self.limit.unwrap_or(default_limit);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Invalid::field("limit", format!("must be from 1 to {MAX_LIMIT}")));
        }
        let (after, was_exact) = given(&self.cursor).map(read_cursor).transpose()?.unzip();

        let calls = web.telemetry.recent.calls();
        let names: [(&str, NameOf); 4] = [
            (&self.upstream, |call| Some(&call.series_key.upstream)),
            (&self.caller, |call| Some(&call.series_key.caller)),
            (&self.rule, |call| call.rule.as_deref()),
            (&self.id, |call| call.id.as_deref()),
        ];
        // Later pages must match each name as the first page did, or the result set would change.
        let exact = was_exact.unwrap_or_else(|| exact_names(&names, &calls));
        let [upstream, caller, rule, id] =
            std::array::from_fn(|at| Spelling::of(names[at].0, exact >> at & 1 == 1));
        let selected = Filter::default().matching(selector.as_ref(), &config);
        let labelled = Filter::new([self.origin.trim(), "", self.resource.trim(), ""]);
        let has_labels = |series_key: &SeriesKey| {
            labelled.takes(series_key)
                && upstream.fits(Some(series_key.upstream_label()))
                && caller.fits(Some(&series_key.caller))
        };
        let text = self.q.trim().to_lowercase();
        let any_id = AnyId::new(&self.q);
        let span_ms = self.from_ms.unwrap_or(0)..self.to_ms.unwrap_or(u64::MAX);

        // Many calls share a series key, which is evaluated once.
        let mut series_keys = foldhash::HashMap::default();
        let fits = |call: &&RecentCall| {
            if !span_ms.contains(&call.ended_ms()) || !has_outcome(call) {
                return false;
            }
            let own = &call.series_key;
            let counted = call.counted_series_key();
            let evaluate = || {
                let is_taken = selected.takes(own)
                    && route.as_ref().is_none_or(|name| **name == *own.upstream)
                    && (has_labels(own) || has_labels(counted));
                (is_taken, is_taken && series_key_shows(own, &text, &config))
            };
            let key = (Arc::as_ptr(own), Arc::as_ptr(counted));
            let (is_taken, series_key_has_text) = *series_keys.entry(key).or_insert_with(evaluate);
            is_taken
                && id.fits(call.id.as_deref())
                && rule.fits(call.rule.as_deref())
                && (series_key_has_text || call_shows(call, &text) || any_id.names(call))
        };
        let found = calls.iter().filter(fits);
        let found = found.map(|call| ((id_rank(call, &text, &any_id), call.request_id()), call));
        Ok(Found::page(found.collect(), after, limit, exact))
    }

    fn outcome_test(&self) -> Result<impl Fn(&RecentCall) -> bool, Invalid> {
        let mut options = Vec::from(Outcome::ALL.map(|outcome| (outcome.as_str(), Some(outcome))));
        options.push((TO_RECONCILE, None));
        let wanted = given(&self.outcome).map(|word| choice(&options)(&word.into()));
        let wanted = wanted.transpose().map_err(|why| why.under("outcome"))?;
        Ok(move |call: &RecentCall| match wanted {
            None => true,
            Some(Some(outcome)) => call.outcome == outcome,
            Some(None) => call.needs_reconciling(),
        })
    }
}

impl Found {
    /// Returns the newest of exactly those calls that a query with this filter counts in `span_ms`.
    pub fn counted_by(web: &Web, filter: &Filter, span_ms: &Range<u64>, limit: usize) -> Self {
        let calls = web.telemetry.recent.calls();
        let found = calls
            .iter()
            .filter(|call| span_ms.contains(&call.ended_ms()))
            .filter(|call| filter.takes(call.counted_series_key()));
        Self::page(found.map(|call| ((0, call.request_id()), call)).collect(), None, limit, 0)
    }

    fn page(
        mut found: Vec<(SortKey, &RecentCall)>,
        after: Option<SortKey>,
        limit: usize,
        exact: u64,
    ) -> Self {
        let total = found.len();
        found.retain(|(key, _)| after.is_none_or(|after| *key < after));
        let skipped = total - found.len();
        let has_more = found.len() > limit;
        if has_more {
            found.select_nth_unstable_by_key(limit, |(key, _)| Reverse(*key));
            found.truncate(limit);
        }
        found.sort_unstable_by_key(|(key, _)| Reverse(*key));
        let next_cursor =
            found.last().filter(|_| has_more).map(|(key, _)| write_cursor(*key, exact));
        let calls = found.into_iter().map(|(_, call)| call.clone()).collect();
        Self { calls, total, skipped, next_cursor }
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Parses a selector. If it was written as a route, also returns that route's upstream.
fn read_match(text: &str, config: &Config) -> Result<(Selector, Option<Name>), Invalid> {
    let (method, target) = match text.split_once(' ') {
        Some((method, target)) if target.contains('/') => (format!("{method}:"), target.trim()),
        _ => (String::new(), text),
    };
    // Pages truncate a long path with this suffix. A selector matches subpaths anyway.
    let target = target.trim_end_matches("/…");
    let Some(route) = target.strip_prefix('/') else {
        return Ok((parameter("match", &format!("{method}{target}"))?, None));
    };
    let (name, rest) = route.split_at(route.find('/').unwrap_or(route.len()));
    let upstream = config.upstream(name).ok_or_else(|| {
        Invalid::field(
            "match",
            "must start with an upstream's name if it is a route, as in /payments/charges",
        )
    })?;
    let url = format!("{method}{}{}{rest}", upstream.url.origin(), upstream.url.prefix());
    Ok((parameter("match", &url)?, Some(upstream.name.clone())))
}

/// `exact` is the result of [`exact_names`] for the first page.
fn write_cursor((rank, RequestId { at_us, serial }): SortKey, exact: u64) -> String {
    format!("{rank:x}-{at_us:x}-{serial:x}-{exact:x}")
}

fn read_cursor(text: &str) -> Result<(SortKey, u64), Invalid> {
    let read = || {
        let numbers = text.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let [rank, at_us, serial, exact] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(((rank.try_into().ok()?, RequestId { at_us, serial }), exact))
    };
    read().ok_or_else(|| {
        Invalid::field("cursor", "must be the one that the page before gave; leave it out to start")
    })
}

/// How a filter matches a name.
enum Spelling<'a> {
    Any,
    Exact(&'a str),
    /// A case-insensitive match. The text is in lower case.
    AnyCase(String),
}

type NameOf = fn(&RecentCall) -> Option<&str>;

/// Returns a bit for each name that some call has exactly as typed. Names that differ only by case
/// are different names, so an exact match wins if there is one.
fn exact_names(names: &[(&str, NameOf)], calls: &RecentCalls) -> u64 {
    let exists = |(typed, name_of): &(&str, NameOf)| {
        given(typed).is_some_and(|typed| calls.iter().any(|call| name_of(call) == Some(typed)))
    };
    names.iter().rev().fold(0, |bits, name| bits << 1 | u64::from(exists(name)))
}

impl<'a> Spelling<'a> {
    fn of(typed: &'a str, is_exact: bool) -> Self {
        match given(typed) {
            None => Self::Any,
            Some(typed) if is_exact => Self::Exact(typed),
            Some(typed) => Self::AnyCase(typed.to_lowercase()),
        }
    }

    fn fits(&self, name: Option<&str>) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(wanted) => name == Some(wanted),
            Self::AnyCase(wanted) => name.is_some_and(|name| name.to_lowercase() == *wanted),
        }
    }
}

/// `part` must be in lower case.
fn holds(text: &str, part: &str) -> bool {
    text.to_lowercase().contains(part)
}

fn series_key_shows(series_key: &SeriesKey, text: &str, config: &Config) -> bool {
    text.is_empty()
        || series_key.labels().into_iter().any(|label| holds(label, text))
        || holds(&resource_name(&series_key.upstream, &series_key.resource, config), text)
}

fn call_shows(call: &RecentCall, text: &str) -> bool {
    call.outcome.as_str().contains(text)
        || call.status.is_some_and(|status| itoa::Buffer::new().format(status).contains(text))
        || call.id.as_deref().into_iter().chain(call.rule.as_deref()).any(|it| holds(it, text))
}

/// Returns 2 if the text is one of the call's IDs, 1 if it is its stamp's number (`42` for `T0042`),
/// else 0.
fn id_rank(call: &RecentCall, text: &str, any_id: &AnyId<'_>) -> u8 {
    if text.is_empty() {
        return 0;
    }
    if any_id.names(call) {
        return 2;
    }
    let Some(id) = call.id.as_deref() else { return 0 };
    let number = &id[id.trim_end_matches(|sign: char| sign.is_ascii_digit()).len()..];
    u8::from(!number.is_empty() && number.trim_start_matches('0') == text.trim_start_matches('0'))
}
