//! Which vendor budgets and pauses govern a call.
//!
//! They are kept for each origin and account. A gate exists only once a reply has given a reason
//! for it, so a call to a vendor that reports nothing claims none.

mod account;
mod counters;
mod driver;
mod expiry;
mod listing;
mod pauses;
mod replies;
#[cfg(test)]
mod tests;
mod upgrade;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use driver::{Known, Sent};
use foldhash::HashMap;
use smallvec::SmallVec;

use self::{
    account::{Account, Budget, InFlight, Kind},
    expiry::{Entry, Position},
};
use super::{
    Deployment,
    gates::VENDOR_BUDGET,
    lease::LeaseSpec,
    scheduler::{Claim, Claims, GateId, GateSpec, Owner, Scheduler},
};
use crate::{
    config::{Origin, Vendor, VendorCall},
    limiter::{Duration, Instant, LimiterSpec, Written},
    routing::Fingerprints,
    vendors,
};

const MAX_QUEUE: u64 = 10_000;
/// The class of a pause on all of an account's calls.
const WHOLE_ACCOUNT: u64 = 0;
/// The account under which a pause on a whole origin is kept.
const ALL_ACCOUNTS: u64 = u64::MAX - 1;

/// The gates that a call must pass. Most calls have none, or one.
type Governing = SmallVec<[GateId; 2]>;

/// The table of vendor budgets. It maps calls to gates, whose limiters do the arithmetic.
///
/// A call gets its claims from [`claim`](Self::claim). If it is sent, [`written`](Self::written)
/// follows, and then one of [`answered`](Self::answered) and [`ended`](Self::ended).
/// [`expire`](Self::expire) runs now and then.
///
/// The invariant: a call in flight is counted by at most one budget, and a waiter claims the gates
/// that govern it now. Each budget has a gate in the scheduler, an owner, and a place in the queue.
#[derive(Default)]
pub struct VendorGates {
    pub fingerprints: Fingerprints,
    /// Whether other nodes spend the same budgets.
    is_shared: bool,
    origins: Origins,
    /// It is ordered, so that a listing can go on from where it released the lock.
    owners: BTreeMap<GateId, AccountKey>,
    /// The order of expiry, and the number of its latest position.
    queue: BTreeMap<Position, Entry>,
    serial: u64,
    /// The sum of the origins' sizes.
    size: usize,
}

#[derive(Default)]
struct Origins(HashMap<Origin, OriginTable>);

/// All that is known of one origin.
#[derive(Default)]
struct OriginTable {
    vendor: Vendor,
    accounts: HashMap<u64, Account>,
    /// Its own entries in the order of expiry.
    queue: BTreeSet<Position>,
    /// The number of its accounts, budgets and links.
    size: usize,
}

#[derive(Clone)]
struct AccountKey {
    origin: Origin,
    fingerprint: u64,
}

impl AccountKey {
    fn of(call: &VendorCall) -> Self {
        Self { origin: call.origin.clone(), fingerprint: call.account }
    }

    /// A budget's ID is the same on every node and after a restart. It also names its page.
    fn budget_id(&self, fingerprints: &Fingerprints, class: u64) -> Arc<str> {
        let Self { origin, fingerprint } = self;
        format!("{:016x}", fingerprints.of(format!("{origin} {fingerprint} {class}"))).into()
    }
}

impl Origins {
    fn account(&self, key: &AccountKey) -> Option<&Account> {
        self.0.get(&key.origin)?.accounts.get(&key.fingerprint)
    }

    fn account_mut(&mut self, key: &AccountKey) -> Option<&mut Account> {
        self.0.get_mut(&key.origin)?.accounts.get_mut(&key.fingerprint)
    }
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
            let budget = self.account_of(call).and_then(|it| it.budgets.get_mut(&claim.gate));
            if budget.is_some_and(|budget| budget.leaves_probe_to_others(call, now)) {
                *claim = claim.probing_beyond(Duration::MAX);
            }
        }
    }

    fn push_claims(&self, call: &VendorCall, claims: &mut Claims) {
        let max_wait = call.max_wait.into();
        for gate in self.governing(call, call.account) {
            let tokens = vendors::tokens(call.vendor, call);
            let claim = Claim::new(gate, VENDOR_BUDGET).costing(1, tokens);
            claims.push(claim.waiting_at_most(max_wait).probing_beyond(max_wait));
        }
    }

    /// Opens the bucket that a call is expected to spend, so that its first call goes alone.
    fn expect_bucket<W>(&mut self, scheduler: &mut Scheduler<W>, call: &VendorCall, now: Instant) {
        let fingerprints = self.fingerprints;
        let Some(account) = self.use_account(scheduler, &call.origin, call.account, now) else {
            return;
        };
        if account.budget_of(call, &fingerprints).is_none()
            && let Some(name) = account.bucket_of(call)
        {
            let class = bucket_class(&fingerprints, name, &call.route.scope);
            let budget = Budget::new(Kind::Bucket, class, Some(bucket_label(call, name)), now);
            self.open(scheduler, &AccountKey::of(call), call.vendor, budget);
        }
    }

    /// The gates that would govern the call if it were made under this account.
    fn governing(&self, call: &VendorCall, fingerprint: u64) -> Governing {
        let mut gates = Governing::new();
        let Some(table) = self.origins.0.get(&call.origin) else { return gates };
        if table.vendor == Vendor::Discord {
            gates.extend(table.accounts.get(&ALL_ACCOUNTS).and_then(|all| all.gate(WHOLE_ACCOUNT)));
        }
        if let Some(account) = table.accounts.get(&fingerprint)
            && !account.budgets.is_empty()
        {
            let pauses = [WHOLE_ACCOUNT, resource_pause(call), call.keys.path];
            gates.extend(pauses.into_iter().filter_map(|class| account.gate(class)));
            if !call.route.is_free {
                gates.extend(account.budget_of(call, &self.fingerprints));
            }
        }
        gates
    }

    pub fn written<W>(&mut self, scheduler: &mut Scheduler<W>, sent: &Sent, now: Instant) {
        let call = &sent.call;
        let fingerprints = self.fingerprints;
        let Some(account) = self.use_account(scheduler, &call.origin, call.account, now) else {
            return;
        };
        account.callers.count(&call.caller);
        let mut in_flight = InFlight { call: call.clone(), written: now, gate: None };
        if !call.route.is_free
            && let Some(gate) = account.budget_of(call, &fingerprints)
            && let Some(budget) = account.budgets.get_mut(&gate)
        {
            budget.callers.count(&call.caller);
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
        let in_flight = self.account_of(&sent.call).and_then(|it| it.in_flight.remove(&sent.id));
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
        let gates = self.governing(call, call.account);
        gates.iter().filter_map(|gate| scheduler.budget(*gate)).any(|it| it.is_told_to_wait(now))
    }

    fn account_of(&mut self, call: &VendorCall) -> Option<&mut Account> {
        self.origins.0.get_mut(&call.origin)?.accounts.get_mut(&call.account)
    }

    /// Finds or adds an account. `None` if the table is full of accounts in use: no budget then
    /// holds that account's calls.
    fn use_account<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        origin: &Origin,
        fingerprint: u64,
        now: Instant,
    ) -> Option<&mut Account> {
        let has_room = self.make_room(scheduler, origin, now);
        if !self.origins.0.get(origin).is_some_and(|it| it.accounts.contains_key(&fingerprint)) {
            if !has_room {
                return None;
            }
            let table = self.origins.0.entry(origin.clone()).or_default();
            table.accounts.insert(fingerprint, Account::default());
            let owner = AccountKey { origin: origin.clone(), fingerprint };
            self.update_size(&owner);
            self.enqueue(&owner, None, now);
        }
        let account = self.origins.0.get_mut(origin)?.accounts.get_mut(&fingerprint)?;
        account.used = now;
        Some(account)
    }

    /// Adds a budget to an account that exists, and gives it its ID.
    fn open<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        owner: &AccountKey,
        vendor: Vendor,
        mut budget: Budget,
    ) -> Option<GateId> {
        let now = budget.used;
        budget.id = owner.budget_id(&self.fingerprints, budget.class);
        let table = self.origins.0.get_mut(&owner.origin)?;
        table.vendor = vendor;
        let account = table.accounts.get_mut(&owner.fingerprint)?;
        let spec = GateSpec {
            limiter: LimiterSpec::Vendor { bans: vendors::bans(vendor) },
            // Each claim brings its own.
            max_wait: Duration::MAX,
            max_queue: MAX_QUEUE,
            leases: Vec::from_iter(self.is_shared.then_some(LeaseSpec::Vendor)),
        };
        let gate = scheduler.add_gate(&spec, Owner::Other, now);
        account.insert(gate, budget);
        self.owners.insert(gate, owner.clone());
        self.dequeue(owner, None);
        self.enqueue(owner, Some(gate), now);
        self.update_size(owner);
        Some(gate)
    }
}

fn bucket_class(fingerprints: &Fingerprints, name: &str, scope: &str) -> u64 {
    fingerprints.of([name, "\n", scope].concat())
}

/// Where a bucket's name is a hash, the route says more.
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
