//! Which vendor budgets and pauses govern a call.
//!
//! They are kept for each origin and account. A gate exists only once a reply has given a reason
//! for it, so a call to a vendor that reports nothing claims none.

mod account;
mod counters;
mod driver;
mod eviction;
mod listing;
mod pauses;
mod replies;
#[cfg(test)]
mod tests;
mod upgrade;

use std::sync::Arc;

pub use driver::{Known, Sent};
use foldhash::HashMap;
use smallvec::SmallVec;

use self::account::{Account, Budget, InFlight, Kind};
use super::{Deployment, gates::VENDOR_BUDGET, lease::LeaseSpec, scheduler};
use crate::{
    admission::scheduler::{Claim, Claims, GateId, GateSpec, Scheduler},
    config::{Origin, Vendor, VendorCall},
    limiter::{Duration, Instant, LimiterSpec, Written},
    routing::Fingerprints,
    vendors,
};

const MAX_QUEUE: u64 = 10_000;
/// The class of a pause on all of an account's calls.
const WHOLE: u64 = 0;
/// The account under which a pause on a whole origin is kept.
const EVERYONE: u64 = u64::MAX - 1;

/// The gates that a call must pass. Most calls have none, or one.
type Governing = SmallVec<[GateId; 2]>;

#[derive(Default)]
pub struct VendorGates {
    pub fingerprints: Fingerprints,
    /// Whether other nodes spend the same budgets.
    is_shared: bool,
    origins: HashMap<Origin, Accounts>,
    /// The sum of the origins' sizes.
    size: usize,
    next_sweep: Instant,
    next_eviction: Instant,
}

/// All that is known of one origin.
#[derive(Default)]
struct Accounts {
    vendor: Vendor,
    by_fingerprint: HashMap<u64, Account>,
    /// At least the number of its accounts, budgets and links. Each sweep makes it exact.
    size: usize,
}

impl VendorGates {
    pub fn new(deployment: Deployment) -> Self {
        Self { is_shared: deployment == Deployment::Node, ..Self::default() }
    }

    pub fn claim<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        call: &VendorCall,
        claims: &mut Claims,
        now: Instant,
    ) {
        if vendors::bans(call.vendor) && !call.route.is_free {
            self.expect_bucket(scheduler, call, now);
        }
        let first = claims.len();
        self.push_claims(call, claims);
        for claim in &mut claims[first..] {
            let hold = scheduler.budget(claim.gate).and_then(|budget| budget.hold(now));
            if hold.is_some_and(|hold| hold.until <= now + call.max_wait.into()) {
                continue;
            }
            let budget = self.known(call).and_then(|account| account.budgets.get_mut(&claim.gate));
            if budget.is_some_and(|budget| budget.leaves_probe_to_others(call, now)) {
                *claim = claim.probing_beyond(Duration::MAX);
            }
        }
    }

    fn push_claims(&self, call: &VendorCall, claims: &mut Claims) {
        for gate in self.governing(call) {
            let claim =
                Claim::new(gate, VENDOR_BUDGET).costing(1, vendors::tokens(call.vendor, call));
            claims.push(
                claim.waiting_at_most(call.max_wait.into()).probing_beyond(call.max_wait.into()),
            );
        }
    }

    /// Opens the bucket that a call is expected to spend, so that its first call goes alone.
    fn expect_bucket<W>(&mut self, scheduler: &mut Scheduler<W>, call: &VendorCall, now: Instant) {
        let fingerprints = self.fingerprints;
        let Some(account) = self.account(scheduler, &call.origin, call.account, now) else {
            return;
        };
        if account.budget_of(call, &fingerprints).is_none()
            && let Some(name) = account.bucket_of(call)
        {
            let class = bucket_class(&fingerprints, name, &call.route.scope);
            let label = bucket_label(call, name);
            self.open(scheduler, call, Kind::Bucket, class, Some(label));
        }
    }

    fn governing(&self, call: &VendorCall) -> Governing {
        let mut gates = Governing::new();
        let Some(origin) = self.origins.get(&call.origin) else { return gates };
        if origin.vendor == Vendor::Discord {
            gates.extend(origin.by_fingerprint.get(&EVERYONE).and_then(|all| all.gate(WHOLE)));
        }
        if let Some(account) = origin.by_fingerprint.get(&call.account)
            && !account.budgets.is_empty()
        {
            let pauses = [WHOLE, resource_pause(call), call.keys.path];
            gates.extend(pauses.into_iter().filter_map(|class| account.gate(class)));
            gates.extend(
                account.budget_of(call, &self.fingerprints).filter(|_| !call.route.is_free),
            );
        }
        gates
    }

    pub fn written<W>(&mut self, scheduler: &mut Scheduler<W>, sent: &Sent, now: Instant) {
        let (call, fingerprints) = (&sent.call, self.fingerprints);
        let Some(account) = self.account(scheduler, &call.origin, call.account, now) else {
            return;
        };
        account.spenders.count(&call.caller);
        let mut in_flight = InFlight { call: call.clone(), written: now, gate: None };
        if !call.route.is_free
            && let Some(gate) = account.budget_of(call, &fingerprints)
            && let Some(budget) = account.budgets.get_mut(&gate)
        {
            budget.spenders.count(&call.caller);
            budget.used = now;
            let written =
                Written { id: sent.id, at: now, tokens: vendors::tokens(call.vendor, call) };
            scheduler.with_budget(gate, now, |budget| budget.written(written, now));
            in_flight.gate = Some(gate);
        }
        account.in_flight.insert(sent.id, in_flight);
    }

    /// A call has ended, and no reply of it was read.
    pub fn ended<W>(&mut self, scheduler: &mut Scheduler<W>, sent: &Sent, now: Instant) {
        let in_flight =
            self.known(&sent.call).and_then(|account| account.in_flight.remove(&sent.id));
        if let Some(gate) = in_flight.and_then(|call| call.gate) {
            scheduler.with_budget(gate, now, |budget| budget.lost(sent.id, now));
        }
    }

    pub fn is_told_to_wait<W>(
        &self,
        scheduler: &Scheduler<W>,
        call: &VendorCall,
        now: Instant,
    ) -> bool {
        let mut budgets =
            self.governing(call).into_iter().filter_map(|gate| scheduler.budget(gate));
        budgets.any(|budget| budget.is_told_to_wait(now))
    }

    fn known(&mut self, call: &VendorCall) -> Option<&mut Account> {
        self.origins.get_mut(&call.origin)?.by_fingerprint.get_mut(&call.account)
    }

    /// `None` if the table is full of accounts in use. Such a call is then sent unheld.
    fn account<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        origin: &Origin,
        fingerprint: u64,
        now: Instant,
    ) -> Option<&mut Account> {
        let has_room = self.make_room(scheduler, origin, now);
        if !self.origins.get(origin).is_some_and(|it| it.by_fingerprint.contains_key(&fingerprint))
        {
            if !has_room {
                return None;
            }
            let accounts = self.origins.entry(origin.clone()).or_default();
            accounts.by_fingerprint.insert(fingerprint, Account::default());
            self.grow(origin);
        }
        let account = self.origins.get_mut(origin)?.by_fingerprint.get_mut(&fingerprint)?;
        account.used = now;
        Some(account)
    }

    fn grow(&mut self, origin: &Origin) {
        if let Some(accounts) = self.origins.get_mut(origin) {
            accounts.size += 1;
            self.size += 1;
        }
    }

    fn open<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        call: &VendorCall,
        kind: Kind,
        class: u64,
        label: Option<Arc<str>>,
    ) -> Option<GateId> {
        let owner = Owner { origin: &call.origin, account: call.account, vendor: call.vendor };
        self.open_for(scheduler, owner, kind, class, label)
    }

    /// Adds a budget to an account that exists.
    fn open_for<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        owner: Owner,
        kind: Kind,
        class: u64,
        label: Option<Arc<str>>,
    ) -> Option<GateId> {
        let id = budget_id(&self.fingerprints, owner.origin, owner.account, class);
        let accounts = self.origins.get_mut(owner.origin)?;
        accounts.vendor = owner.vendor;
        let account = accounts.by_fingerprint.get_mut(&owner.account)?;
        let spec = GateSpec {
            limiter: LimiterSpec::Vendor { bans: vendors::bans(owner.vendor) },
            // Each claim brings its own.
            max_wait: Duration::MAX,
            max_queue: MAX_QUEUE,
            leases: Vec::from_iter(self.is_shared.then_some(LeaseSpec::Vendor)),
        };
        let gate = scheduler.add_gate(&spec, scheduler::Owner::Other, account.used);
        account.insert(gate, Budget::new(kind, class, id, label, account.used));
        self.grow(owner.origin);
        Some(gate)
    }
}

#[derive(Clone, Copy)]
struct Owner<'a> {
    origin: &'a Origin,
    account: u64,
    vendor: Vendor,
}

/// It is the same on every node and after a restart.
fn budget_id(fingerprints: &Fingerprints, origin: &Origin, account: u64, class: u64) -> Arc<str> {
    format!("{:016x}", fingerprints.of(format!("{origin} {account} {class}"))).into()
}

fn bucket_class(fingerprints: &Fingerprints, name: &str, scope: &str) -> u64 {
    fingerprints.of([name, "\n", scope].concat())
}

/// A hash in place of a name says less than the route.
fn bucket_label(call: &VendorCall, name: &str) -> Arc<str> {
    match call.vendor {
        Vendor::Discord => call.route.resource.as_deref().unwrap_or(name).into(),
        Vendor::Auto | Vendor::Ietf => replies::label(call),
        _ => name.into(),
    }
}

/// The class of a pause on the call's resource. Its budget has the resource's own key as its class.
fn resource_pause(call: &VendorCall) -> u64 {
    !call.keys.resource
}
