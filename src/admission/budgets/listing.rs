//! Vendor budgets as the console lists them, and their holds as they are stored and shared.

use std::{collections::HashMap, sync::Arc};

use super::{
    EVERYONE, Owner, VendorGates,
    account::{Account, Budget, Kind, Link},
};
use crate::{
    admission::gates::Ticket,
    admission::scheduler::{GateId, Scheduler},
    config::{Origin, Pause, VendorCall},
    limiter::{BudgetState, Instant, Source, VendorHold},
};

/// Of a budget's resources, this many are stored with its hold. The others cost one call each.
const MOST_STORED: usize = 100;

struct Entry<'a> {
    owner: Owner<'a>,
    account: &'a Account,
    gate: GateId,
    budget: &'a Budget,
}

impl VendorGates {
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.origins.iter().flat_map(|(origin, accounts)| {
            accounts.by_fingerprint.iter().flat_map(move |(fingerprint, account)| {
                let owner = Owner { origin, account: *fingerprint, vendor: accounts.vendor };
                let budgets = account.budgets.iter();
                budgets.map(move |(gate, budget)| Entry { owner, account, gate: *gate, budget })
            })
        })
    }

    /// Those of which something is known.
    pub(super) fn states<W>(&self, scheduler: &mut Scheduler<W>, now: Instant) -> Vec<BudgetState> {
        let state = |Entry { owner, account, gate, budget }| {
            let known = scheduler.budget(gate)?;
            let (limits, hold, in_flight) = (known.left(now), known.hold(now), known.in_flight());
            if limits.is_empty() && hold.is_none() {
                return None;
            }
            let (label, spenders) = match budget.kind {
                // The calls that led to a pause came before it, and may have gone to any path.
                Kind::Pause => (budget.label.clone(), &account.spenders),
                Kind::Counter { resources: more @ 2.., .. } => {
                    let label =
                        budget.label.as_ref().map(|it| format!("{it} and {} more", more - 1));
                    (label.map(Into::into), &budget.spenders)
                }
                _ => (budget.label.clone(), &budget.spenders),
            };
            Some(BudgetState {
                id: budget.id.to_string(),
                origin: owner.origin.to_string(),
                vendor: owner.vendor,
                credential: match owner.account {
                    0 | EVERYONE => None,
                    fingerprint => Some(format!("#{:08x}", fingerprint >> 32)),
                },
                bucket: label,
                limits,
                paused_for: hold.map(|hold| hold.until - now),
                is_told_to_wait: hold.is_some_and(|hold| hold.is_told),
                in_flight,
                waiting: scheduler.usage(gate, now).waiting,
                spenders: spenders.busiest_first(),
            })
        };
        self.entries().filter_map(state).collect()
    }

    /// The budgets that would govern the call under any account, and whether that is its own.
    pub(super) fn governing_any(&self, call: &VendorCall) -> HashMap<Arc<str>, bool> {
        let mut found = HashMap::new();
        let Some(accounts) = self.origins.get(&call.origin) else { return found };
        let mut other = call.clone();
        for (fingerprint, account) in &accounts.by_fingerprint {
            other.account = *fingerprint;
            let is_own = [call.account, EVERYONE].contains(fingerprint);
            let gates = self.governing(&other);
            let budgets = gates.iter().filter_map(|gate| account.budgets.get(gate));
            found.extend(budgets.map(|budget| (budget.id.clone(), is_own)));
        }
        found
    }

    /// False if there is no such budget.
    pub(super) fn forget<W>(
        &self,
        scheduler: &mut Scheduler<W>,
        id: &str,
        as_of: Instant,
        now: Instant,
    ) -> bool {
        let mut is_found = false;
        for entry in self.entries().filter(|entry| *entry.budget.id == *id) {
            scheduler.with_budget(entry.gate, now, |budget| budget.forget(as_of, now));
            is_found = true;
        }
        is_found
    }

    pub(super) fn pauses<W>(
        &self,
        scheduler: &Scheduler<W>,
        now: Instant,
        unix_now: Instant,
    ) -> Vec<(Pause, Source)> {
        let unix_ms = |at: Instant| (unix_now + (at - now)).as_millis();
        let pause = |Entry { owner, account, gate, budget }| {
            let hold = scheduler.budget(gate)?.hold(now)?;
            let resources = match budget.kind {
                Kind::Pause => Vec::new(),
                _ => account.resources_of(gate).take(MOST_STORED).collect(),
            };
            let pause = Pause {
                version: Pause::VERSION,
                origin: owner.origin.to_string(),
                vendor: owner.vendor,
                credential: owner.account,
                class: budget.class,
                bucket: budget.label.as_deref().map(Into::into),
                name: budget.name.as_deref().map(Into::into),
                routes: Vec::new(),
                resources,
                until_ms: unix_ms(hold.until),
                probe_at_ms: unix_ms(hold.probe_at),
                is_told: hold.is_told,
                node: String::new(),
            };
            Some((pause, hold.source))
        };
        self.entries().filter_map(pause).collect()
    }

    /// Takes in a hold that was stored, or that another node has met.
    pub(super) fn restore<R>(
        &mut self,
        scheduler: &mut Scheduler<Ticket<R>>,
        origin: &Origin,
        pause: &Pause,
        (now, unix_now): (Instant, Instant),
    ) -> Option<()> {
        let local = |ms: u64| now + (Instant::from_millis(ms) - unix_now);
        let account = self.account(scheduler, origin, pause.credential, now)?;
        let linked = pause.resources.iter().find_map(|key| match account.links.get(key) {
            Some(Link::Counter(gate)) => Some(*gate).filter(|it| account.budgets.contains_key(it)),
            _ => None,
        });
        let kind = match (&pause.name, pause.resources.len() as u32) {
            (Some(_), _) => Kind::Bucket,
            (None, 0) => Kind::Pause,
            (None, resources) => Kind::Counter { resources, last: 0 },
        };
        let existing =
            if matches!(kind, Kind::Counter { .. }) { linked } else { account.gate(pause.class) };
        let owner = Owner { origin, account: pause.credential, vendor: pause.vendor };
        let label = pause.bucket.as_deref().map(Into::into);
        let gate =
            existing.or_else(|| self.open_for(scheduler, owner, kind, pause.class, label))?;
        let account = self.origins.get_mut(origin)?.by_fingerprint.get_mut(&pause.credential)?;
        let link = pause.name.as_deref().map_or(Link::Counter(gate), |it| Link::Bucket(it.into()));
        let mut has_rerouted = existing.is_none();
        for key in &pause.resources {
            if !account.links.contains_key(key) {
                has_rerouted |= account.link(*key, link.clone());
            }
        }
        if existing.is_none() {
            account.budgets.get_mut(&gate)?.name = pause.name.as_deref().map(Into::into);
        }
        let hold = VendorHold {
            until: local(pause.until_ms),
            is_told: pause.is_told,
            source: Source::Elsewhere,
            probe_at: local(pause.probe_at_ms),
        };
        scheduler.with_budget(gate, now, |budget| budget.pause(&hold, None, now));
        if has_rerouted {
            self.reroute(scheduler, origin, now);
        }
        Some(())
    }
}
