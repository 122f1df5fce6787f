//! Vendor budgets as the console lists them, and their holds as they are stored and published.

use std::{ops::Bound, sync::Arc};

use super::{
    ALL_ACCOUNTS, AccountKey, VendorGates,
    account::{Account, Budget, Kind, Link},
};
use crate::{
    admission::{
        gates::Ticket,
        scheduler::{GateId, Scheduler},
    },
    config::{Origin, Pause, Vendor, VendorCall},
    limiter::{BudgetState, Instant, Source, VendorHold},
};

/// Of a budget's resources, this many are stored with its hold. The others cost one call each.
const MAX_STORED: usize = 100;

/// One budget, with all that the table knows of it.
pub(super) struct Listed<'a> {
    table: &'a VendorGates,
    owner: &'a AccountKey,
    vendor: Vendor,
    account: &'a Account,
    pub gate: GateId,
    pub budget: &'a Budget,
}

impl Listed<'_> {
    /// `None` if nothing is known of it.
    pub fn state<W>(&self, scheduler: &mut Scheduler<W>, now: Instant) -> Option<BudgetState> {
        let Self { owner, budget, .. } = self;
        let estimator = scheduler.budget(self.gate)?;
        let hold = estimator.hold(now);
        if !estimator.has_limits() && hold.is_none() {
            return None;
        }
        let label = match (budget.kind, &budget.label) {
            (Kind::Counter { resources: resources @ 2.., .. }, Some(label)) => {
                Some(format!("{label} and {} more", resources - 1).into())
            }
            (_, label) => label.clone(),
        };
        // The calls that led to a pause came before it, and may have gone to any path.
        let callers =
            if budget.kind == Kind::Pause { &self.account.callers } else { &budget.callers };
        Some(BudgetState {
            id: budget.id.to_string(),
            origin: owner.origin.to_string(),
            vendor: self.vendor,
            credential: match owner.fingerprint {
                0 | ALL_ACCOUNTS => None,
                fingerprint => Some(format!("#{:08x}", fingerprint >> 32)),
            },
            bucket: label,
            limits: estimator.left(now),
            paused_for: hold.map(|hold| hold.until - now),
            is_told_to_wait: hold.is_some_and(|hold| hold.is_told),
            in_flight: estimator.in_flight(),
            waiting: scheduler.usage(self.gate, now).waiting,
            spenders: callers.busiest_first(),
        })
    }

    /// If it would govern the call under its own account: its ID, and whether that is the call's.
    pub fn governing(&self, call: &VendorCall) -> Option<(Arc<str>, bool)> {
        let fingerprint = self.owner.fingerprint;
        let governs = self.owner.origin == call.origin
            && self.table.governing(call, fingerprint).contains(&self.gate);
        let is_own = fingerprint == call.account || fingerprint == ALL_ACCOUNTS;
        governs.then(|| (self.budget.id.clone(), is_own))
    }

    /// Its hold in Unix time, where `unix_now` is the same moment as `now`.
    pub fn pause(&self, hold: &VendorHold, now: Instant, unix_now: Instant) -> Pause {
        let Self { owner, budget, .. } = self;
        let unix_ms = |at: Instant| (unix_now + (at - now)).as_millis();
        let mut resources = match budget.kind {
            Kind::Pause => Vec::new(),
            _ => self.account.resources_of(self.gate),
        };
        resources.truncate(MAX_STORED);
        Pause {
            version: Pause::VERSION,
            origin: owner.origin.to_string(),
            vendor: self.vendor,
            credential: owner.fingerprint,
            class: budget.class,
            bucket: budget.label.as_deref().map(Into::into),
            name: budget.name.as_deref().map(Into::into),
            routes: Vec::new(),
            resources,
            until_ms: unix_ms(hold.until),
            probe_at_ms: unix_ms(hold.probe_at),
            is_told: hold.is_told,
            node: String::new(),
        }
    }
}

impl VendorGates {
    /// The budgets in the order of their gates, starting behind the gate `after`.
    pub(super) fn list(&self, after: Option<GateId>) -> impl Iterator<Item = Listed<'_>> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.owners.range((start, Bound::Unbounded)).filter_map(|(&gate, owner)| {
            let origin = self.origins.0.get(&owner.origin)?;
            let account = origin.accounts.get(&owner.fingerprint)?;
            let budget = account.budgets.get(&gate)?;
            Some(Listed { table: self, owner, vendor: origin.vendor, account, gate, budget })
        })
    }

    /// Takes in a hold that was stored, or that another node has published.
    pub(super) fn restore<R>(
        &mut self,
        scheduler: &mut Scheduler<Ticket<R>>,
        origin: &Origin,
        pause: &Pause,
        now: Instant,
        unix_now: Instant,
    ) -> Option<()> {
        let owner = AccountKey { origin: origin.clone(), fingerprint: pause.credential };
        let kind = match (&pause.name, pause.resources.len() as u32) {
            (Some(_), _) => Kind::Bucket,
            (None, 0) => Kind::Pause,
            (None, resources) => Kind::Counter { resources, last_instance: 0 },
        };
        let is_counter = matches!(kind, Kind::Counter { .. });
        let account = self.use_account(scheduler, origin, pause.credential, now)?;
        let existing = if is_counter {
            pause.resources.iter().find_map(|key| match account.links.get(key) {
                Some(Link::Counter(gate)) => Some(*gate),
                _ => None,
            })
        } else {
            account.gate(pause.class)
        };
        let gate = existing.or_else(|| {
            let label = pause.bucket.as_deref().map(Into::into);
            let mut budget = Budget::new(kind, pause.class, label, now);
            budget.name = pause.name.as_deref().map(Into::into);
            self.open(scheduler, &owner, pause.vendor, budget)
        })?;
        let local = |unix_ms: u64| now + (Instant::from_millis(unix_ms) - unix_now);
        let hold = VendorHold {
            until: local(pause.until_ms),
            is_told: pause.is_told,
            source: Source::Elsewhere,
            probe_at: local(pause.probe_at_ms),
        };
        scheduler.with_budget(gate, now, |budget| budget.pause(&hold, None, now));
        self.requeue_held(scheduler, gate, now);
        if is_counter {
            return self.adopt_resources(scheduler, gate, &pause.resources, now);
        }
        let mut needs_reroute = existing.is_none();
        if let Some(name) = pause.name.as_deref() {
            let account = self.origins.account_mut(&owner)?;
            for key in &pause.resources {
                if !account.links.contains_key(key) {
                    account.link(*key, Link::Bucket(name.into()));
                    needs_reroute = true;
                }
            }
            self.update_size(&owner);
        }
        if needs_reroute {
            self.reroute(scheduler, now);
        }
        Some(())
    }
}
