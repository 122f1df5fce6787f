//! "Limit this" links to a draft rule that halves some calls' rate, or to their existing rule.

use std::{ops::Range, sync::Arc};

use axum::response::{IntoResponse, Redirect, Response};
use foldhash::HashMap;

use super::{
    source,
    view::{RANGES, View},
};
use crate::{
    admin::{Problem, Shared, Web, console::link::link, extract::Params, guard::User},
    config::{Call, Config, FlowRule, Identity, Key, Kind, Mode, Name, Policy, Scope, Selector},
    metrics::{OTHER, Outcome},
    routing::Rules,
    traffic::{RangeQuery, RecentCall, SeriesKey},
};

/// A link to a flow rule's form.
pub struct Offer {
    pub url: String,
    /// The rule that the link edits, or `None` if it drafts a new one.
    pub rule: Option<Name>,
}

/// The enforced rate rules, indexed to find the one that applies only to a view's calls.
pub struct Limits {
    pub may_change: bool,
    config: Arc<Config>,
    rules: Arc<Rules>,
    /// The rules with one budget for all callers or for a single one, by scope and that caller.
    by_scope: HashMap<(Scope, String), Vec<Arc<FlowRule>>>,
    /// The rules that have a limit for one caller alone, by that caller.
    by_caller: HashMap<String, Vec<Arc<FlowRule>>>,
}

impl Offer {
    fn to_edit(rule: &Name, back: &str) -> Self {
        let url = link(&format!("/flow-rules/{rule}/edit"), [("back", back)]);
        Self { url, rule: Some(rule.clone()) }
    }

    pub fn words(&self) -> &'static str {
        if self.rule.is_some() { "Edit its limit" } else { "Limit this" }
    }
}

impl Limits {
    pub fn new(web: &Web, user: &User) -> Self {
        let config = web.control.snapshot().config;
        let mut limits = Self {
            may_change: user.author.role.may_change(Kind::FlowRule),
            config: config.clone(),
            rules: Arc::clone(&web.engine.rules()),
            by_scope: HashMap::default(),
            by_caller: HashMap::default(),
        };
        if limits.may_change {
            for rule in config.flow_rules() {
                limits.add(rule);
            }
        }
        limits
    }

    fn add(&mut self, rule: &Arc<FlowRule>) {
        let Policy::Rate(rate) = &rule.policy else { return };
        if rate.budget.counts.is_some() || rule.mode != Mode::Enforce {
            return;
        }
        let scope_for = |caller: &str| (rule.selector.scope.clone(), caller.to_owned());
        match (&rule.key, &rule.callers[..]) {
            (None, []) if rule.except_callers.is_empty() => {
                self.by_scope.entry(scope_for("")).or_default().push(rule.clone());
            }
            (None | Some(Key::Caller), [caller]) => {
                self.by_scope.entry(scope_for(caller)).or_default().push(rule.clone());
                self.by_caller.entry(caller.clone()).or_default().push(rule.clone());
            }
            (Some(Key::Caller), _) => {
                for caller in rate.budget.overrides.keys() {
                    self.by_caller.entry(caller.to_string()).or_default().push(rule.clone());
                }
            }
            _ => {}
        }
    }

    /// Makes the link for a view whose calls were sent at this mean rate. `series_keys` must
    /// include the view's own, and `back` is the page to return to. [`limit`] finds the rate at a
    /// moment.
    pub fn offer<'a>(
        &self,
        view: &View,
        series_keys: impl Iterator<Item = &'a SeriesKey> + Clone,
        sent_per_second: f64,
        back: &str,
    ) -> Option<Offer> {
        let can_be_named = ![OTHER, Identity::Unnamed.label()].contains(&&*view.caller);
        let (selector, exact) = view.selector().filter(|_| self.may_change && can_be_named)?;
        let existing = self.rule_with_scope(view, selector, exact);
        Some(match existing.or_else(|| self.rule_of_caller(view, series_keys)) {
            Some(rule) => Offer::to_edit(&rule.name, back),
            None if view.moment.is_some() => Offer { url: view.url_at("/limit"), rule: None },
            None => {
                let url = draft_url(view, selector, exact, sent_per_second, back, &self.config);
                Offer { url, rule: None }
            }
        })
    }

    /// A call that a rate rule refused is already limited. A list does not know the rates of its
    /// other calls, so their links lead to [`limit`], which computes them. `list` is the listing
    /// view.
    pub fn offer_for_call(&self, list: &View, call: &RecentCall) -> Option<Offer> {
        // A rule on the templated path would also limit every other path that fits the template.
        let view = &View { moment: list.moment, ..list.narrowed_to(&call.series_key) };
        let back = view.live().url();
        let refused_by = call.rule.as_ref().filter(|_| call.outcome == Outcome::Refused);
        if let Some(rule) = refused_by.and_then(|name| self.config.flow_rule(name))
            && matches!(rule.policy, Policy::Rate(_))
            && rule.mode == Mode::Enforce
        {
            return self.may_change.then(|| Offer::to_edit(&rule.name, &back));
        }
        let offer = self.offer(view, [&*call.series_key].into_iter(), 0.0, &back)?;
        Some(match offer.rule {
            Some(_) => offer,
            None => Offer { url: view.url_at("/limit"), rule: None },
        })
    }

    /// Finds the rule that would differ from the draft only in its rate.
    fn rule_with_scope(&self, view: &View, text: &str, exact: bool) -> Option<&Arc<FlowRule>> {
        let upstream = self.rules.upstream(view.upstream_name());
        let as_url = upstream.filter(|_| view.resource.is_empty()).map(|it| it.url.to_string());
        [text].into_iter().chain(as_url.as_deref()).find_map(|text| {
            let selector: Selector = text.parse().ok()?;
            let rules = self.by_scope.get(&(selector.scope.clone(), view.caller.clone()))?;
            let meaning = selector.meaning();
            rules.iter().find(|rule| rule.exact == exact && rule.selector.meaning() == meaning)
        })
    }

    /// Finds a rule for the view's caller alone that applies to every call in the view.
    fn rule_of_caller<'a>(
        &self,
        view: &View,
        series_keys: impl Iterator<Item = &'a SeriesKey> + Clone,
    ) -> Option<&Arc<FlowRule>> {
        let rules = self.by_caller.get(&view.caller)?;
        let filter = view.filter();
        let calls = series_keys.filter(|it| filter.takes(it)).filter_map(SeriesKey::call);
        calls.clone().next()?;
        let caller = Identity::Declared(view.caller.as_str().into());
        rules.iter().find(|rule| {
            calls.clone().all(|call| {
                let matched = self.rules.matching(&Call { caller: caller.clone(), ..call.clone() });
                matched.flow_rules().any(|matching| matching.name == rule.name)
            })
        })
    }
}

/// Redirects to the rule form for a view's calls. It uses the rate at the view's moment. If no call
/// was sent then, it uses the shortest range that has one, starting with the view's own.
pub async fn limit(
    web: Shared,
    user: User,
    Params(mut view): Params<View>,
) -> Result<Response, Problem> {
    let limits = Limits::new(&web, &user);
    let back = view.live().url();
    let mut offer = None;
    let mut moment = view.moment.take();
    for range in RANGES.iter().skip_while(|range| range.name != view.range().name) {
        let (query, _) = source::query(&web, &view, range).await?;
        let sent_in = |span_ms, counted| sent_in(&web, &view, &query, span_ms, counted);
        let step = moment.take().and_then(|at| query.step_at(at));
        let of_step =
            step.and_then(|it| it.each_second(sent_in(it.span_ms.clone(), it.stats.sent())));
        let per_second = of_step.filter(|rate| *rate > 0.0).unwrap_or_else(|| {
            query.each_second(sent_in(query.start_ms..query.end_ms, query.total().sent()))
        });
        let series_keys = query.series_keys().map(|(series_key, _)| series_key);
        offer = limits.offer(&view, series_keys, per_second, &back);
        if per_second > 0.0 || offer.is_none() {
            break;
        }
    }
    Ok(Redirect::to(&offer.map_or(back, |offer| offer.url)).into_response())
}

/// Counts the view's calls sent in a span for which the query reports `counted`. If some were
/// counted under other labels, the recent calls may give a higher number.
fn sent_in(web: &Web, view: &View, query: &RangeQuery, span_ms: Range<u64>, counted: u64) -> u64 {
    if query.uncertain == 0 {
        return counted;
    }
    let calls = web.telemetry.recent.calls();
    let filter = view.filter();
    let span_ms = span_ms.start..span_ms.end.min(query.end_ms);
    let sent = calls.iter().filter(|call| call.was_sent() && span_ms.contains(&call.ended_ms()));
    counted.max(sent.filter(|call| filter.takes(&call.series_key)).count() as u64)
}

/// Links to the form for a rule that would halve these calls' rate for an hour.
fn draft_url(
    view: &View,
    selector: &str,
    exact: bool,
    per_second: f64,
    back: &str,
    config: &Config,
) -> String {
    let destination = match view.upstream_name() {
        "" => view.origin.rsplit('/').next().unwrap_or_default(),
        upstream => upstream,
    };
    let words =
        ["limit", &view.caller, destination, view.resource.rsplit('/').next().unwrap_or_default()];
    let words: Vec<_> = words
        .iter()
        .flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric()))
        .filter(|word| !word.is_empty())
        .collect();
    let name: String = words.join("-").chars().take(56).collect();
    let name = name.trim_end_matches('-');
    // An earlier draft that was disabled may already have the name.
    let mut names =
        [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    let name = names.find(|name| config.flow_rule(name).is_none()).unwrap_or_default();
    let (limit, per) =
        half_of(per_second).map_or((String::new(), ""), |(n, per)| (n.to_string(), per));
    link(
        "/flow-rules/new",
        [
            ("name", &*name),
            ("match", selector),
            ("exact", if exact { "true" } else { "" }),
            ("callers", &view.caller),
            ("type", "rate"),
            ("limit", &limit),
            ("per", per),
            ("expires_at", "1h"),
            ("back", back),
        ],
    )
}

/// Returns half a rate, as a limit and the shortest period in which rounding changes it by at most
/// 10%. If nothing was sent, there is no rate to halve and the operator must choose one.
fn half_of(per_second: f64) -> Option<(u64, &'static str)> {
    const LEAST_EXACT: f64 = 5.0;
    let periods = [(1.0, "1s"), (60.0, "1m"), (3600.0, "1h")];
    let limits = periods.map(|(seconds, period)| (per_second / 2.0 * seconds, period));
    let [.., longest] = limits;
    let (limit, period) =
        limits.into_iter().find(|(limit, _)| *limit >= LEAST_EXACT).unwrap_or(longest);
    (per_second > 0.0).then_some(((limit.round() as u64).max(1), period))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_rate_is_written_over_a_period_that_keeps_it_true() {
        for (per_second, expected) in [
            (400.0, Some((200, "1s"))),
            (10.0, Some((5, "1s"))),
            (3.0, Some((90, "1m"))),
            (0.5, Some((15, "1m"))),
            (0.01, Some((18, "1h"))),
            (0.000_001, Some((1, "1h"))),
            (0.0, None),
        ] {
            assert_eq!(half_of(per_second), expected);
        }
    }
}
