//! What a reply changes: which budget it is about, and that budget's limits.

use std::sync::Arc;

use super::{
    AccountKey, Sent, VendorGates,
    account::{Budget, InFlight, Kind, Link},
    bucket_class, bucket_label,
};
use crate::{
    admission::{
        gates::{Ticket, VENDOR_BUDGET},
        scheduler::{Claims, GateId, Scheduler},
    },
    config::VendorCall,
    limiter::{Answer, Instant, Report, Written},
    routing::shown_path,
    vendors,
};

/// After this many served calls in a row with no limit, a resource is taken to be outside it.
const BARE_REPLIES: u8 = 3;

/// What must be stored and published after a reply.
#[derive(Default)]
pub(super) struct Changes {
    /// Whether a hold began, was extended or ended.
    pub holds: bool,
    /// The IDs of budgets whose pause ended because a probe was served.
    pub lifted: Vec<Arc<str>>,
}

/// One reply, while it is being handled.
pub(super) struct Reply<'a, R> {
    pub scheduler: &'a mut Scheduler<Ticket<R>>,
    /// The call, classified for the vendor that the reply shows.
    pub call: &'a VendorCall,
    pub id: u64,
    pub written: Instant,
    pub report: &'a Report,
    pub now: Instant,
    /// Whether waiting calls may now need other gates.
    pub needs_reroute: bool,
}

impl VendorGates {
    pub(super) fn answered<R>(
        &mut self,
        scheduler: &mut Scheduler<Ticket<R>>,
        sent: &Sent,
        call: &VendorCall,
        report: &Report,
        now: Instant,
    ) -> Changes {
        let is_shared = self.is_shared;
        let mut changes = Changes::default();
        let in_flight =
            self.account_of(call).and_then(|account| account.in_flight.remove(&sent.id));
        let Some(InFlight { written, gate: counted_by, .. }) = in_flight else { return changes };
        let mut reply =
            Reply { scheduler, call, id: sent.id, written, report, now, needs_reroute: false };
        if report.answer != Answer::Refused {
            changes.lifted = self.end_pauses(&mut reply);
        }
        let budget = if report.limits.is_empty() {
            self.note_no_limits(&mut reply, counted_by, sent.is_probe);
            None
        } else {
            self.learn_limits(&mut reply, counted_by)
        };
        if let Some(gate) = budget
            && let Some(id) = self.account_of(call).and_then(|it| Some(&it.budgets.get(&gate)?.id))
        {
            let is_held = reply.scheduler.with_budget(gate, now, |budget| {
                if is_shared {
                    budget.lease_from(id, now);
                }
                budget.note_hold(now)
            });
            changes.holds = is_held == Some(true);
            if changes.holds {
                self.requeue_held(reply.scheduler, gate, now);
            }
        }
        changes.holds |= self.pause(&mut reply).is_some() || !changes.lifted.is_empty();
        if reply.needs_reroute {
            self.reroute(reply.scheduler, now);
        }
        changes
    }

    /// Gives the waiters the gates that govern them now, starting with the first batch.
    pub(super) fn reroute<R>(&self, scheduler: &mut Scheduler<Ticket<R>>, now: Instant) {
        scheduler.invalidate_claims();
        self.refresh_claims(scheduler, now);
    }

    pub fn refresh_claims<R>(&self, scheduler: &mut Scheduler<Ticket<R>>, now: Instant) {
        scheduler.refresh_claims(VENDOR_BUDGET, now, |ticket| {
            let mut claims = Claims::new();
            if let Some(call) = &ticket.call.vendor {
                self.push_claims(call, &mut claims);
            }
            claims
        });
    }

    fn note_no_limits<R>(
        &mut self,
        reply: &mut Reply<R>,
        counted_by: Option<GateId>,
        is_probe: bool,
    ) {
        let Some(gate) = counted_by else { return };
        let Reply { call, id, now, .. } = *reply;
        let is_served = reply.report.answer == Answer::Served;
        let is_held = reply.scheduler.budget(gate).is_some_and(|it| it.hold(now).is_some());
        // Some vendors report a limit only now and then, and a call with no report still spends it.
        if let Some(account) = self.account_of(call).filter(|_| is_served && !is_held && !is_probe)
            && account.link_of(call).is_some()
            && let Some(budget) = account.budgets.get_mut(&gate)
            && budget.bare_replies < BARE_REPLIES
        {
            budget.bare_replies += 1;
            reply.scheduler.with_budget(gate, now, |budget| budget.lost(id, now));
            return;
        }
        reply.scheduler.with_budget(gate, now, |budget| budget.refund(id, now));
        if is_served {
            self.link(reply, Link::Outside);
            if let Some(account) = self.account_of(call) {
                account.families.remove(&call.keys.family);
            }
        }
    }

    pub(super) fn link<R>(&mut self, reply: &mut Reply<R>, link: Link) {
        let Some(account) = self.account_of(reply.call) else { return };
        let key = account.link_key(reply.call);
        let before = account.links.get(&key).cloned();
        if before.as_ref() == Some(&link) {
            return;
        }
        account.link(key, link.clone());
        self.update_size(&AccountKey::of(reply.call));
        for link in before.into_iter().chain([link]) {
            if let Link::Counter(gate) = link {
                self.update_counter(reply.scheduler, gate, reply.now);
            }
        }
        reply.needs_reroute = true;
    }

    /// Gives the budget that the reply is about.
    fn learn_limits<R>(
        &mut self,
        reply: &mut Reply<R>,
        counted_by: Option<GateId>,
    ) -> Option<GateId> {
        let Reply { call, id, now, .. } = *reply;
        // A vendor with no profile may put a key or an ID in a bucket's name.
        let hidden = reply.report.bucket.as_ref().filter(|_| call.route.bucket.is_none());
        let hidden = hidden.map(|name| format!("{:016x}", self.fingerprints.of(name)));
        let name = hidden.as_ref().or(reply.report.bucket.as_ref()).or(call.route.bucket.as_ref());
        let name = name.map(String::as_str);
        let gate = match name {
            Some(name) => self.find_bucket(reply, name, counted_by),
            None => self.find_counter(reply),
        };
        if let Some(other) = counted_by.filter(|other| Some(*other) != gate) {
            reply.scheduler.with_budget(other, now, |budget| budget.refund(id, now));
        }
        let gate = gate?;
        let tokens = vendors::tokens(call.vendor, call);
        let written = Written { id, at: reply.written, tokens };
        let mut unseen =
            if reply.needs_reroute { self.adopt_calls(reply, gate) } else { Vec::new() };
        let budget = self.account_of(call)?.budgets.get_mut(&gate)?;
        budget.used = now;
        budget.last_path = call.keys.path;
        budget.bare_replies = 0;
        if counted_by != Some(gate) && !call.route.is_free {
            budget.callers.count(&call.caller);
            unseen.push(written);
        }
        let report = reply.report;
        reply.scheduler.with_budget(gate, now, |it| it.answered(written, report, &unseen, now));
        if name.is_some() { Some(gate) } else { self.join_counter(reply, gate) }
    }

    /// The calls in flight that were written before they were known to spend this budget.
    fn adopt_calls<R>(&mut self, reply: &Reply<R>, gate: GateId) -> Vec<Written> {
        let call = reply.call;
        let fingerprints = self.fingerprints;
        let Some(account) = self.account_of(call) else { return Vec::new() };
        let model =
            |call: &VendorCall| call.model.as_ref().map(|it| (it.model.clone(), it.is_fast));
        let is_alike = |other: &VendorCall| match other.vendor == call.vendor {
            true => !other.route.is_free && account.budget_of(other, &fingerprints) == Some(gate),
            // It was written before the vendor was known, so it has no route.
            false if call.route.scope.is_empty() => {
                other.resource == call.resource && model(other) == model(call)
            }
            false => other.uri.path() == call.uri.path(),
        };
        let uncounted = account.in_flight.iter().filter(|(_, other)| other.gate.is_none());
        let ids: Vec<_> =
            uncounted.filter(|(_, it)| is_alike(&it.call)).map(|(id, _)| *id).collect();
        let mut adopted = Vec::new();
        for id in ids {
            if let Some(other) = account.in_flight.get_mut(&id)
                && let Some(budget) = account.budgets.get_mut(&gate)
            {
                other.gate = Some(gate);
                budget.callers.count(&other.call.caller);
                let tokens = vendors::tokens(call.vendor, &other.call);
                adopted.push(Written { id, at: other.written, tokens });
            }
        }
        adopted.sort_by_key(|call| call.at);
        adopted
    }

    fn find_bucket<R>(
        &mut self,
        reply: &mut Reply<R>,
        name: &str,
        counted_by: Option<GateId>,
    ) -> Option<GateId> {
        let call = reply.call;
        let fingerprints = self.fingerprints;
        if self.account_of(call)?.bucket_of(call) != Some(name) {
            self.link(reply, Link::Bucket(name.into()));
        }
        let class = bucket_class(&fingerprints, name, &call.route.scope);
        let account = self.account_of(call)?;
        let gate = match account.gate(class) {
            Some(gate) => gate,
            // The bucket that was expected keeps its waiters, under the name that it really has.
            None if let Some(expected) = counted_by
                && call.route.bucket == call.route.resource
                && account.budgets.get(&expected).is_some_and(|it| it.name.is_none()) =>
            {
                let mut budget = account.remove(expected)?;
                budget.class = class;
                budget.id = AccountKey::of(call).budget_id(&fingerprints, class);
                account.insert(expected, budget);
                expected
            }
            None => {
                reply.needs_reroute = true;
                let label = Some(bucket_label(call, name));
                let budget = Budget::new(Kind::Bucket, class, label, reply.now);
                self.open(reply.scheduler, &AccountKey::of(call), call.vendor, budget)?
            }
        };
        reply.needs_reroute |= counted_by.is_some_and(|other| other != gate);
        let budget = self.account_of(call)?.budgets.get_mut(&gate)?;
        if budget.name.is_none() {
            budget.name = Some(name.into());
            reply.needs_reroute = true;
        }
        Some(gate)
    }
}

/// What the console calls the call's resource.
pub(super) fn label(call: &VendorCall) -> Arc<str> {
    let method = call.resource.split(':').next().unwrap_or_default();
    match call.model.as_ref().filter(|it| !it.model.is_empty()) {
        _ if call.route.is_free && call.is_conditional => "Conditional calls".into(),
        Some(it) => format!("{method} {} with {}", shown_path(call), it.model).into(),
        None => format!("{method} {}", shown_path(call)).into(),
    }
}
