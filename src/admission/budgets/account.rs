//! One account's budgets, and which resources spend which.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{bucket_class, expiry::Position};
use crate::{
    admission::scheduler::GateId,
    config::{Identity, Vendor, VendorCall},
    limiter::{Duration, Instant},
    routing::Fingerprints,
};

const MAX_CALLERS: usize = 8;
/// For this long after another path's call, a probe is kept for it.
const OTHERS_MAY_RETURN: Duration = Duration::from_secs(10);
/// The most links, families and refused paths of one account, which bounds a pass over them.
const MAX_LINKS: usize = 1000;
/// A new resource is compared with this many of the counters that were reported last.
const RECENT_COUNTERS: usize = 8;
/// Once this many resources of a family have shown one counter, the rest are taken to spend it too.
const FAMILY_EVIDENCE: u8 = 4;

/// One account at one origin: its budgets, and the links that lead from a call to one of them.
///
/// The invariant: every link and family names a budget that exists, and a counter's class is the
/// least key that is linked to it. `VendorGates::update_counter` must follow a change of links.
#[derive(Default)]
pub(super) struct Account {
    pub budgets: HashMap<GateId, Budget>,
    /// Its pauses and named buckets. Counters are found through `links`.
    by_class: HashMap<u64, GateId>,
    /// What replies have shown of each resource or instance.
    pub links: HashMap<u64, Link>,
    pub families: HashMap<u64, Family>,
    /// The counters that were reported last, the latest first.
    pub recent_counters: SmallVec<[GateId; 2]>,
    /// For each resource, its path that was refused last.
    pub refused_paths: HashMap<u64, u64>,
    pub in_flight: HashMap<u64, InFlight>,
    pub callers: CallerCounts,
    pub used: Instant,
    /// Its place in the order of expiry, while it has no budget.
    pub position: Option<Position>,
    /// What it adds to the size of the table.
    pub counted_size: usize,
}

/// What the table keeps about a budget. Its limits are in its gate.
pub(super) struct Budget {
    pub kind: Kind,
    /// What distinguishes it from the account's other budgets, on every node.
    pub class: u64,
    pub id: Arc<str>,
    pub label: Option<Arc<str>>,
    /// The vendor's name for a bucket, once a reply has given it.
    pub name: Option<Arc<str>>,
    pub callers: CallerCounts,
    pub used: Instant,
    /// The path that the vendor last answered for, and when a call to another last came.
    pub last_path: u64,
    other_path_came: Instant,
    /// How many served calls in a row have reported no limit.
    pub bare_replies: u8,
    pub position: Option<Position>,
}

impl Budget {
    pub fn new(kind: Kind, class: u64, label: Option<Arc<str>>, now: Instant) -> Self {
        Self {
            kind,
            class,
            id: Arc::default(),
            label,
            name: None,
            callers: CallerCounts::default(),
            used: now,
            last_path: 0,
            other_path_came: Instant::ZERO,
            bare_replies: 0,
            position: None,
        }
    }

    /// A hold may be wrong for other paths, so one that is known to be refused lets them probe it.
    pub fn leaves_probe_to_others(&mut self, call: &VendorCall, now: Instant) -> bool {
        if call.keys.path != self.last_path {
            self.other_path_came = now;
            return false;
        }
        now < self.other_path_came + OTHERS_MAY_RETURN
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Pause,
    /// Limits that the vendor or its profile names.
    Bucket,
    /// Limits with no name, which this many resources share.
    Counter {
        resources: u32,
        /// The instance that reported last.
        last_instance: u64,
    },
}

/// What a resource's calls spend.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Link {
    /// Its replies report no limit.
    Outside,
    Bucket(Arc<str>),
    Counter(GateId),
    /// Its instances have shown counters of their own, so each has its own link.
    ByInstance,
}

/// Resources whose paths look alike, and how many of them have joined one counter.
pub(super) struct Family {
    counter: GateId,
    resources: u8,
}

pub(super) struct InFlight {
    pub call: Arc<VendorCall>,
    pub written: Instant,
    /// The budget that counts it.
    pub gate: Option<GateId>,
}

impl Account {
    pub fn gate(&self, class: u64) -> Option<GateId> {
        self.by_class.get(&class).copied()
    }

    pub fn insert(&mut self, gate: GateId, budget: Budget) {
        if !matches!(budget.kind, Kind::Counter { .. }) {
            self.by_class.insert(budget.class, gate);
        }
        self.budgets.insert(gate, budget);
    }

    pub fn remove(&mut self, gate: GateId) -> Option<Budget> {
        let budget = self.budgets.remove(&gate)?;
        if self.gate(budget.class) == Some(gate) {
            self.by_class.remove(&budget.class);
        }
        Some(budget)
    }

    /// The key under which the call's link is kept.
    pub fn link_key(&self, call: &VendorCall) -> u64 {
        match self.links.get(&call.keys.resource) {
            Some(Link::ByInstance) => call.keys.instance,
            _ => call.keys.resource,
        }
    }

    pub fn link_of(&self, call: &VendorCall) -> Option<&Link> {
        self.links.get(&self.link_key(call))
    }

    pub fn link(&mut self, key: u64, link: Link) {
        if self.links.len() >= MAX_LINKS
            && !self.links.contains_key(&key)
            && let Some(any) = self.links.keys().next().copied()
        {
            self.links.remove(&any);
        }
        self.links.insert(key, link);
    }

    /// The name of the bucket that the call is known or expected to spend.
    pub fn bucket_of<'a>(&'a self, call: &'a VendorCall) -> Option<&'a str> {
        match self.link_of(call) {
            Some(Link::Bucket(name)) => Some(name),
            Some(_) => None,
            None => call.route.bucket.as_deref(),
        }
    }

    pub fn budget_of(&self, call: &VendorCall, fingerprints: &Fingerprints) -> Option<GateId> {
        if self.budgets.is_empty() {
            return None;
        }
        let named = |name: &str| self.gate(bucket_class(fingerprints, name, &call.route.scope));
        let expected = || named(call.route.bucket.as_deref()?);
        match self.link_of(call) {
            // Another channel's reply may have named the bucket while this one's first call is away.
            Some(Link::Bucket(name)) if call.vendor == Vendor::Discord => {
                named(name).or_else(expected)
            }
            Some(Link::Bucket(name)) => named(name),
            Some(Link::Counter(gate)) => Some(*gate),
            Some(Link::Outside | Link::ByInstance) => None,
            None if call.route.bucket.is_some() => expected(),
            None if self.link_key(call) != call.keys.resource => None,
            None => self.counter_of_family(call),
        }
    }

    fn counter_of_family(&self, call: &VendorCall) -> Option<GateId> {
        let family = self.families.get(&call.keys.family)?;
        (family.resources >= FAMILY_EVIDENCE).then_some(family.counter)
    }

    /// One more of a family's resources has turned out to share this counter.
    pub fn note_joined(&mut self, family: u64, counter: GateId) {
        if self.families.len() >= MAX_LINKS {
            self.families.clear();
        }
        let family = self.families.entry(family).or_insert(Family { counter, resources: 0 });
        if family.counter != counter {
            *family = Family { counter, resources: 0 };
        }
        family.resources = family.resources.saturating_add(1);
    }

    pub fn note_reported(&mut self, counter: GateId) {
        if self.recent_counters.first() != Some(&counter) {
            self.recent_counters.retain(|gate| *gate != counter);
            self.recent_counters.insert(0, counter);
            self.recent_counters.truncate(RECENT_COUNTERS);
        }
    }

    /// The keys of the resources that are linked to a budget, the least first.
    pub fn resources_of(&self, gate: GateId) -> Vec<u64> {
        let name = self.budgets.get(&gate).and_then(|budget| budget.name.as_ref());
        let linked = self.links.iter().filter(|(_, link)| match link {
            Link::Counter(linked) => *linked == gate,
            Link::Bucket(linked) => Some(linked) == name,
            Link::Outside | Link::ByInstance => false,
        });
        let mut keys: Vec<_> = linked.map(|(key, _)| *key).collect();
        keys.sort_unstable();
        keys
    }

    /// The keys of the families that are taken to spend a counter.
    pub fn families_of(&self, gate: GateId) -> impl Iterator<Item = u64> {
        let is_its = move |it: &Family| it.counter == gate && it.resources >= FAMILY_EVIDENCE;
        self.families.iter().filter(move |(_, family)| is_its(family)).map(|(key, _)| *key)
    }

    /// Gives all that refers to one counter to another, which has turned out to be the same.
    pub fn move_counter(&mut self, from: GateId, into: GateId) {
        if let [Some(from), Some(into)] = self.budgets.get_disjoint_mut([&from, &into]) {
            into.callers.absorb(&from.callers);
        }
        for link in self.links.values_mut().filter(|link| **link == Link::Counter(from)) {
            *link = Link::Counter(into);
        }
        for family in self.families.values_mut().filter(|family| family.counter == from) {
            family.counter = into;
        }
        for call in self.in_flight.values_mut().filter(|call| call.gate == Some(from)) {
            call.gate = Some(into);
        }
    }

    /// Gives the path of the same resource that was refused before.
    pub fn note_refused(&mut self, call: &VendorCall) -> Option<u64> {
        if self.refused_paths.len() >= MAX_LINKS {
            self.refused_paths.clear();
        }
        self.refused_paths.insert(call.keys.resource, call.keys.path)
    }

    /// Drops what refers to budgets that are gone.
    pub fn remove_dangling(&mut self) {
        let Self { budgets, by_class, .. } = self;
        self.links.retain(|_, link| match link {
            Link::Counter(gate) => budgets.contains_key(gate),
            _ => !budgets.is_empty(),
        });
        self.families.retain(|_, family| budgets.contains_key(&family.counter));
        self.refused_paths.retain(|_, path| by_class.contains_key(path));
    }
}

/// How many calls each caller has sent.
#[derive(Default)]
pub(super) struct CallerCounts(SmallVec<[(Identity, u64); 1]>);

impl CallerCounts {
    pub fn count(&mut self, caller: &Identity) {
        self.add(caller, 1);
    }

    /// Past the bound, a new caller takes the place of the one with the fewest.
    fn add(&mut self, caller: &Identity, more: u64) {
        if let Some((_, calls)) = self.0.iter_mut().find(|(known, _)| known == caller) {
            *calls += more;
        } else if self.0.len() < MAX_CALLERS {
            self.0.push((caller.clone(), more));
        } else if let Some(least) = self.0.iter_mut().min_by_key(|(_, calls)| *calls) {
            *least = (caller.clone(), more);
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        for (caller, calls) in &other.0 {
            self.add(caller, *calls);
        }
    }

    pub fn busiest_first(&self) -> Vec<(String, u64)> {
        let named = self.0.iter().map(|(caller, calls)| (caller.label().to_owned(), *calls));
        let mut callers: Vec<_> = named.collect();
        callers.sort_by_key(|(_, calls)| Reverse(*calls));
        callers
    }
}
