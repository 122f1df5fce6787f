//! Random arrivals, writes, hang-ups and edits, checked against counts kept outside admission.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{timelines::*, *};
use crate::limiter::{Limit, RateSpec};

const GATES: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    /// A bit for each gate that the call needs, and its caller.
    Arrive(u8, u64),
    Write(usize),
    End(usize),
    HangUp(usize),
    SetLimit(usize, u64),
    Pass(u64),
}

struct Running {
    claims: Claims,
    written: bool,
}

struct World {
    admission: Admission<Claims>,
    gates: Vec<(GateId, GateSpec)>,
    running: Vec<Running>,
    writes: Vec<(GateId, Nanos)>,
    now: Nanos,
    refusals: usize,
}

impl World {
    fn new(specs: Vec<GateSpec>) -> Self {
        let mut admission = Admission::default();
        let gates =
            specs.into_iter().map(|spec| (admission.add_gate(spec.clone()), spec)).collect();
        Self { admission, gates, running: Vec::new(), writes: Vec::new(), now: 0, refusals: 0 }
    }

    fn free(&self, id: GateId) -> i64 {
        let holders =
            self.running.iter().filter(|call| call.claims.iter().any(|claim| claim.gate == id));
        match self.gates.iter().find(|(gate, _)| *gate == id).unwrap().1.limit {
            Limit::Slots(limit) => limit as i64 - holders.count() as i64,
            Limit::Rate(RateSpec { limit, per, .. }) => {
                let recent = self.writes.iter().filter(|(g, at)| *g == id && at + per > self.now);
                limit as i64
                    - (recent.count() + holders.filter(|call| !call.written).count()) as i64
            }
            _ => unreachable!(),
        }
    }

    fn start(&mut self, claims: Claims) {
        assert!(claims.iter().all(|claim| self.free(claim.gate) > 0), "admitted over a limit");
        self.running.push(Running { claims, written: false });
    }

    fn settle(&mut self) {
        self.admission.pump(self.now);
        for (_, decision) in self.admission.poll_decided() {
            match decision {
                Ok(claims) => self.start(claims),
                Err(_) => self.refusals += 1,
            }
        }
        for (rank, waiter) in &self.admission.waiters {
            let kept = |id: GateId| self.admission.gates[id].queue.kept_from(*rank).cost as i64;
            let has_room = |claim: &Claim| self.free(claim.gate) > kept(claim.gate);
            assert!(!waiter.claims.iter().all(has_room), "a waiter beside room that it could use");
        }
    }

    fn write(&mut self, call: usize) {
        let call = &mut self.running[call];
        if !std::mem::replace(&mut call.written, true) {
            self.writes.extend(call.claims.iter().map(|claim| (claim.gate, self.now)));
            self.admission.spend(&mut call.claims, self.now);
        }
    }

    fn pass(&mut self, time: Nanos) {
        let end = self.now + time;
        while let Some(at) = self.admission.next_deadline().filter(|at| *at <= end) {
            assert!(at > self.now, "a deadline was missed");
            self.now = at;
            self.settle();
        }
        self.now = end;
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Arrive(bits, caller) => {
                let needed = (0..GATES).filter(|bit| bits >> bit & 1 == 1);
                let mut claims = claims(&needed.map(|bit| self.gates[bit].0).collect::<Vec<_>>());
                let ticket = claims.clone();
                match self.admission.arrive(
                    &mut claims,
                    Standing { caller, ..Standing::default() },
                    self.now,
                    || ticket,
                ) {
                    Arrival::Admitted => self.start(claims),
                    Arrival::Refused(_) => self.refusals += 1,
                    Arrival::Waiting(_) => {}
                }
            }
            Step::Write(_) | Step::End(_) if self.running.is_empty() => {}
            Step::Write(call) => self.write(call % self.running.len()),
            Step::End(call) => {
                let call = self.running.remove(call % self.running.len());
                self.admission.release(&call.claims, &Verdict::default(), self.now, |_| ());
            }
            Step::HangUp(call) => {
                if let Some(&rank) = self.admission.waiters.keys().nth(call) {
                    self.admission.cancel(rank, self.now);
                }
            }
            Step::SetLimit(gate, new) => {
                let (id, spec) = &mut self.gates[gate];
                spec.limit = match spec.limit {
                    Limit::Rate(rate) => Limit::Rate(RateSpec { limit: new, burst: new, ..rate }),
                    _ => Limit::Slots(new),
                };
                self.admission.edit_gate(*id, spec.clone(), self.now);
                self.admission.reroute(self.now, |_, claims| claims.clone());
            }
            Step::Pass(ms) => self.pass(ms * MS),
        }
        self.settle();
    }

    /// Ends the oldest call, if there is one, and lets some time go by.
    fn serve_one(&mut self) {
        [Step::Write(0), Step::End(0), Step::Pass(50)].into_iter().for_each(|step| self.step(step));
    }
}

fn specs(
    max_wait: impl Strategy<Value = u64>,
    max_queue: impl Strategy<Value = u64>,
) -> impl Strategy<Value = Vec<GateSpec>> {
    let spec = (any::<bool>(), 1..4u64, 1..300u64, max_wait, max_queue).prop_map(
        |(is_window, limit, per, wait, max_queue)| GateSpec {
            max_queue,
            ..if is_window { window(limit, per, wait) } else { slots(limit, wait) }
        },
    );
    prop::collection::vec(spec, GATES)
}

fn steps(least_limit: u64) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => (1..16u8, 0..3u64).prop_map(|(bits, caller)| Step::Arrive(bits, caller)),
        3 => (0..8usize).prop_map(Step::Write),
        3 => (0..8usize).prop_map(Step::End),
        1 => (0..8usize).prop_map(Step::HangUp),
        1 => (0..GATES, least_limit..5).prop_map(|(gate, limit)| Step::SetLimit(gate, limit)),
        3 => (1..150u64).prop_map(Step::Pass),
    ];
    prop::collection::vec(step, 1..150)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn never_over_a_limit_and_nothing_leaks(
        specs in specs(prop_oneof![Just(0), 1..1000u64], 0..8u64),
        steps in steps(0),
    ) {
        let mut world = World::new(specs);
        steps.into_iter().for_each(|step| world.step(step));
        world.pass(5000 * MS);
        prop_assert!(world.admission.waiters.is_empty(), "a wait outlasted every deadline");
        while !world.running.is_empty() {
            world.serve_one();
        }
        world.pass(300 * MS);
        for (id, _) in world.gates {
            let usage = world.admission.usage(id, world.now);
            prop_assert_eq!((usage.used, usage.waiting), (0, 0));
            prop_assert!(world.admission.is_idle(id, world.now));
        }
        prop_assert_eq!(world.admission.next_deadline(), None);
    }

    #[test]
    fn no_waiter_starves_under_a_flood_of_simpler_calls(
        specs in specs(Just(u64::MAX / MS), Just(u64::MAX)),
        steps in steps(1),
    ) {
        let mut world = World::new(specs);
        steps.into_iter().for_each(|step| world.step(step));
        let early = world.admission.arrivals;
        for _ in 0..5000 {
            if world.admission.waiters.keys().all(|rank| rank.arrival > early) {
                break;
            }
            for bit in 0..GATES {
                let late = world.admission.waiters.iter().filter(|(rank, _)| rank.arrival > early);
                if late.filter(|(_, waiter)| waiter.claims[0].gate == world.gates[bit].0).count() < 3 {
                    // Each from a caller that has not had a turn yet.
                    world.step(Step::Arrive(1 << bit, world.admission.arrivals + 3));
                }
            }
            world.serve_one();
        }
        prop_assert!(world.admission.waiters.keys().all(|rank| rank.arrival > early));
        prop_assert_eq!(world.refusals, 0);
    }
}
