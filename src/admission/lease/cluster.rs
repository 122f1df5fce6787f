use std::sync::Arc;

use super::{
    GateView, Grant, Lease, LeaseSource, LeaseSpec, Request, ShareGrant, ShareRequest, Shortfall,
};
use crate::{
    config::Origin,
    limiter::{AnyLimiter, Availability, Awaited, Cost, Demand, Duration, Instant},
};

/// How long other nodes get to return what they do not use, before the limit counts as reached.
const HANDOVER: Duration = Duration::from_millis(250);
/// Between requests while calls wait for more.
const STARVED_INTERVAL: Duration = Duration::from_millis(20);
/// Between requests for any other reason.
const INTERVAL: Duration = Duration::from_millis(50);
/// After this long, the answer that nothing is free is too old to refuse a call on.
const ANSWER_LASTS: Duration = Duration::from_millis(150);
const CONTENTION_LASTS: Duration = Duration::from_secs(60);
/// The coordinator forgets a record that has not been written for ten times as long.
const REFRESH: Duration = Duration::from_secs(60);
/// How long a share outlives its last call. An origin's share keeps its idle sockets open.
const KEEP: Duration = Duration::from_secs(5);
const KEEP_SOCKETS: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSpec {
    /// The limit's name at the coordinator.
    pub name: Arc<str>,
    /// For a cap on sockets, which idle and closing ones also use.
    pub origin: Option<Origin>,
    /// For a slow pace, with its gap. Its one unit is the right to send the next call.
    pub gap: Option<Duration>,
}

/// One node's share of a limit that several nodes hold together.
///
/// A unit is in use while a call holds it and, in a rate, for a period after the write. The node
/// admits calls only within `granted`, and its record at the coordinator says `holding`, which is
/// never less than `granted` or than what is in use. The records' sum never passes the limit.
pub(super) struct ClusterLease {
    spec: ClusterSpec,
    limit: u64,
    granted: u64,
    term: u64,
    holding: u64,
    /// The most that was in use or waited for since the last request.
    peak: u64,
    desired: u64,
    /// The largest cost that has not fitted since the last request.
    starved: u64,
    /// Why the last grant fell short, and since when grants have.
    shortfall: Option<(Shortfall, Instant)>,
    is_small: bool,
    /// When it last competed with another node.
    contended_at: Instant,
    is_recalled: bool,
    is_requested: bool,
    requested_at: Instant,
    answered_at: Instant,
    used_at: Instant,
    last_sent: Option<Instant>,
}

impl ClusterLease {
    pub fn new(spec: ClusterSpec) -> Self {
        Self {
            spec,
            limit: 0,
            granted: 0,
            term: 0,
            holding: 0,
            peak: 0,
            desired: 0,
            starved: 0,
            shortfall: None,
            is_small: false,
            contended_at: Instant::ZERO,
            is_recalled: false,
            is_requested: false,
            requested_at: Instant::ZERO,
            answered_at: Instant::ZERO,
            used_at: Instant::ZERO,
            last_sent: None,
        }
    }

    fn set_granted(&mut self, granted: u64, gate: &mut GateView) {
        self.granted = granted.min(self.limit);
        if let Some(limit) = gate.limiter.as_divisible().filter(|_| self.spec.gap.is_none()) {
            limit.set_share(self.granted, self.holding, gate.now);
        }
    }

    /// After a lapse, other nodes may have taken its share over.
    fn void_if_lapsed(&mut self, gate: &mut GateView) {
        let is_valid = self.term == gate.validity.term && gate.now < gate.validity.until;
        if self.granted > 0 && !is_valid {
            self.set_granted(0, gate);
        }
    }

    fn in_use(&self, gate: &mut GateView) -> u64 {
        match gate.limiter.as_divisible().filter(|_| self.spec.gap.is_none()) {
            Some(limit) => limit.in_use(gate.held, gate.now),
            None => gate.held,
        }
    }

    /// The share that would let `more` units pass beside those in use.
    fn share_for(&self, more: u64, gate: &mut GateView) -> u64 {
        match gate.limiter.as_divisible().filter(|_| self.spec.gap.is_none()) {
            Some(limit) => limit.share_for(gate.held + more, gate.now),
            None => (gate.held + more).min(1),
        }
    }

    fn memory(&self, gate: &mut GateView) -> Duration {
        let of_limiter = gate.limiter.as_divisible().map(|limit| limit.memory());
        self.spec.gap.or(of_limiter).unwrap_or_default()
    }

    /// Whether nodes compete for a limit that is too small for each to keep a part. A share is then
    /// returned at once, so that the next node need not ask for it.
    fn is_scarce(&self) -> bool {
        self.is_small && self.used_at < self.contended_at + CONTENTION_LASTS
    }

    /// When it gives up its share, unless calls wait.
    fn idle_at(&self) -> Instant {
        match self.spec.origin {
            Some(_) => self.used_at + KEEP_SOCKETS,
            None if self.is_scarce() => self.used_at,
            None => self.used_at + KEEP,
        }
    }

    fn is_idle(&self, gate: &GateView) -> bool {
        gate.queue.is_empty() && self.starved == 0 && gate.now >= self.idle_at()
    }

    /// What a call that does not fit waits for. `None` if the whole limit is in use.
    fn awaited(&self, now: Instant) -> Option<Awaited> {
        match self.shortfall {
            Some((Shortfall::Fault(awaited), _)) => Some(awaited),
            Some((Shortfall::Contended { .. }, since))
                if self.answered_at >= since + HANDOVER
                    && now < self.answered_at + ANSWER_LASTS =>
            {
                None
            }
            _ => Some(Awaited::Coordinator),
        }
    }

    /// The limiter forecasts from the present share. Units that other nodes owe this one fall out
    /// of their use within the limit's memory, so a later forecast would refuse calls that fit.
    fn forecast(&self, found: Availability, gate: &mut GateView) -> Availability {
        match (found, self.shortfall) {
            (Availability::At(at), Some((Shortfall::Contended { is_due_more: true }, _))) => {
                Availability::At(at.min(gate.now + self.memory(gate)))
            }
            _ => found,
        }
    }

    fn request(&mut self, demand: u64, gate: &mut GateView) -> Request {
        let memory = self.memory(gate);
        self.last_sent.take_if(|at| gate.now >= *at + memory);
        let first = self.starved.max(gate.queue.first_cost().map_or(1, |cost| cost.units));
        let least = self.share_for(first, gate) - self.share_for(0, gate);
        let request = ShareRequest {
            spec: self.spec.clone(),
            limit: self.limit,
            memory,
            granted: self.granted,
            term: self.term,
            holding: self.granted.max(self.in_use(gate)),
            demand: demand.min(self.limit),
            desired: self.desired,
            least: least.clamp(1, self.limit.max(1)),
            requested_at: gate.now,
            last_sent: self.last_sent,
        };
        // A bucket must not go on refilling with units that it is giving up.
        self.holding = self.holding.min(request.holding);
        self.set_granted(self.granted, gate);
        self.peak = 0;
        self.starved = 0;
        self.is_recalled = false;
        self.is_requested = true;
        self.requested_at = gate.now;
        Request::Share(request)
    }

    fn apply(&mut self, grant: &ShareGrant, gate: &mut GateView) {
        let is_continuous = self.requested_at < self.answered_at + HANDOVER;
        let since = match self.shortfall {
            Some((Shortfall::Contended { .. }, since)) if is_continuous => since,
            _ => gate.now,
        };
        self.shortfall = grant.shortfall.map(|shortfall| (shortfall, since));
        self.is_requested = false;
        self.answered_at = gate.now;
        self.is_small = grant.is_small;
        if matches!(grant.shortfall, Some(Shortfall::Contended { .. })) {
            self.contended_at = gate.now;
        }
        self.last_sent = self.last_sent.max(grant.last_sent);
        self.term = grant.term;
        self.holding = grant.holding;
        self.set_granted(grant.granted, gate);
    }
}

impl Lease for ClusterLease {
    fn source(&self) -> LeaseSource {
        LeaseSource::Coordinator
    }

    fn serves(&self, spec: &LeaseSpec) -> bool {
        matches!(spec, LeaseSpec::Cluster(spec) if spec.name == self.spec.name)
    }

    fn on_edit(&mut self, gate: &mut GateView) {
        let capacity = gate.limiter.as_divisible().map_or(0, |limit| limit.capacity());
        if let AnyLimiter::Rate(rate) = gate.limiter
            && let Some(gap) = &mut self.spec.gap
        {
            *gap = rate.spec().per / capacity.max(1);
        }
        self.limit = if self.spec.gap.is_some() { 1 } else { capacity };
        self.is_recalled |= self.holding > 0 || self.in_use(gate) > 0;
        self.set_granted(self.granted, gate);
    }

    fn on_arrival(&mut self, cost: Cost, gate: &mut GateView) {
        // The limiter is checked next, and must not go by a share that has lapsed.
        self.void_if_lapsed(gate);
        self.peak = self.peak.max(self.share_for(gate.queue.units() + cost.units, gate));
        self.used_at = gate.now;
    }

    fn check(&mut self, demand: &Demand, found: Availability, gate: &mut GateView) -> Availability {
        self.void_if_lapsed(gate);
        let mut found = found;
        if self.spec.gap.is_some() {
            let gaps = Duration::from_nanos_f64(demand.ahead.gap + demand.cost.gap);
            let due = self.last_sent.map_or(gate.now, |at| at + gaps);
            found = match found {
                Availability::At(at) => Availability::At(at.max(due)),
                // The gap runs from the write, so the call before must have been written.
                Availability::Now if gate.held > 0 => {
                    Availability::At(gate.now + gaps.max(STARVED_INTERVAL))
                }
                Availability::Now => Availability::at(due, gate.now),
                other => other,
            };
        }
        let fits = found == Availability::Now && self.granted > 0;
        let units = demand.ahead.units + demand.cost.units;
        if fits || self.granted >= self.share_for(units, gate).min(self.limit) {
            return found;
        }
        self.starved = self.starved.max(demand.cost.units).max(1);
        match self.awaited(gate.now) {
            // A paced call cannot go before its time, whichever node has the lease.
            _ if self.spec.gap.is_some() && matches!(found, Availability::At(_)) => found,
            Some(awaited) => Availability::OnLease(awaited),
            None if found == Availability::Now => Availability::OnRelease,
            None => self.forecast(found, gate),
        }
    }

    fn on_sent(&mut self, _cost: Cost, gate: &mut GateView) {
        if self.spec.gap.is_some() {
            self.last_sent = Some(gate.now);
        }
    }

    fn next_request_at(&mut self, gate: &mut GateView) -> Option<Instant> {
        if self.is_requested {
            return None;
        }
        self.void_if_lapsed(gate);
        let in_use = self.in_use(gate);
        let for_waiters = self.share_for(gate.queue.units(), gate).min(self.limit);
        let is_starved = self.starved > 0 || (!gate.queue.is_empty() && self.granted < for_waiters);
        let is_nearly_full = self.granted < self.limit && 4 * self.peak > 3 * self.granted;
        // A socket that is closing is no longer in use here, but still counts in the pool.
        let has_surplus = self.holding > self.granted.max(in_use);
        let pause = match self.shortfall {
            Some((Shortfall::Fault(_), _)) if is_starved || has_surplus => Some(INTERVAL),
            _ if has_surplus && self.is_small && self.spec.origin.is_none() => Some(Duration::ZERO),
            Some((Shortfall::Contended { is_due_more }, since)) if is_starved => {
                let is_settled =
                    !is_due_more && !self.is_small && self.answered_at >= since + HANDOVER;
                Some(if is_settled { 2 * INTERVAL } else { STARVED_INTERVAL })
            }
            _ if is_starved => Some(Duration::ZERO),
            _ if has_surplus && self.spec.origin.is_some() => Some(STARVED_INTERVAL),
            _ if has_surplus || self.is_recalled => Some(STARVED_INTERVAL),
            _ if is_nearly_full && !self.is_scarce() => Some(INTERVAL),
            _ => None,
        };
        let mut at = pause.map_or(Instant::MAX, |pause| self.requested_at + pause);
        if self.granted > 0 && gate.queue.is_empty() && (gate.held == 0 || !self.is_scarce()) {
            at = at.min(self.idle_at());
        }
        let memory = self.memory(gate);
        if let Some(last_sent) = self.last_sent {
            at = at.min(last_sent + memory);
        }
        if self.holding > self.granted && !memory.is_zero() {
            // Units of a rate fall out of use with no event.
            at = at.min(gate.now + (memory / 100).max(STARVED_INTERVAL / 4));
        }
        (at < Instant::MAX || self.holding > 0).then(|| at.min(self.requested_at + REFRESH))
    }

    fn poll_request(&mut self, gate: &mut GateView) -> Option<Request> {
        self.next_request_at(gate).filter(|at| *at <= gate.now)?;
        let current = self.share_for(gate.queue.units().max(self.starved), gate);
        // Calls that are refused leave no queue, so their demand is taken to be twice the present.
        let is_refusing = self.starved > 0 && gate.queue.is_empty();
        let mut demand = current;
        if is_refusing {
            demand = demand.max(2 * self.granted);
        }
        self.desired = if self.is_idle(gate) {
            self.set_granted(0, gate);
            demand = 0;
            0
        } else if self.is_scarce() {
            demand.max(self.spec.origin.is_some().into())
        } else if self.starved > 0 {
            2 * demand.max(self.peak) + 1
        } else {
            demand.max(self.peak).max(self.desired / 2).max(1)
        };
        self.desired = self.desired.min(self.limit);
        Some(self.request(demand, gate))
    }

    fn handle_grant(&mut self, grant: &Grant, gate: &mut GateView) {
        match grant {
            Grant::Share(grant) if self.is_requested && grant.requested_at == self.requested_at => {
                self.apply(grant, gate)
            }
            Grant::ShareRecalled => {
                self.is_recalled = true;
                self.contended_at = gate.now;
            }
            _ => {}
        }
    }

    fn close(&mut self, gate: &mut GateView) -> Option<Request> {
        if self.is_released() {
            return None;
        }
        self.granted = 0;
        self.desired = 0;
        Some(self.request(0, gate))
    }

    fn is_released(&self) -> bool {
        self.holding == 0 && self.desired == 0 && self.last_sent.is_none() && !self.is_requested
    }

    fn whole_limit(&self) -> Option<u64> {
        self.spec.gap.is_none().then_some(self.limit)
    }
}
