//! The vendor's pauses and exhausted budgets that could delay a call.

use http::{HeaderMap, Method};

use super::{Check, CheckKind, Effect, Inquiry, wait_in_words};
use crate::config::{Upstream, Vendor, VendorCall};

const MOST_LISTED: usize = 20;

impl Inquiry<'_> {
    pub(super) fn pauses(&self, resource: &str) -> Vec<Check> {
        let call = self.call;
        let engine = &self.web.engine;
        let holder = self.upstreams.first().copied().filter(|_| self.upstreams.len() == 1);
        let settings = holder.or_else(|| self.rules.upstream_for_budgets(call));
        let vendor = match settings.map_or(Vendor::Auto, |upstream| upstream.vendor) {
            Vendor::Auto => engine.known_of(&call.origin).vendor,
            chosen => chosen,
        };
        let Some(path) = call.path.as_deref().filter(|_| vendor != Vendor::None) else {
            return Vec::new();
        };
        let budget_wait = settings.map_or(Upstream::DEFAULT_BUDGET_WAIT, |it| it.budget_wait);
        let fingerprints = self.rules.fingerprints;
        let mut sent = VendorCall {
            vendor,
            origin: call.origin.clone(),
            caller: call.caller.clone(),
            account: fingerprints.of_account(&HeaderMap::new(), self.query, holder, settings),
            resource: resource.into(),
            uri: format!("{path}?{}", self.query.unwrap_or_default()).parse().unwrap_or_default(),
            is_conditional: false,
            model: None,
            may_hide_model: false,
            max_wait: budget_wait.duration(),
            route: Default::default(),
            keys: Default::default(),
        };
        fingerprints.classify(call, &mut sent);
        let governing = engine.budgets_governing(&sent);

        let mut checks = Vec::new();
        for budget in engine.budgets().into_iter().filter(|it| it.origin == call.origin.as_str()) {
            let Some(left) = budget.paused_for else { continue };
            let bucket = budget.bucket.as_deref().unwrap_or("all calls");
            let account = match &budget.credential {
                Some(account) => format!("if its credentials are those of account {account}"),
                None => "if it has no credential".into(),
            };
            let condition = match governing.get(&*budget.id) {
                Some(true) => None,
                Some(false) => Some(account),
                // A body may name a model, which has budgets and pauses of its own.
                None if call.method == Method::POST => Some(format!("if it counts under {bucket}")),
                None => continue,
            };
            let cause = match budget.is_told_to_wait {
                true => "the vendor has asked for a pause in",
                false => "the vendor has nothing left for",
            };
            let now = if left <= sent.max_wait.into() { Effect::Waits } else { Effect::Refuses };
            let reason = format!("{cause} {bucket}, for another {}", wait_in_words(left));
            checks.push(Check { kind: CheckKind::Pause, name: budget.id, now, condition, reason });
        }
        checks.sort_by_key(|check| {
            (check.condition.is_some(), !governing.contains_key(&*check.name))
        });
        checks.truncate(MOST_LISTED);
        checks
    }
}
