//! Vendor budgets on the real clock, under admission's lock.

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;

use super::{VendorGates, listing::Listed};
use crate::{
    admission::{
        Deployment, Engine, Permit,
        clock::unix_now,
        engine::Reply,
        gates::Ticket,
        scheduler::{BATCH, Scheduler},
    },
    config::{Call, Origin, Pause, Vendor, VendorCall},
    limiter::{BudgetState, Duration, Instant, Source},
    vendors,
};

/// Past this many origins, a vendor is detected anew from each reply.
const MAX_KNOWN_ORIGINS: usize = 2000;

/// What replies have shown of an origin, which calls read without the lock.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Known {
    pub vendor: Vendor,
    /// Whether it has paused a call whose model was not read, so that bodies are worth reading.
    pub pauses_by_model: bool,
}

/// One attempt at a call to a vendor.
#[derive(Clone)]
pub struct Sent {
    pub(super) id: u64,
    pub(super) call: Arc<VendorCall>,
    /// Whether any budget or pause governed it when it was admitted.
    is_governed: bool,
    pub(super) is_probe: bool,
}

impl Sent {
    pub fn new(call: Arc<VendorCall>, is_governed: bool, is_probe: bool) -> Self {
        Self { id: rand::random(), call, is_governed, is_probe }
    }
}

impl Engine {
    /// The vendor is still `Auto` until its host or a reply has shown it.
    pub fn known_of(&self, origin: &Origin) -> Known {
        self.vendors.load().get(origin).copied().unwrap_or_else(|| Known {
            vendor: vendors::of_host(origin.host()).unwrap_or_default(),
            pauses_by_model: false,
        })
    }

    fn update_known(&self, origin: &Origin, change: impl Fn(&mut Known)) {
        let before = self.known_of(origin);
        let mut after = before;
        change(&mut after);
        if after != before && self.vendors.load().len() < MAX_KNOWN_ORIGINS {
            self.vendors.rcu(|known| {
                let mut known = foldhash::HashMap::clone(known);
                known.insert(origin.clone(), after);
                known
            });
        }
    }

    fn with_vendors<T: Default>(
        self: &Arc<Self>,
        step: impl FnOnce(&mut VendorGates, &mut Scheduler<Ticket<Reply>>, Instant) -> T,
    ) -> T {
        self.update(|state, now| match state.gates.vendor_gates() {
            (scheduler, Some(vendors)) => step(vendors, scheduler, now),
            (_, None) => T::default(),
        })
    }

    /// Learns what a reply says of the call's budget.
    pub fn handle_reply(
        self: &Arc<Self>,
        permit: &mut Permit,
        call: &Call,
        status: StatusCode,
        headers: &HeaderMap,
    ) {
        self.handle_reply_at(permit, call, status, headers, Timestamp::now);
    }

    /// Vendors name instants by the wall clock, from which the engine's own can drift.
    pub(super) fn handle_reply_at(
        self: &Arc<Self>,
        permit: &mut Permit,
        call: &Call,
        status: StatusCode,
        headers: &HeaderMap,
        wall_clock: impl FnOnce() -> Timestamp,
    ) {
        let is_informative = status.as_u16() >= 400 || vendors::may_report_limits(headers);
        let Some(sent) = permit.vendor.take_if(|sent| sent.is_governed || is_informative) else {
            return;
        };
        let mut as_shown = Cow::Borrowed(&*sent.call);
        if sent.call.vendor == Vendor::Auto
            && let Some(vendor) = vendors::detect(headers, call.path.as_deref().unwrap_or_default())
        {
            self.update_known(&call.origin, |known| known.vendor = vendor);
            as_shown.to_mut().vendor = vendor;
            self.rules().fingerprints.classify(call, as_shown.to_mut());
        }
        let mut report = vendors::read(as_shown.vendor, status, headers, wall_clock());
        if report.pause.is_some() && sent.call.may_hide_model && !vendors::bans(as_shown.vendor) {
            self.update_known(&call.origin, |known| known.pauses_by_model = true);
        }
        let is_shared = self.deployment == Deployment::Node;
        if is_shared {
            // A bare count is understood only from the calls that spent it, and no node sees them all.
            report.limits.retain(|it| it.limit.is_some() || it.reset.is_some());
        }
        let changes = self.with_vendors(|vendors, scheduler, now| {
            vendors.answered(scheduler, &sent, &as_shown, &report, now)
        });
        if is_shared {
            self.lifted.lock().extend(changes.lifted);
        }
        if changes.holds {
            self.pauses.fetch_add(report.pause.is_some().into(), Relaxed);
            self.pauses_changed.notify_one();
        }
    }

    /// Whether a pause has begun since the call was admitted.
    pub fn is_paused(self: &Arc<Self>, permit: &Permit) -> bool {
        let Some(sent) = permit.vendor.as_ref().filter(|sent| !sent.is_probe) else { return false };
        self.pauses.load(Relaxed) != permit.pauses_seen
            && self.with_vendors(|vendors, scheduler, now| {
                vendors.is_told_to_wait(scheduler, &sent.call, now)
            })
    }

    /// Visits every budget, and releases the lock after each batch.
    fn for_each_budget(
        self: &Arc<Self>,
        mut visit: impl FnMut(&Listed, &mut Scheduler<Ticket<Reply>>, Instant),
    ) {
        let mut after = None;
        self.in_batches(|state, now| {
            let (scheduler, Some(vendors)) = state.gates.vendor_gates() else { return false };
            let mut visited = 0;
            for listed in vendors.list(after).take(BATCH) {
                visit(&listed, scheduler, now);
                after = Some(listed.gate);
                visited += 1;
            }
            visited == BATCH
        });
    }

    pub fn budgets(self: &Arc<Self>) -> Vec<BudgetState> {
        let mut budgets = Vec::new();
        self.for_each_budget(|listed, scheduler, now| budgets.extend(listed.state(scheduler, now)));
        BudgetState::sort(&mut budgets);
        budgets
    }

    /// By `id`, the budgets that would govern the call under any account; true for its own.
    pub fn budgets_governing(self: &Arc<Self>, call: &VendorCall) -> HashMap<Arc<str>, bool> {
        let mut governing = Vec::new();
        self.for_each_budget(|listed, _, _| governing.extend(listed.governing(call)));
        governing.into_iter().collect()
    }

    /// False if there is no such budget. A pause that began after `as_of_ms` stands.
    pub fn forget_budget(self: &Arc<Self>, id: &str, as_of_ms: Option<u64>) -> bool {
        let ago = as_of_ms.map_or(Duration::ZERO, |at| unix_now() - Instant::from_millis(at));
        let mut is_found = false;
        self.for_each_budget(|listed, scheduler, now| {
            if *listed.budget.id == *id {
                scheduler.with_budget(listed.gate, now, |budget| budget.forget(now - ago, now));
                is_found = true;
            }
        });
        self.pauses_changed.notify_one();
        is_found
    }

    pub async fn until_pauses_change(&self) {
        self.pauses_changed.notified().await;
    }

    /// The budgets whose pauses a probe has ended since this was last asked, to be published.
    pub fn take_lifted(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.lifted.lock())
    }

    /// The holds in force, and where each came from.
    pub fn pauses(self: &Arc<Self>) -> Vec<(Pause, Source)> {
        self.pauses_at(unix_now)
    }

    pub(super) fn pauses_at(
        self: &Arc<Self>,
        wall_clock: impl Fn() -> Instant,
    ) -> Vec<(Pause, Source)> {
        let mut pauses = Vec::new();
        self.for_each_budget(|listed, scheduler, now| {
            if let Some(hold) = scheduler.budget(listed.gate).and_then(|it| it.hold(now)) {
                pauses.push((listed.pause(&hold, now, wall_clock()), hold.source));
            }
        });
        pauses
    }

    /// Takes in holds that were stored, or that another node has published.
    pub fn restore_pauses(self: &Arc<Self>, pauses: &[Pause]) {
        self.restore_pauses_at(pauses, unix_now);
    }

    pub(super) fn restore_pauses_at(
        self: &Arc<Self>,
        pauses: &[Pause],
        wall_clock: impl Fn() -> Instant,
    ) {
        for pause in pauses.iter().filter(|it| it.until_ms > wall_clock().as_millis()) {
            let url = pause.origin.parse().ok();
            let Some(origin) = url.and_then(|url| Origin::of_url(&url).ok()) else { continue };
            if pause.vendor != Vendor::Auto {
                self.update_known(&origin, |known| known.vendor = pause.vendor);
            }
            self.with_vendors(|vendors, scheduler, now| {
                vendors.restore(scheduler, &origin, pause, now, wall_clock())
            });
            self.pauses.fetch_add(1, Relaxed);
        }
    }
}
