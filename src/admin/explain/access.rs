//! The checks before admission: who may call, where to, and with which credentials.

use super::{Check, CheckKind, Effect, Inquiry};
use crate::{
    admin::api::allocators,
    config::{Identity, Item, JournalSettings, Kind, Unusable, Upstream},
    upstream::{Forbidden, is_public},
};

impl Inquiry<'_> {
    pub(super) fn access(&self) -> Vec<Check> {
        let mut checks = self.gateway();
        // A tunnel cannot take a route, so it is given no upstream's credentials or stamp.
        for upstream in self.upstreams.iter().filter(|_| self.call.path.is_some()) {
            checks.extend(self.credentials(upstream));
            checks.extend(self.stamp(upstream));
            checks.extend(self.journal(upstream));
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
            let is_about_caller =
                matches!(why, Unusable::NeedsKnownCaller(_) | Unusable::CallerNotListed(_));
            let condition = self.unless_known().filter(|_| is_about_caller);
            checks.push(check(Effect::Refuses, condition, why.to_string()));
        }
        let item = self.config.get(Kind::Upstream, &upstream.name);
        let is_journaled = JournalSettings::governs(&self.call.method);
        let missing = item.iter().flat_map(|item| self.web.missing_secrets(item));
        for missing in missing.filter(|it| is_journaled || it.error.field() != "journal") {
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

    fn journal(&self, upstream: &Upstream) -> Vec<Check> {
        let is_governed = !self.has_method || JournalSettings::governs(&self.call.method);
        let Some(journal) = upstream.journal.as_ref().filter(|_| is_governed) else {
            return Vec::new();
        };
        let method = (!self.has_method).then_some("if it is no GET, HEAD or OPTIONS");
        let check = |now, condition: Option<&str>, reason| {
            let conditions = Vec::from_iter(method.into_iter().chain(condition)).join(", and ");
            let condition = self.by_route(upstream, Some(&*conditions).filter(|it| !it.is_empty()));
            Check {
                kind: CheckKind::Journal,
                name: upstream.name.to_string(),
                now,
                condition,
                reason,
            }
        };
        if self.web.journal.has_gap() {
            let reason = "it was restored and lacks some keys, which an admin must acknowledge";
            return vec![check(Effect::Refuses, None, reason.into())];
        }
        let item = self.config.get(Kind::Upstream, &upstream.name);
        let mut missing = item.iter().flat_map(|item| self.web.missing_secrets(item));
        if missing.any(|it| it.error.field() == "journal") {
            // The check of the upstream's secrets has said so.
            return Vec::new();
        }
        let header = &journal.key_header;
        let unknown = if journal.resend_unknown { ", unless it is unknown" } else { "" };
        let reason = format!(
            "it records the call for {}, and sends each {header} once{unknown}",
            journal.keep
        );
        let mut checks = vec![check(Effect::Passes, None, reason)];
        if journal.require_key {
            let condition = format!("if it has no {header}");
            checks.push(check(Effect::Refuses, Some(&condition), "it requires a key".into()));
        }
        checks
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
