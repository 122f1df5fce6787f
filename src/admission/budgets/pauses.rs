//! Which calls a vendor's refusal pauses, and what ends a pause.

use std::sync::Arc;

use super::{
    ALL_ACCOUNTS, AccountKey, VendorGates, WHOLE_ACCOUNT,
    account::{Budget, Kind},
    replies::{Reply, label},
    resource_pause,
};
use crate::{
    limiter::{Answer, Duration, Instant, PauseScope, Source, VendorHold},
    routing::shown_path,
};

/// For this long after a resource's pause, one refusal is enough to pause it again.
const STAYS_WIDE: Duration = Duration::from_secs(2);

impl VendorGates {
    /// The vendor has served a call, so no pause on such calls stands.
    pub(super) fn end_pauses<R>(&mut self, reply: &mut Reply<R>) -> Vec<Arc<str>> {
        let Reply { call, written, now, .. } = *reply;
        let mut gates = self.governing(call, call.account);
        gates.retain(|gate| {
            reply.scheduler.with_budget(*gate, now, |it| it.served(written, now)) == Some(true)
        });
        let Some(account) = self.account_of(call) else { return Vec::new() };
        gates.iter().filter_map(|gate| Some(account.budgets.get(gate)?.id.clone())).collect()
    }

    /// Pauses calls like the refused one. `None` if the reply asks for no pause.
    pub(super) fn pause<R>(&mut self, reply: &mut Reply<R>) -> Option<()> {
        let Reply { call, report, now, .. } = *reply;
        // No budget holds a free call back, so a pause must.
        let until_reset = || {
            let spent = report.limits.iter().find(|limit| limit.remaining == 0)?;
            let is_held = call.route.is_free && report.answer == Answer::Refused;
            spent.reset.filter(|reset| is_held && reset.after >= 0).map(|reset| reset.time_left())
        };
        let time = report.pause.or_else(until_reset)?;
        let (fingerprint, class, label) = match report.pause_scope {
            PauseScope::Origin => (ALL_ACCOUNTS, WHOLE_ACCOUNT, Some("All accounts".into())),
            PauseScope::Account => (call.account, WHOLE_ACCOUNT, None),
            PauseScope::Path => {
                let (class, label) = self.narrowest_pause(reply)?;
                (call.account, class, Some(label))
            }
        };
        let existing =
            self.use_account(reply.scheduler, &call.origin, fingerprint, now)?.gate(class);
        let owner = AccountKey { origin: call.origin.clone(), fingerprint };
        reply.needs_reroute |= existing.is_none();
        let gate = existing.or_else(|| {
            let budget = Budget::new(Kind::Pause, class, label, now);
            self.open(reply.scheduler, &owner, call.vendor, budget)
        })?;
        if let Some(budget) =
            self.account_of(call).and_then(|account| account.budgets.get_mut(&gate))
        {
            budget.last_path = call.keys.path;
        }
        let hold = VendorHold {
            until: now + time,
            is_told: true,
            source: Source::Reply,
            probe_at: Instant::ZERO,
        };
        reply.scheduler.with_budget(gate, now, |it| it.pause(&hold, Some(reply.written), now));
        self.requeue_held(reply.scheduler, gate, now);
        Some(())
    }

    /// The path, unless the resource or another of its paths is paused already.
    fn narrowest_pause<R>(&mut self, reply: &Reply<R>) -> Option<(u64, Arc<str>)> {
        let call = reply.call;
        let account = self.account_of(call)?;
        let earlier_path = account.note_refused(call);
        let is_paused = |class: u64| {
            let budget = account.gate(class).and_then(|gate| reply.scheduler.budget(gate));
            budget.is_some_and(|budget| budget.is_told_to_wait(reply.now))
        };
        let other_path = earlier_path.filter(|path| *path != call.keys.path);
        let whole =
            account.gate(resource_pause(call)).and_then(|gate| reply.scheduler.budget(gate));
        if whole.is_some_and(|budget| budget.pause_ends() + STAYS_WIDE > reply.now)
            || other_path.is_some_and(is_paused)
        {
            Some((resource_pause(call), label(call)))
        } else if shown_path(call).contains('{') && !call.route.is_free {
            Some((call.keys.path, format!("One path of {}", label(call)).into()))
        } else {
            Some((call.keys.path, label(call)))
        }
    }
}
