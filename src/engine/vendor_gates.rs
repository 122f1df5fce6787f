//! Which vendor budget is whose: one for each origin and credential, and one for each bucket of it.

use std::{collections::HashMap, sync::Arc};

use smallvec::SmallVec;

use super::{Fingerprints, matched::VENDOR_BUDGET};
use crate::{
    flow::{Admission, BudgetState, Claim, Claims, GateId, GateSpec, Limit, Nanos, Report},
    model::{Call, Identity, Origin, Pause, Upstream, Vendor, VendorCall},
    vendors::{self, Route},
};

const MAX_BUDGETS: usize = 10_000;
const MAX_ROUTES: usize = 500;
const MAX_SPENDERS: usize = 8;
const MAX_QUEUE: u64 = 10_000;
/// The class of the budget that all of a credential's calls claim.
const WHOLE: u64 = 0;
/// The credential of the budget that an origin's calls share past the bound.
const SHARED: u64 = u64::MAX;

#[derive(Default)]
pub struct VendorGates {
    pub fingerprints: Fingerprints,
    origins: foldhash::HashMap<Origin, OriginBudgets>,
    count: usize,
}

#[derive(Default)]
struct OriginBudgets {
    vendor: Vendor,
    /// By the fingerprints of credential and class.
    budgets: foldhash::HashMap<(u64, u64), Budget>,
    /// The bucket that the vendor named for each route.
    buckets: HashMap<String, String>,
    /// For each of Discord's hashes, the first route that it was given for.
    aliases: HashMap<String, String>,
}

struct Budget {
    gate: GateId,
    bucket: Option<Arc<str>>,
    spenders: SmallVec<[(Identity, u64); 1]>,
}

impl VendorGates {
    pub fn claim<W>(
        &mut self,
        admission: &mut Admission<W>,
        call: &Call,
        sent: &VendorCall,
        claims: &mut Claims,
    ) {
        let tokens =
            sent.model.as_ref().map_or([0; 2], |model| [model.input_tokens, model.output_tokens]);
        let route = route_of(sent.vendor, call, sent);
        let mut claimed = None;
        for route in [None].into_iter().chain(route.as_ref().map(Some)) {
            let budget = self.budget(admission, call, sent.credential, route);
            if claimed.replace(budget.gate) != Some(budget.gate) {
                budget.count(&call.caller);
                admission.set_max_wait(budget.gate, sent.max_wait.nanos());
                claims.push(Claim::new(budget.gate, VENDOR_BUDGET).costing(1, tokens));
            }
        }
    }

    /// The gates that a reply's limits and its pause are about.
    pub fn gates_of_reply<W>(
        &mut self,
        admission: &mut Admission<W>,
        call: &Call,
        sent: &VendorCall,
        vendor: Vendor,
        report: &Report,
    ) -> [GateId; 2] {
        let mut route = route_of(vendor, call, sent);
        let origin = self.origins.entry(call.origin.clone()).or_default();
        origin.vendor = vendor;
        if let (Some(route), Some(bucket)) = (&mut route, &report.bucket) {
            // No guess can be one of Discord's hashes. Keeping the guess as the name keeps the
            // gate that calls already wait at, and reads better.
            if vendor == Vendor::Discord && origin.aliases.len() < MAX_ROUTES {
                origin.aliases.entry(bucket.clone()).or_insert_with(|| route.bucket.clone());
            }
            let bucket = origin.aliases.get(bucket).unwrap_or(bucket);
            if origin.buckets.len() < MAX_ROUTES || origin.buckets.contains_key(&route.key) {
                origin.buckets.insert(route.key.clone(), bucket.clone());
            }
            route.bucket.clone_from(bucket);
        }
        // A call that was sent before its vendor was known may have hidden its model.
        let is_guess =
            sent.vendor != vendor && sent.model.is_none() && vendors::wants_body(vendor, call);
        let paused = route.as_ref().filter(|_| !report.pauses_all && !is_guess);
        [route.as_ref(), paused]
            .map(|route| self.budget(admission, call, sent.credential, route).gate)
    }

    fn budget<W>(
        &mut self,
        admission: &mut Admission<W>,
        call: &Call,
        credential: u64,
        route: Option<&Route>,
    ) -> &mut Budget {
        let origin = self.origins.entry(call.origin.clone()).or_default();
        let bucket = route.map(|route| origin.buckets.get(&route.key).unwrap_or(&route.bucket));
        let class = bucket.zip(route).map_or(WHOLE, |(bucket, route)| {
            self.fingerprints.of([bucket, "\n", &route.scope].concat())
        });
        let has_room =
            self.count < MAX_BUDGETS || origin.budgets.contains_key(&(credential, class));
        let (key, bucket) =
            if has_room { ((credential, class), bucket) } else { ((SHARED, WHOLE), None) };
        origin.budgets.entry(key).or_insert_with(|| {
            self.count += 1;
            Budget::new(admission, bucket.map(String::as_str))
        })
    }

    pub fn forget_idle<W>(&mut self, admission: &mut Admission<W>, now: Nanos) {
        self.origins.retain(|_, origin| {
            let idle: Vec<_> = origin
                .budgets
                .extract_if(|_, budget| admission.is_idle(budget.gate, now))
                .collect();
            self.count -= idle.len();
            idle.into_iter().for_each(|(_, budget)| admission.remove_gate(budget.gate));
            !origin.budgets.is_empty()
        });
    }

    fn all(&self) -> impl Iterator<Item = (&Origin, &OriginBudgets, (u64, u64), &Budget)> {
        self.origins.iter().flat_map(|(origin, of)| {
            of.budgets.iter().map(move |(key, budget)| (origin, of, *key, budget))
        })
    }

    fn id(&self, origin: &Origin, (credential, class): (u64, u64)) -> String {
        format!("{:016x}", self.fingerprints.of(format!("{origin} {credential} {class}")))
    }

    /// Those of which something is known.
    pub fn states<W>(&self, admission: &mut Admission<W>, now: Nanos) -> Vec<BudgetState> {
        let state = |(origin, of, key, budget): (&Origin, &OriginBudgets, (u64, u64), &Budget)| {
            let (limits, until, is_told_to_wait) =
                admission.with_budget(budget.gate, now, |known| {
                    (known.left(now), known.paused_until(now), known.is_told_to_wait(now))
                })?;
            if limits.is_empty() && until.is_none() {
                return None;
            }
            let usage = admission.usage(budget.gate, now);
            let mut spenders: Vec<_> = budget
                .spenders
                .iter()
                .map(|(caller, calls)| (caller.label().to_owned(), *calls))
                .collect();
            spenders.sort_by_key(|(_, calls)| std::cmp::Reverse(*calls));
            Some(BudgetState {
                id: self.id(origin, key),
                origin: origin.to_string(),
                vendor: of.vendor,
                credential: match key.0 {
                    0 => None,
                    SHARED => Some("shared".into()),
                    fingerprint => Some(format!("#{:08x}", fingerprint >> 32)),
                },
                bucket: budget.bucket.clone(),
                limits,
                paused_for: until.map(|until| until - now),
                is_told_to_wait,
                in_flight: usage.used,
                waiting: usage.waiting,
                spenders,
            })
        };
        self.all().filter_map(state).collect()
    }

    /// What the ledger calls the budget that a reply is about. Discord's buckets go by its own
    /// hashes, since each node has its own aliases.
    pub fn ledger_name(
        &self,
        call: &Call,
        sent: &VendorCall,
        vendor: Vendor,
        report: &Report,
    ) -> String {
        let class = route_of(vendor, call, sent).map_or(WHOLE, |route| {
            let bucket = report.bucket.as_ref().unwrap_or(&route.bucket);
            self.fingerprints.of([bucket, "\n", &route.scope].concat())
        });
        self.id(&call.origin, (sent.credential, class))
    }

    /// False if there is no such budget.
    pub fn forget<W>(
        &self,
        admission: &mut Admission<W>,
        id: &str,
        as_of: Nanos,
        now: Nanos,
    ) -> bool {
        let found = self.all().find(|(origin, _, key, _)| self.id(origin, *key) == id);
        found
            .and_then(|(.., budget)| {
                admission.with_budget(budget.gate, now, |budget| budget.forget(as_of, now))
            })
            .is_some()
    }

    pub fn pauses<W>(
        &self,
        admission: &mut Admission<W>,
        now: Nanos,
        unix_now: Nanos,
    ) -> Vec<Pause> {
        let pause =
            |(origin, of, (credential, class), budget): (&Origin, &OriginBudgets, _, &Budget)| {
                let (until, is_told) = admission.with_budget(budget.gate, now, |budget| {
                    Some((budget.paused_until(now)?, budget.is_told_to_wait(now)))
                })??;
                let routes = of
                    .buckets
                    .iter()
                    .filter(|(_, bucket)| Some(bucket.as_str()) == budget.bucket.as_deref());
                Some(Pause {
                    origin: origin.to_string(),
                    vendor: of.vendor,
                    credential,
                    class,
                    bucket: budget.bucket.as_deref().map(Into::into),
                    routes: routes.map(|(route, _)| route.clone()).collect(),
                    until_ms: (unix_now + until - now) / 1_000_000,
                    is_told,
                })
            };
        self.all().filter_map(pause).collect()
    }

    pub fn restore<W>(
        &mut self,
        admission: &mut Admission<W>,
        origin: Origin,
        pause: &Pause,
        time: Nanos,
        now: Nanos,
    ) {
        let of = self.origins.entry(origin).or_default();
        of.vendor = pause.vendor;
        of.buckets.extend(
            pause.routes.iter().filter_map(|route| Some((route.clone(), pause.bucket.clone()?))),
        );
        let budget = of.budgets.entry((pause.credential, pause.class)).or_insert_with(|| {
            self.count += 1;
            Budget::new(admission, pause.bucket.as_deref())
        });
        admission.with_budget(budget.gate, now, |budget| budget.pause(time, now));
    }
}

fn route_of(vendor: Vendor, call: &Call, sent: &VendorCall) -> Option<Route> {
    vendors::route(vendor, call, sent.model.as_ref().map(|model| &*model.model))
}

impl Budget {
    fn new<W>(admission: &mut Admission<W>, bucket: Option<&str>) -> Self {
        let (limit, max_wait) =
            (Limit::Vendor { scouts: bucket.is_some() }, Upstream::DEFAULT_BUDGET_WAIT.nanos());
        let gate = admission.add_gate(GateSpec {
            limit,
            max_wait,
            max_queue: MAX_QUEUE,
            durable: None,
            shared: None,
        });
        Self { gate, bucket: bucket.map(Into::into), spenders: SmallVec::new() }
    }

    /// Past the bound, a newcomer takes the place of the caller with the fewest.
    fn count(&mut self, caller: &Identity) {
        if let Some((_, calls)) = self.spenders.iter_mut().find(|(known, _)| known == caller) {
            *calls += 1;
        } else if self.spenders.len() < MAX_SPENDERS {
            self.spenders.push((caller.clone(), 1));
        } else if let Some(least) = self.spenders.iter_mut().min_by_key(|(_, calls)| *calls) {
            *least = (caller.clone(), 1);
        }
    }
}
