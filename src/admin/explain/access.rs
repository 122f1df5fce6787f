//! The checks before admission: who may call, where to, and with which credentials.

use super::{Check, CheckKind, Effect, Inquiry};
use crate::{
    admin::api::allocators,
    config::{Identity, Item, Kind, Unusable, Upstream},
    upstream::{Forbidden, is_public},
};

impl Inquiry<'_> {
    pub(super) fn access(&self) -> Vec<Check> {
        let mut checks = self.gateway();
        // A tunnel cannot take a route, so it is given no upstream's credentials or stamp.
        for upstream in self.upstreams.iter().filter(|_| self.call.path.is_some()) {
            checks.extend(self.credentials(upstream));
            checks.extend(self.stamp(upstream));
        }
        checks
    }

    fn gateway(&self) -> Vec<Check> {
        let call = self.call;
        let refusal = |condition: Option<&str>, reason: String| Check {
            kind: CheckKind::Gateway,
            name: "gateway".into(),
            now: Effect::Refuses,
            condition: condition.map(Into::into),
            reason,
        };
        let mut checks = Vec::new();
        if !self.web.auth.admits_unknown_callers() && !matches!(call.caller, Identity::Known(_)) {
            let reason = "this gateway serves only callers that it knows by a token or a network";
            checks.push(refusal(self.unless_known(), reason.into()));
        }
        if let Identity::Known(name) = &call.caller {
            let reason = format!(
                "it knows {name} by its token or network, and refuses a call that only gives that name in Outweir-Caller"
            );
            checks.push(Check { now: Effect::Passes, ..refusal(None, reason) });
        }
        if self.web.upstreams_only && !call.is_routed {
            let has_route = !self.upstreams.is_empty() && call.path.is_some();
            let reason = "this gateway serves only its upstreams' routes";
            checks.push(refusal(
                has_route.then_some("if it comes by the forward proxy"),
                reason.into(),
            ));
        }
        let is_private =
            call.origin.is_loopback() || call.origin.ip().is_some_and(|ip| !is_public(ip));
        if is_private && !self.rules.named_origins().contains(&call.origin) {
            checks.push(refusal(None, Forbidden::NotPublic.to_string()));
        }
        checks
    }

    fn credentials(&self, upstream: &Upstream) -> Vec<Check> {
        let check = |now, condition: Option<&str>, reason| Check {
            kind: CheckKind::Credential,
            name: upstream.name.to_string(),
            now,
            condition: self.by_route(upstream, condition),
            reason,
        };
        let mut checks = Vec::new();
        if let Err(why) = upstream.check_use(&self.call.method, &self.call.caller) {
            let is_about_caller = matches!(why, Unusable::NeedsKnownCaller(_));
            let condition = self.unless_known().filter(|_| is_about_caller);
            checks.push(check(Effect::Refuses, condition, why.to_string()));
        }
        let item = self.config.get(Kind::Upstream, &upstream.name);
        for missing in item.iter().flat_map(|item| self.web.missing_secrets(item)) {
            checks.push(check(Effect::Refuses, None, missing.error.message));
        }
        if checks.is_empty() && upstream.holds_credentials() {
            let reason = "its secrets are set, and this caller may use them";
            checks.push(check(Effect::Passes, None, reason.into()));
        }
        checks
    }

    fn stamp(&self, upstream: &Upstream) -> Option<Check> {
        let item = self.config.get(Kind::Allocator, &upstream.stamp.as_ref()?.allocator);
        let name = item.map(Item::name)?;
        let state = allocators::state(self.web, name).ok()?;
        let (now, reason) = match state.remaining {
            _ if state.needs_advance => (Effect::Refuses, "it was restored, and must be advanced"),
            0 => (Effect::Refuses, "it has no ID left to stamp the call with"),
            _ => (Effect::Passes, "it has an ID to stamp the call with"),
        };
        let name = name.to_string();
        let condition = self.by_route(upstream, None);
        Some(Check { kind: CheckKind::Stamp, name, now, condition, reason: reason.into() })
    }

    fn unless_known(&self) -> Option<&'static str> {
        (self.call.caller == Identity::Unnamed).then_some("if it has no registered caller")
    }

    /// A vendor's URL does not show whether the call used an upstream's route or the forward proxy.
    fn by_route(&self, upstream: &Upstream, other: Option<&str>) -> Option<String> {
        let route = (!self.call.is_routed).then(|| format!("if it comes by /{}", upstream.name));
        route
            .into_iter()
            .chain(other.map(Into::into))
            .reduce(|all, next| format!("{all}, and {next}"))
    }
}
