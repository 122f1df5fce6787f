//! Counting calls, and reporting those that fail.

use super::{Completion, Egress, Failure, Target, stages::Context};
use crate::{
    admission::{Cause, Refusal, RefusedBy},
    config::{Call, Identity, Upstream},
    metrics::Outcome,
    traffic::{About, AlertKind, CallRecord, Labels, UNROUTED},
};

impl Egress {
    /// Counts a call that was refused before it had a resource, so that it cannot fill labels.
    pub fn count_unrouted(&self) {
        let labels = Labels {
            resource: UNROUTED,
            origin: UNROUTED,
            upstream: None,
            is_proxied: false,
            path: "",
            caller: "anonymous",
            known_origin: true,
            known_caller: true,
        };
        self.telemetry.begin_call(&labels, self.engine.now()).end(Outcome::Refused);
    }

    /// Counts a call that its upstream does not serve. Anyone can send one, so its path is no label.
    pub fn count_turned_away(&self, upstream: &Upstream, caller: &Identity) {
        let labels = Labels {
            resource: UNROUTED,
            origin: upstream.url.origin().as_str(),
            upstream: Some(upstream),
            is_proxied: false,
            path: "",
            caller: caller.label(),
            known_origin: true,
            known_caller: !matches!(caller, Identity::Declared(_)),
        };
        self.telemetry.begin_call(&labels, self.engine.now()).end(Outcome::Refused);
    }

    pub(super) fn begin_record(
        &self,
        target: &Target,
        resource: &str,
        known_origin: bool,
    ) -> CallRecord {
        let Call { origin, caller, path, .. } = &target.call;
        let path = path.as_deref().unwrap_or_default();
        let above = match &target.upstream {
            None if known_origin => target.rules.upstream_above(origin, path),
            _ => None,
        };
        let labels = Labels {
            resource,
            origin: origin.as_str(),
            upstream: target.upstream.as_deref().or(above),
            is_proxied: above.is_some(),
            path,
            caller: caller.label(),
            known_origin,
            known_caller: !matches!(caller, Identity::Declared(_)),
        };
        self.telemetry.begin_call(&labels, target.arrived)
    }

    pub(super) fn record_failure<R>(&self, cx: Context<'_>, failure: Failure) -> Completion<R> {
        let Context { target, stamp, mut record, .. } = cx;
        if let Failure::Refused(refusal) = &failure {
            record.rule = refusal.rule().cloned();
            record.is_over_vendor_budget =
                matches!(refusal, Refusal::Limited { by: RefusedBy::Vendor, .. });
            self.alert_if_queue_is_full(&target, refusal);
        }
        if failure.is_ended_by_caller() {
            record.end(Outcome::Aborted);
        } else {
            record.end(failure.outcome());
            self.failure_log.note(&target, stamp.as_ref(), &failure);
        }
        Completion { target, stamp, reply: Err(failure) }
    }

    fn alert_if_queue_is_full(&self, target: &Target, refusal: &Refusal) {
        let Refusal::Limited { by, cause: Cause::QueueFull, .. } = refusal else { return };
        let about = match by {
            RefusedBy::Flow(rule) => About::FlowRule(rule.name.clone()),
            RefusedBy::Sockets(_) | RefusedBy::Vendor => {
                About::Origin(target.call.origin.to_string())
            }
        };
        let name = match &target.upstream {
            Some(upstream) => upstream.name.to_string(),
            None => target.rules.origin_name(&target.call.origin),
        };
        let message = format!("Calls to {name} are refused: {refusal}");
        self.telemetry.alerts.raise(AlertKind::QueueOverflow, about, message);
    }
}
