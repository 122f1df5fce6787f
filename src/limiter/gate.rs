use std::sync::Arc;

use super::{
    BreakerState, Claim, Grant, Hold, Nanos, Rank, RateSpec, Room, Shared, Spent, VendorBudget,
    Verdict, allowance::Allowance, breaker::Breaker, claim::Need, queue::Queue, rate::Rate,
    share::Share,
};
use crate::config::{self, Algorithm, QuotaId};

slotmap::new_key_type! {
    /// Never reused, so a permit that outlives its gate touches no other.
    pub struct GateId;
}

#[derive(Clone, Debug)]
pub enum Limit {
    /// So many calls at once.
    Slots(u64),
    Rate(RateSpec),
    Breaker(Arc<config::Breaker>),
    Vendor {
        /// Whether the vendor bans clients that call over its limits.
        bans: bool,
    },
}

impl Limit {
    fn size(&self) -> u64 {
        match self {
            Self::Slots(limit) | Self::Rate(RateSpec { limit, .. }) => *limit,
            Self::Breaker(_) | Self::Vendor { .. } => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct GateSpec {
    pub limit: Limit,
    pub max_wait: Nanos,
    pub max_queue: u64,
    /// For a rate that must hold across a crash.
    pub durable: Option<QuotaId>,
    /// For a limit that several nodes hold together.
    pub shared: Option<Shared>,
}

/// How full a gate is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: u64,
    pub limit: u64,
    pub waiting: u64,
    pub breaker: BreakerState,
}

/// One limit, and the calls that wait for it.
#[derive(Debug)]
pub(super) struct Gate {
    pub meter: Meter,
    pub max_wait: Nanos,
    pub max_queue: u64,
    /// The cost of the admitted calls that hold a place.
    pub held: u64,
    /// The waiters that have a claim on it, whether or not it has blocked them.
    pub claimants: u64,
    pub allowance: Option<Box<Allowance>>,
    pub share: Option<Box<Share>>,
    pub queue: Queue,
    pub timer: Option<Nanos>,
}

#[derive(Debug)]
pub(super) enum Meter {
    Slots(u64),
    Rate(Box<Rate>),
    Breaker(Box<Breaker>),
    Vendor(Box<VendorBudget>),
}

impl Gate {
    pub fn new(GateSpec { limit, max_wait, max_queue, durable, shared }: GateSpec) -> Self {
        let share = shared.map(|shared| Share::new(shared, limit.size()).into());
        let meter = match limit {
            Limit::Slots(limit) => Meter::Slots(limit),
            Limit::Rate(spec) => Meter::Rate(Rate::new(spec).into()),
            Limit::Breaker(settings) => Meter::Breaker(Breaker::new(settings).into()),
            Limit::Vendor { bans } => Meter::Vendor(VendorBudget::new(bans).into()),
        };
        Self {
            meter,
            max_wait,
            max_queue,
            held: 0,
            claimants: 0,
            allowance: durable.map(|id| Allowance::new(id).into()),
            share,
            queue: Queue::default(),
            timer: None,
        }
    }

    /// The limit stays of the same kind.
    pub fn edit(
        &mut self,
        GateSpec { limit, max_wait, max_queue, durable, .. }: GateSpec,
        now: Nanos,
    ) {
        self.share.iter_mut().for_each(|share| share.edit(limit.size()));
        (self.max_wait, self.max_queue) = (max_wait, max_queue);
        match (&mut self.meter, limit) {
            (Meter::Slots(slots), Limit::Slots(limit)) => *slots = limit,
            (Meter::Rate(rate), Limit::Rate(spec)) => {
                rate.edit(spec, now);
                self.allowance = durable
                    .map(|id| self.allowance.take().unwrap_or_else(|| Allowance::new(id).into()));
                self.allowance.iter_mut().for_each(|allowance| allowance.shrink(rate));
            }
            (Meter::Breaker(breaker), Limit::Breaker(settings)) => breaker.edit(settings, now),
            _ => {}
        }
        self.apply_share(now);
    }

    pub fn usage(&mut self, now: Nanos) -> Usage {
        let ((spent, limit), breaker) = match &mut self.meter {
            Meter::Slots(limit) => ((0, *limit), BreakerState::Closed),
            Meter::Rate(rate) => (rate.usage(now), BreakerState::Closed),
            Meter::Breaker(breaker) => ((0, 0), breaker.state(now)),
            Meter::Vendor(_) => Default::default(),
        };
        let limit = self.share.as_ref().map_or(limit, |share| share.whole);
        Usage { used: spent + self.held, limit, waiting: self.queue.len(), breaker }
    }

    /// Whether a new gate would do just the same.
    pub fn is_idle(&mut self, now: Nanos) -> bool {
        (self.held, self.claimants) == (0, 0)
            && self.share.as_ref().is_none_or(|share| share.is_released())
            && match &mut self.meter {
                Meter::Slots(_) => true,
                Meter::Rate(rate) => rate.is_at_rest(now),
                Meter::Breaker(breaker) => breaker.is_at_rest(now),
                Meter::Vendor(budget) => budget.is_at_rest(now),
            }
    }

    /// Fixes what a call needs, on its arrival and after an edit.
    pub fn price(&mut self, claim: &mut Claim, now: Nanos) {
        if let Meter::Rate(rate) = &mut self.meter {
            claim.need.gap = rate.gap(claim.need.cost, now);
            self.allowance.iter_mut().for_each(|allowance| allowance.ask(now));
        }
        if let Meter::Vendor(budget) = &self.meter {
            claim.need.tokens = budget.fit(claim.need.tokens);
        }
        if self.share.is_some() {
            let demand = self.in_use(now) + self.queue.len() + claim.need.cost;
            self.share.iter_mut().for_each(|share| share.note_demand(demand, now));
        }
    }

    /// Whether a call of this rank has room now, or when to look again.
    pub fn room_for(&mut self, claim: &Claim, rank: Rank, now: Nanos) -> Room {
        self.room(claim.need, self.queue.kept_from(rank), now)
    }

    pub fn room(&mut self, need: Need, ahead: Need, now: Nanos) -> Room {
        let granted = self.share.as_ref().map_or(u64::MAX, |share| share.granted);
        let room = match &mut self.meter {
            Meter::Slots(0) => Room::Never,
            Meter::Slots(limit) if self.held + ahead.cost + need.cost <= granted.min(*limit) => {
                Room::Now
            }
            Meter::Slots(_) => Room::OnRelease,
            Meter::Rate(rate) => match rate.room(need, self.held, ahead, self.max_wait, now) {
                Room::Now if granted == 0 => Room::OnRelease,
                room => room,
            },
            Meter::Vendor(budget) => budget.room(need, ahead, now),
            Meter::Breaker(breaker) => breaker.room(now),
        };
        let lacks_grant = match room {
            Room::Now => self
                .allowance
                .as_ref()
                .is_some_and(|allowance| !allowance.covers(ahead.cost + need.cost, now)),
            Room::Never => false,
            _ => self.share.as_mut().is_some_and(|share| share.starve(need.cost, now)),
        };
        if lacks_grant { Room::OnGrant } else { room }
    }

    /// When a refused call, whose room would come at `room_at`, should be tried again.
    pub fn retry_at(&self, need: Need, room_at: Nanos, now: Nanos) -> Nanos {
        match &self.meter {
            Meter::Vendor(budget) => budget.retry_at(need, room_at, now),
            _ => room_at,
        }
    }

    /// Calls that only wait for a grant do not count against a short queue.
    pub fn queue_limit(&self, room: Room) -> u64 {
        let unused = self
            .share
            .as_ref()
            .filter(|_| room == Room::OnGrant)
            .map_or(0, |share| share.whole.saturating_sub(self.held));
        self.max_queue.saturating_add(unused)
    }

    pub fn takes_grants(&self) -> bool {
        self.allowance.is_some() || self.share.is_some() || matches!(self.meter, Meter::Vendor(_))
    }

    /// The units of its share that it cannot give back.
    pub fn in_use(&mut self, now: Nanos) -> u64 {
        match (&mut self.meter, &self.share) {
            (Meter::Rate(rate), Some(share)) if rate.whole().algorithm == Algorithm::Bucket => {
                (self.held + rate.sent(now))
                    .max(rate.units_refilling(self.held, now))
                    .min(share.holding())
            }
            (Meter::Rate(rate), _) => self.held + rate.sent(now),
            _ => self.held,
        }
    }

    pub fn apply_share(&mut self, now: Nanos) {
        if let (Meter::Rate(rate), Some(share)) = (&mut self.meter, &self.share) {
            rate.set_share(share.granted, share.holding(), now);
        }
    }

    pub fn take(&mut self, claim: &mut Claim, has_waited: bool, now: Nanos) {
        if claim.shadow && claim.checks {
            match (self.room(claim.need, Need::default(), now), &mut self.meter) {
                (Room::Now | Room::OnGrant, _) => {}
                (Room::At(at), Meter::Rate(rate)) if at - now <= self.max_wait => {
                    if claim.spends {
                        rate.rehearse(claim.need, at, now);
                    }
                    return;
                }
                _ => return claim.would_refuse = true,
            }
        }
        if claim.spends {
            self.held += claim.need.cost;
            self.allowance.iter_mut().for_each(|allowance| allowance.take(claim.need.cost, now));
            (claim.hold, claim.serial) = match &mut self.meter {
                Meter::Slots(_) => (Hold::UntilEnd, 0),
                Meter::Rate(rate) => (Hold::UntilWrite, rate.admit(claim.need, has_waited, now)),
                Meter::Breaker(breaker) => (Hold::UntilVerdict, breaker.admit(now)),
                Meter::Vendor(budget) => {
                    claim.is_probe = budget.admit(claim.need, has_waited, now);
                    (Hold::UntilWrite, 0)
                }
            };
        }
    }

    /// True, once, when it needs a look for a grant.
    pub fn starts_wanting_grant(&mut self, is_blocking: bool, now: Nanos) -> bool {
        let (Some(allowance), Meter::Rate(rate)) = (&mut self.allowance, &self.meter) else {
            return false;
        };
        (is_blocking || allowance.is_low(rate, now))
            && !std::mem::replace(&mut allowance.is_listed, true)
    }

    pub fn request_grant(&mut self, id: GateId, now: Nanos) -> Option<Grant> {
        let (Some(allowance), Meter::Rate(rate)) = (&mut self.allowance, &mut self.meter) else {
            return None;
        };
        allowance.is_listed = false;
        allowance.request(id, rate, self.held, self.queue.first_needs(), now)
    }

    pub fn spend(&mut self, claim: &Claim, now: Nanos) {
        self.held -= claim.need.cost;
        match &mut self.meter {
            Meter::Rate(rate) => rate.spend(Spent { at: now, calls: claim.need.cost }),
            Meter::Vendor(budget) => budget.unreserve(claim.need),
            Meter::Slots(_) | Meter::Breaker(_) => {}
        }
    }

    /// True if the call opened a breaker.
    pub fn release(&mut self, claim: &Claim, verdict: &Verdict, now: Nanos) -> bool {
        self.held -= claim.need.cost;
        match &mut self.meter {
            Meter::Slots(_) => {}
            Meter::Rate(rate) => {
                rate.give_back(claim);
                self.allowance
                    .iter_mut()
                    .for_each(|allowance| allowance.give_back(claim.need.cost));
            }
            Meter::Vendor(budget) => budget.cancel(claim.need, claim.is_probe, now),
            Meter::Breaker(breaker) => return breaker.end(claim.serial, verdict, now),
        }
        false
    }
}
