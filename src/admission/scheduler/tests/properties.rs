//! Random calls, grants and edits over every kind of gate, checked from both sides against the model.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    model::{Kind, Model},
    *,
};
use crate::{
    admission::lease::{Grant, LeaseSource, Request, ShareGrant, Shortfall, Validity},
    limiter::{Source, VendorHold},
};

const GATES: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    /// `gates` has a bit for each gate that the call needs.
    Arrive {
        gates: u8,
        units: u64,
        caller: u64,
        priority: i32,
    },
    Write(usize),
    /// With whether the call failed.
    End(usize, bool),
    HangUp(usize),
    SetLimit(usize, u64),
    /// The sources answer every request. No share is larger than this.
    Grant(u64),
    /// A vendor asks for a pause of so many milliseconds.
    Pause(usize, u64),
    Pass(u64),
}

struct Running {
    claims: Claims,
    admitted: Instant,
    is_sent: bool,
}

struct World {
    scheduler: Scheduler<Claims>,
    ids: Vec<GateId>,
    models: Vec<Model>,
    running: Vec<Running>,
    now: Instant,
    refusals: usize,
}

impl World {
    fn new(mut models: Vec<Model>) -> Self {
        models.sort_by_key(|model| model.kind == Kind::Concurrency);
        let (mut scheduler, now) = (Scheduler::default(), Instant::from_millis(100_000));
        scheduler.set_validity(Validity { term: 0, until: Instant::MAX });
        let add =
            |(model, tag): (&Model, u32)| scheduler.add_gate(&model.spec(), Owner::Rule(tag), now);
        let ids = models.iter().zip(0..).map(add).collect();
        Self { scheduler, ids, models, running: Vec::new(), now, refusals: 0 }
    }

    /// Whether no gate has a reason to hold the call back. A new call has no rank yet.
    fn must_admit(&self, claims: &Claims, rank: Option<Rank>) -> bool {
        claims.iter().filter(|claim| claim.can_block()).all(|claim| {
            let queue = self.scheduler.gates[claim.gate].queue();
            let reserved = rank.map_or(queue.units(), |rank| queue.reserved_before(rank).units);
            // A gate serves its parked waiters in order.
            let is_behind =
                rank.is_some_and(|rank| queue.first_parked().is_some_and(|it| it < rank));
            !is_behind
                && self.models[claim.tag as usize].must_admit(claim.cost.units, reserved, self.now)
        })
    }

    fn start(&mut self, claims: Claims) {
        for claim in &claims {
            let (model, units) = (&mut self.models[claim.tag as usize], claim.cost.units);
            match claim.would_refuse {
                true => assert!(claim.shadow && !model.must_admit(units, 0, self.now), "{model:?}"),
                false => {
                    assert!(model.may_admit(units, self.now), "admitted over a limit: {model:?}");
                    model.admit(units, self.now);
                }
            }
        }
        self.running.push(Running { claims, admitted: self.now, is_sent: false });
    }

    fn settle(&mut self) {
        self.scheduler.handle_timeout(self.now);
        for (_, decision) in self.scheduler.poll_decided() {
            match decision {
                Ok(claims) => self.start(claims),
                Err(_) => self.refusals += 1,
            }
        }
        for (rank, waiter) in &self.scheduler.waiters {
            assert!(!self.must_admit(&waiter.claims, Some(*rank)), "a call waits beside room");
        }
    }

    fn arrive(&mut self, gates: u8, units: u64, parameters: QueueParameters) {
        let claim = |tag: usize| {
            let model = &self.models[tag];
            let units = if matches!(model.kind, Kind::Rate(_)) { units } else { 1 };
            Claim {
                shadow: model.is_shadow,
                ..Claim::new(self.ids[tag], tag as u32).costing(units, [0; 3])
            }
        };
        let mut claims: Claims =
            (0..GATES).filter(|bit| gates >> bit & 1 == 1).map(claim).collect();
        let (ticket, has_room) = (claims.clone(), self.must_admit(&claims, None));
        let arrival = self.scheduler.arrive(&mut claims, self.now, || parameters, || ticket);
        assert!(arrival == Arrival::Admitted || !has_room, "{arrival:?} beside room");
        match arrival {
            Arrival::Admitted => self.start(claims),
            Arrival::Refused(_) => self.refusals += 1,
            Arrival::Waiting(_) => {}
        }
    }

    fn write(&mut self, call: usize) {
        let call = &mut self.running[call];
        if !std::mem::replace(&mut call.is_sent, true) {
            for claim in call.claims.iter().filter(|claim| !claim.would_refuse) {
                self.models[claim.tag as usize].send(claim.cost.units, call.admitted, self.now);
            }
            self.scheduler.on_sent(&mut call.claims, self.now);
        }
    }

    fn end(&mut self, call: usize, has_failed: bool) {
        let Running { claims, is_sent, .. } = self.running.remove(call);
        let result =
            CallResult { status: Some(if has_failed { 500 } else { 200 }), ..Default::default() };
        let mut opened = Vec::new();
        self.scheduler.on_end(&claims, &result, self.now, |owner| opened.push(owner));
        for claim in claims.iter().filter(|claim| !claim.would_refuse) {
            let (model, has_opened) =
                (&mut self.models[claim.tag as usize], opened.contains(&Owner::Rule(claim.tag)));
            let must_open =
                model.kind == Kind::Breaker && has_failed && model.closed_until.is_none();
            assert!(has_opened >= must_open && has_opened <= has_failed);
            model.end(claim.cost.units, is_sent, has_opened, self.now);
        }
    }

    fn grant(&mut self, most: u64) {
        for source in [LeaseSource::Database, LeaseSource::Coordinator] {
            for (id, owner, request) in self.scheduler.poll_requests(source, self.now) {
                let Owner::Rule(tag) = owner else { unreachable!() };
                let model = &mut self.models[tag as usize];
                let grant = match request {
                    Request::Durable(request) => {
                        let balance = request.kept - model.held + request.needed + request.ahead;
                        model.leased = (balance, balance);
                        model.lease_expires = request.expires;
                        Grant::Durable(request.grant_in_full())
                    }
                    Request::Share(request) => {
                        let granted = request.desired.min(most);
                        model.leased = (granted, granted);
                        Grant::Share(ShareGrant {
                            requested_at: request.requested_at,
                            granted,
                            term: 0,
                            holding: request.holding.max(granted),
                            shortfall: (granted < request.demand)
                                .then_some(Shortfall::Contended { is_due_more: false }),
                            is_small: false,
                            last_sent: None,
                        })
                    }
                    _ => unreachable!(),
                };
                self.scheduler.handle_grant(id, &grant, self.now);
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(at) = self.scheduler.next_deadline().filter(|at| *at <= end) {
            assert!(at > self.now, "a deadline was missed");
            self.now = at;
            self.settle();
        }
        self.now = end;
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Arrive { gates, units, caller, priority } => {
                self.arrive(gates, units, QueueParameters { priority, caller, timeout: None });
            }
            Step::Write(_) | Step::End(..) if self.running.is_empty() => {}
            Step::Write(call) => self.write(call % self.running.len()),
            Step::End(call, has_failed) => self.end(call % self.running.len(), has_failed),
            Step::HangUp(call) => {
                if let Some(&rank) = self.scheduler.waiters.keys().nth(call) {
                    self.scheduler.cancel(rank, self.now);
                }
            }
            Step::SetLimit(gate, limit) => {
                self.models[gate].set_limit(limit, self.now);
                self.scheduler.edit_gate(self.ids[gate], &self.models[gate].spec(), self.now);
                self.scheduler.reroute(None, self.now, |_, claims| Ok(claims.clone()));
            }
            Step::Grant(most) => self.grant(most),
            Step::Pause(gate, ms) => {
                let (until, now) = (self.now + ms * MS, self.now);
                let hold =
                    VendorHold { until, is_told: true, source: Source::Reply, probe_at: now };
                if self
                    .scheduler
                    .with_budget(self.ids[gate], now, |it| it.pause(&hold, None, now))
                    .is_some()
                {
                    self.models[gate].closed_until =
                        self.models[gate].closed_until.max(Some(until));
                }
            }
            Step::Pass(ms) => self.pass(ms * MS),
        }
        self.settle();
    }

    /// Ends the oldest call, if there is one, and lets some time go by.
    fn serve_one(&mut self) {
        for step in [Step::Write(0), Step::End(0, false), Step::Pass(50), Step::Grant(u64::MAX)] {
            self.step(step);
        }
    }
}

fn models(
    max_wait: impl Strategy<Value = u64>,
    max_queue: impl Strategy<Value = u64>,
) -> impl Strategy<Value = Vec<Model>> {
    let algorithms = [Algorithm::Window, Algorithm::Bucket, Algorithm::Pace].map(Kind::Rate);
    let kinds = [&algorithms[..], &[Kind::Concurrency; 2], &[Kind::Breaker, Kind::Vendor]].concat();
    let model = (prop::sample::select(kinds), 3..7u64, 1..300u64, max_wait, max_queue, 0..5u8);
    let model = model.prop_map(|(kind, limit, per, max_wait, max_queue, extra)| Model {
        kind,
        limit,
        per: per * MS,
        max_wait: if extra == 0 { Duration::ZERO } else { max_wait * MS },
        max_queue,
        is_shadow: extra == 0,
        has_lease: extra > 2 && matches!(kind, Kind::Concurrency | Kind::Rate(_)),
        held: 0,
        sent: Vec::new(),
        last_admitted: None,
        last_admitted_and_sent: None,
        debt: (0, Instant::ZERO),
        closed_until: None,
        leased: (0, 0),
        lease_expires: Instant::ZERO,
    });
    prop::collection::vec(model, GATES)
}

fn steps(least_limit: u64) -> impl Strategy<Value = Vec<Step>> {
    let arrive = |(gates, units, caller, priority)| Step::Arrive { gates, units, caller, priority };
    let step = prop_oneof![
        12 => (1..16u8, 1..4u64, 0..3u64, 0..2).prop_map(arrive),
        6 => (0..8usize).prop_map(Step::Write),
        6 => (0..8usize, prop::bool::weighted(0.1)).prop_map(|(call, fails)| Step::End(call, fails)),
        2 => (0..8usize).prop_map(Step::HangUp),
        2 => (0..GATES, least_limit..7).prop_map(|(gate, limit)| Step::SetLimit(gate, limit)),
        6 => (0..9u64).prop_map(Step::Grant),
        1 => (0..GATES, 1..500u64).prop_map(|(gate, ms)| Step::Pause(gate, ms)),
        6 => (1..150u64).prop_map(Step::Pass),
    ];
    prop::collection::vec(step, 1..150)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_call_passes_a_limit_or_waits_beside_room_and_nothing_leaks(
        models in models(prop_oneof![Just(0), 1..1000u64], 0..8u64),
        steps in steps(0),
    ) {
        let mut world = World::new(models);
        for step in steps {
            world.step(step);
        }
        world.pass(30_000 * MS);
        prop_assert!(world.scheduler.waiters.is_empty(), "a wait outlasted every deadline");
        while !world.running.is_empty() {
            world.serve_one();
        }
        for _ in 0..5 {
            world.step(Step::Pass(700_000));
            world.step(Step::Grant(u64::MAX));
        }
        for id in world.ids {
            let usage = world.scheduler.usage(id, world.now);
            prop_assert_eq!((usage.used, usage.waiting), (0, 0));
            prop_assert!(world.scheduler.is_idle(id, world.now));
        }
        prop_assert_eq!(world.scheduler.next_deadline(), None);
    }

    #[test]
    fn no_waiter_starves_under_a_flood_of_simpler_calls(
        models in models(Just(1 << 40), Just(u64::MAX)),
        steps in steps(3),
    ) {
        let mut world = World::new(models);
        for step in steps {
            world.step(step);
        }
        let early = world.scheduler.arrivals;
        for round in 0..5000 {
            if world.scheduler.waiters.keys().all(|rank| rank.arrival > early) {
                break;
            }
            for bit in 0..GATES {
                let late = world.scheduler.waiters.iter().filter(|(rank, _)| rank.arrival > early);
                if world.running.len() < 8 && late.filter(|(_, it)| it.claims[0].gate == world.ids[bit]).count() < 3 {
                    // Each is from a caller that has not had a turn yet.
                    world.step(Step::Arrive { gates: 1 << bit, units: 1, caller: round + 3, priority: 0 });
                }
            }
            world.serve_one();
        }
        prop_assert!(world.scheduler.waiters.keys().all(|rank| rank.arrival > early));
        prop_assert_eq!(world.refusals, 0);
    }
}
