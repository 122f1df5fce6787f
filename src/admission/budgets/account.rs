//! One account's budgets, and which resources spend which.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::bucket_class;
use crate::{
    admission::scheduler::GateId,
    config::{Identity, Vendor, VendorCall},
    limiter::{Duration, Instant},
    routing::Fingerprints,
};

const MAX_SPENDERS: usize = 8;
/// For this long after another path's call, a probe is kept for it.
const OTHERS_MAY_RETURN: Duration = Duration::from_secs(10);
const MAX_LINKS: usize = 1000;
/// A new resource is compared with this many of the counters that were reported last.
const RECENT_COUNTERS: usize = 8;
/// Once this many resources of a family have shown one counter, the rest are taken to spend it too.
const FAMILY_EVIDENCE: u8 = 4;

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
    pub spenders: Spenders,
    pub used: Instant,
}

pub(super) struct Budget {
    pub kind: Kind,
    /// What tells it from the account's other budgets, on every node.
    pub class: u64,
    pub id: Arc<str>,
    pub label: Option<Arc<str>>,
    /// The vendor's name for a bucket, once a reply has given it.
    pub name: Option<Arc<str>>,
    pub spenders: Spenders,
    pub used: Instant,
    /// The path that the vendor last answered for, and when a call to another last came.
    pub last_path: u64,
    other_path_came: Instant,
    /// How many served calls in a row have reported no limit.
    pub bare_replies: u8,
}

impl Budget {
    pub fn new(
        kind: Kind,
        class: u64,
        id: Arc<str>,
        label: Option<Arc<str>>,
        now: Instant,
    ) -> Self {
        Self {
            kind,
            class,
            id,
            label,
            name: None,
            spenders: Spenders::default(),
            used: now,
            last_path: 0,
            other_path_came: Instant::ZERO,
            bare_replies: 0,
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
    /// Limits with no name, shared by this many resources. `last` is the instance that reported last.
    Counter {
        resources: u32,
        last: u64,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Link {
    /// Its replies report no limit.
    Outside,
    Bucket(Arc<str>),
    Counter(GateId),
    /// Its instances have shown counters of their own, so each has its own link.
    ByInstance,
}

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

    /// True if the link is new.
    pub fn link(&mut self, key: u64, link: Link) -> bool {
        if self.links.len() >= MAX_LINKS
            && !self.links.contains_key(&key)
            && let Some(any) = self.links.keys().next().copied()
        {
            self.links.remove(&any);
        }
        self.links.insert(key, link).is_none()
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
        let gate = match self.link_of(call) {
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
        };
        gate.filter(|gate| self.budgets.contains_key(gate))
    }

    fn counter_of_family(&self, call: &VendorCall) -> Option<GateId> {
        let family = self.families.get(&call.keys.family)?;
        (family.resources >= FAMILY_EVIDENCE).then_some(family.counter)
    }

    /// One more of a family's resources has turned out to share this counter.
    pub fn note_shared(&mut self, family: u64, counter: GateId) {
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

    /// The resources that are linked to a budget.
    pub fn resources_of(&self, gate: GateId) -> impl Iterator<Item = u64> {
        let name = self.budgets.get(&gate).and_then(|budget| budget.name.as_ref());
        self.links.iter().filter_map(move |(key, link)| match link {
            Link::Counter(linked) if *linked == gate => Some(*key),
            Link::Bucket(linked) if Some(linked) == name => Some(*key),
            _ => None,
        })
    }

    /// Drops what refers to budgets that are gone.
    pub fn tidy(&mut self) {
        let Self { budgets, by_class, .. } = self;
        self.links.retain(|_, link| match link {
            Link::Counter(gate) => budgets.contains_key(gate),
            _ => !budgets.is_empty(),
        });
        self.families.retain(|_, family| budgets.contains_key(&family.counter));
        self.refused_paths.retain(|_, path| by_class.contains_key(path));
    }

    pub fn size(&self) -> usize {
        1 + self.budgets.len() + self.links.len()
    }
}

/// How many calls each caller has sent.
#[derive(Default)]
pub(super) struct Spenders(SmallVec<[(Identity, u64); 1]>);

impl Spenders {
    pub fn count(&mut self, caller: &Identity) {
        self.add(caller, 1);
    }

    /// Past the bound, a new caller takes the place of the one with the fewest.
    fn add(&mut self, caller: &Identity, more: u64) {
        if let Some((_, calls)) = self.0.iter_mut().find(|(known, _)| known == caller) {
            *calls += more;
        } else if self.0.len() < MAX_SPENDERS {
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
        let mut spenders: Vec<_> = named.collect();
        spenders.sort_by_key(|(_, calls)| Reverse(*calls));
        spenders
    }
}
