//! Admission on a fake clock, in milliseconds.

use super::*;
use crate::{
    config::Algorithm,
    limiter::{Limit, RateSpec},
};

pub const MS: Nanos = 1_000_000;

pub fn rate(algorithm: Algorithm, limit: u64, per: u64) -> RateSpec {
    RateSpec { algorithm, limit, per: per * MS, burst: limit, warm_up: 0 }
}

pub fn waiting(rate: RateSpec, max_wait: u64) -> GateSpec {
    GateSpec {
        limit: Limit::Rate(rate),
        max_wait: max_wait * MS,
        max_queue: 1000,
        durable: None,
        shared: None,
    }
}

pub fn window(limit: u64, per: u64, max_wait: u64) -> GateSpec {
    waiting(rate(Algorithm::Window, limit, per), max_wait)
}

pub fn slots(limit: u64, max_wait: u64) -> GateSpec {
    GateSpec {
        limit: Limit::Slots(limit),
        max_wait: max_wait * MS,
        max_queue: 1000,
        durable: None,
        shared: None,
    }
}

pub fn claims(gates: &[GateId]) -> Claims {
    gates.iter().zip(0..).map(|(gate, tag)| Claim::new(*gate, tag)).collect()
}

/// Writes each call the moment it is admitted. Slots stay held until a test releases them.
#[derive(Default)]
pub struct Timeline {
    pub admission: Admission<(usize, Claims)>,
    pub now: Nanos,
    pub standing: Standing,
    calls: usize,
    /// Each call's number, and when.
    pub sent: Vec<(usize, u64)>,
    pub refused: Vec<(usize, u64)>,
    pub would_refuse: Vec<usize>,
}

impl Timeline {
    pub fn gate(&mut self, spec: GateSpec) -> GateId {
        self.admission.add_gate(spec)
    }

    pub fn call(&mut self, gates: &[GateId]) -> Arrival {
        self.claim(claims(gates))
    }

    pub fn claim(&mut self, mut claims: Claims) -> Arrival {
        let ticket = (self.calls, claims.clone());
        self.calls += 1;
        let arrival =
            self.admission.arrive(&mut claims, self.standing, self.now, || ticket.clone());
        match arrival {
            Arrival::Admitted => self.send(ticket.0, claims),
            Arrival::Refused(_) => self.refused.push((ticket.0, self.now / MS)),
            Arrival::Waiting(_) => {}
        }
        self.settle();
        arrival
    }

    pub fn calls(&mut self, count: usize, gates: &[GateId]) {
        for _ in 0..count {
            self.call(gates);
        }
    }

    fn send(&mut self, call: usize, mut claims: Claims) {
        self.admission.spend(&mut claims, self.now);
        self.sent.push((call, self.now / MS));
        self.would_refuse.extend(claims.iter().any(|claim| claim.would_refuse).then_some(call));
    }

    pub fn settle(&mut self) {
        self.admission.pump(self.now);
        for ((call, _), decision) in self.admission.poll_decided() {
            match decision {
                Ok(claims) => self.send(call, claims),
                Err(_) => self.refused.push((call, self.now / MS)),
            }
        }
    }

    fn release(&mut self, gate: GateId) {
        let held = Claim { hold: Hold::UntilEnd, ..Claim::new(gate, 0) };
        self.admission.release(&[held], &Verdict::default(), self.now, |_| ());
        self.settle();
    }

    pub fn edit(&mut self, gate: GateId, spec: GateSpec) {
        self.admission.edit_gate(gate, spec, self.now);
        self.admission.reroute(self.now, |_, (_, claims)| claims.clone());
        self.settle();
    }

    pub fn until(&mut self, ms: u64) {
        while let Some(at) = self.admission.next_deadline().filter(|at| *at <= ms * MS) {
            self.now = at;
            self.settle();
        }
        self.now = ms * MS;
    }

    pub fn times(&self) -> Vec<u64> {
        self.sent.iter().map(|(_, at)| *at).collect()
    }

    pub fn most_in_any(&self, span: u64) -> usize {
        let times = self.times();
        let within =
            |start: &u64| times.iter().filter(|at| (*start..start + span).contains(at)).count();
        times.iter().map(within).max().unwrap()
    }
}

#[test]
fn no_second_holds_more_than_the_limit() {
    let mut t = Timeline::default();
    let rate = t.gate(window(100, 1000, 0));
    t.call(&[rate]);
    for ms in 950..3000 {
        t.until(ms);
        t.calls(5, &[rate]);
    }
    assert_eq!((t.most_in_any(1000), t.sent.len()), (100, 300));
}

#[test]
fn refusals_use_no_quota() {
    let mut t = Timeline::default();
    let rate = t.gate(window(3, 1000, 0));
    for tick in 0..100 {
        t.until(tick * 100);
        t.call(&[rate]);
    }
    let expected: Vec<_> = (0..10).flat_map(|s| [0, 100, 200].map(|ms| s * 1000 + ms)).collect();
    assert_eq!(t.times(), expected);
}

#[test]
fn one_per_five_seconds_and_a_refusal_says_when() {
    let mut t = Timeline::default();
    let rate = t.gate(window(1, 5000, 0));
    for second in 0..12 {
        t.until(second * 1000);
        t.call(&[rate]);
    }
    assert_eq!(t.times(), [0, 5000, 10_000]);
    let blocked = Blocked { tag: 0, retry_after: 4000 * MS, cause: Cause::NoRoom };
    assert_eq!(t.call(&[rate]), Arrival::Refused(blocked));
}

#[test]
fn an_idle_hour_saves_nothing_up() {
    let mut t = Timeline::default();
    let rate = t.gate(window(30, 1000, 0));
    t.until(3_600_000);
    t.calls(1000, &[rate]);
    assert_eq!(t.sent.len(), 30);
}

#[test]
fn a_backlog_behind_a_stalled_socket_keeps_to_the_rate() {
    let mut t = Timeline::default();
    let (rate, socket) = (t.gate(window(10, 1000, 60_000)), t.gate(slots(1, 60_000)));
    t.calls(40, &[rate, socket]);
    for ms in 3000..8000 {
        t.until(ms);
        if t.admission.usage(socket, t.now).used == 1 {
            t.release(socket);
        }
    }
    assert_eq!((t.most_in_any(1000), t.sent.len()), (10, 40));
}

#[test]
fn waiters_drain_at_a_raised_rate_and_what_was_spent_is_kept() {
    let mut t = Timeline::default();
    let rate = t.gate(window(1, 1000, 60_000));
    t.calls(21, &[rate]);
    t.until(500);
    t.edit(rate, window(10, 1000, 60_000));
    t.until(3000);
    assert_eq!(t.times(), [&[0][..], &[500; 9], &[1000], &[1500; 9], &[2000]].concat());
}

#[test]
fn a_wait_of_exactly_max_wait_passes_and_a_longer_one_is_refused_at_once() {
    let mut t = Timeline::default();
    let rate = t.gate(window(2, 1000, 2000));
    t.calls(7, &[rate]);
    t.until(9000);
    assert_eq!(t.times(), [0, 0, 1000, 1000, 2000, 2000]);
    assert_eq!(t.refused, [(6, 0)]);
}

#[test]
fn a_reservation_counts_until_per_after_its_write() {
    let mut t = Timeline::default();
    let rate = t.gate(window(1, 1000, 60_000));
    let mut slow = claims(&[rate]);
    assert_eq!(t.admission.arrive(&mut slow, t.standing, 0, || unreachable!()), Arrival::Admitted);
    t.call(&[rate]);
    t.until(2500);
    t.admission.spend(&mut slow, t.now);
    t.until(9000);
    assert_eq!(t.times(), [3500]);
}

#[test]
fn a_call_that_needs_two_gates_is_not_starved_by_calls_that_need_one() {
    let mut t = Timeline::default();
    let (a, b) = (t.gate(slots(1, 60_000)), t.gate(slots(1, 60_000)));
    for gates in [&[a][..], &[b], &[a, b], &[a], &[b]] {
        t.call(gates);
    }
    t.release(a);
    assert_eq!(t.sent.len(), 2, "the room at the first gate is kept");
    t.release(b);
    assert_eq!(t.sent.last(), Some(&(2, 0)));
}

#[test]
fn a_waiter_holds_no_place_at_a_gate_that_never_blocked_it() {
    let mut t = Timeline::default();
    let (rate, socket) = (t.gate(window(1, 1000, 5000)), t.gate(slots(1, 5000)));
    t.call(&[rate]);
    t.call(&[rate, socket]);
    assert_eq!(t.call(&[socket]), Arrival::Admitted);
}

#[test]
fn each_gate_has_its_own_deadline() {
    let mut t = Timeline::default();
    let (short, long) = (t.gate(slots(1, 100)), t.gate(slots(1, 5000)));
    t.calls(2, &[short, long]);
    t.until(50);
    t.release(short);
    t.until(9000);
    assert_eq!(t.refused, [(1, 5000)]);
}

#[test]
fn a_full_queue_refuses_its_last_ranked_call() {
    let mut t = Timeline::default();
    let first = t.gate(slots(1, 5000));
    let narrow = t.gate(GateSpec { max_queue: 1, ..slots(1, 5000) });
    for gates in [&[first][..], &[first, narrow], &[narrow], &[narrow], &[narrow]] {
        t.call(gates);
    }
    assert_eq!(t.refused, [(4, 0)]);
    t.release(first);
    assert_eq!(t.refused, [(4, 0), (3, 0)], "the older call takes the place in the queue");
}

#[test]
fn a_limit_of_zero_refuses_at_once() {
    for spec in [window(0, 1000, 5000), slots(0, 5000)] {
        let mut t = Timeline::default();
        let gate = t.gate(spec);
        assert!(matches!(t.call(&[gate]), Arrival::Refused(_)));
    }
}

#[test]
fn priority_goes_first_and_equal_callers_take_turns() {
    let mut t = Timeline::default();
    let gate = t.gate(window(1, 1000, 60_000));
    for (caller, priority, calls) in [(1, 0, 5), (2, 0, 2), (3, 9, 1)] {
        t.standing = Standing { caller, priority, patience: None };
        t.calls(calls, &[gate]);
    }
    t.until(60_000);
    assert_eq!(t.sent.iter().map(|(call, _)| *call).collect::<Vec<_>>(), [0, 7, 1, 5, 2, 6, 3, 4]);
}

#[test]
fn a_caller_that_will_not_wait_so_long_is_refused_at_once() {
    let mut t = Timeline::default();
    let gate = t.gate(window(1, 1000, 60_000));
    t.standing.patience = Some(1500 * MS);
    t.calls(3, &[gate]);
    assert_eq!(t.refused, [(2, 0)]);
}

#[test]
fn a_costly_call_is_not_starved_and_one_that_can_never_fit_is_told_so() {
    let mut t = Timeline::default();
    let gate = t.gate(window(10, 1000, 60_000));
    let costing = |cost| [Claim::new(gate, 0).costing(cost, [0; 3])].into_iter().collect();
    assert!(matches!(
        t.claim(costing(11)),
        Arrival::Refused(Blocked { cause: Cause::NeverFits, .. })
    ));
    for cost in [6, 9, 1, 1] {
        t.claim(costing(cost));
    }
    t.until(9000);
    assert_eq!(t.times(), [0, 1000, 1000, 2000]);
}

#[test]
fn a_durable_quota_spends_only_what_is_committed_and_a_crash_costs_a_twentieth_at_most() {
    let mut t = Timeline::default();
    let durable = Some(crate::config::QuotaId { rule: "r".parse().unwrap(), key: None });
    let gate = t.gate(GateSpec { durable, ..window(200, 3_600_000, 0) });
    let (mut on_disk, mut commits, mut waits) = (0, 0, 0);
    for second in 0..9000 {
        t.until(second * 1000);
        waits += usize::from(matches!(t.call(&[gate]), Arrival::Waiting(_)));
        let grants = t.admission.request_grants(true, t.now);
        if let Some(grant) = grants.first() {
            on_disk = grant.quota.spent.iter().map(|(_, calls)| calls).sum();
            commits += 1;
        }
        t.admission.receive_grants(&grants, true, t.now);
        t.settle();
        let spent = t.admission.usage(gate, t.now).used;
        assert!(
            spent <= on_disk && (grants.is_empty() || on_disk <= spent + 10),
            "{on_disk} for {spent}"
        );
    }
    assert_eq!((t.sent.len(), t.most_in_any(3_600_000), waits), (600, 200, 1));
    assert!(commits < 600);

    t.until(20_000_000);
    t.call(&[gate]);
    t.until(20_009_000);
    assert_eq!(t.refused.last().unwrap().1, 20_005_000, "no commit came");
}
