//! The queue, one promise at a time.

use super::*;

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
    let blocked = Blocked { tag: 0, retry_after: 4000 * MS, cause: Cause::AtLimit };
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
        if t.scheduler.usage(socket, t.now).used == 1 {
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
    assert_eq!(
        t.scheduler.arrive(&mut slow, t.now, Default::default, || unreachable!()),
        Arrival::Admitted
    );
    t.call(&[rate]);
    t.until(2500);
    t.scheduler.on_sent(&mut slow, t.now);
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
        t.parameters = QueueParameters { caller, priority, timeout: None };
        t.calls(calls, &[gate]);
    }
    t.until(60_000);
    assert_eq!(t.sent.iter().map(|(call, _)| *call).collect::<Vec<_>>(), [0, 7, 1, 5, 2, 6, 3, 4]);
}

#[test]
fn a_caller_that_will_not_wait_so_long_is_refused_at_once() {
    let mut t = Timeline::default();
    let gate = t.gate(window(1, 1000, 60_000));
    t.parameters.timeout = Some(1500 * MS);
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
fn a_socket_is_not_kept_idle_for_a_waiter_that_a_rate_holds_back() {
    let mut t = Timeline::default();
    let (rate, socket) = (t.gate(window(1, 10_000, 60_000)), t.gate(slots(1, 1000)));
    t.calls(2, &[rate, socket]);
    // Other calls keep the socket busy, with one always waiting for it.
    t.call(&[socket]);
    for tick in 1..=101 {
        t.until(tick * 100);
        t.call(&[socket]);
        t.release(socket);
    }
    assert_eq!((t.sent.len(), t.refused.len()), (102, 0));
    assert!(t.sent.contains(&(1, 10_000)), "the waiter takes the first socket after its rate");
}

#[test]
fn waiters_that_a_raised_rate_lets_go_keep_waiting_for_a_socket() {
    let mut t = Timeline::default();
    let slow = GateSpec { max_queue: 10_000, ..window(1, 1000, 20_000_000) };
    let (rate, socket) =
        (t.gate(slow.clone()), t.gate(GateSpec { max_queue: 10, ..slots(1, 5000) }));
    t.calls(10_001, &[rate, socket]);
    t.edit(rate, GateSpec { limiter: window(1_000_000, 1000, 0).limiter, ..slow });
    assert!(matches!(t.call(&[socket]), Arrival::Refused(it) if it.cause == Cause::QueueFull));
    for tick in 1..=10_000 {
        t.until(tick * 10);
        t.release(socket);
    }
    assert_eq!((t.sent.len(), t.refused.len()), (10_001, 1));
}

#[test]
fn stale_claims_are_refreshed_a_batch_at_a_time_and_admit_nobody_before() {
    let mut timeline = Timeline::default();
    let [busy, freed, added] =
        [slots(1, 9000), slots(1, 9000), window(1, 60_000, 0)].map(|spec| timeline.gate(spec));
    timeline.call(&[busy, freed, added]);
    timeline.calls(3 * BATCH, &[busy]);
    timeline.parameters.priority = -1;
    timeline.call(&[freed]);
    let last = 3 * BATCH + 1;

    timeline.scheduler.invalidate_claims();
    timeline.release(freed);
    assert_eq!(timeline.sent.len(), 1);
    let asked = std::cell::Cell::new(0);
    timeline.scheduler.refresh_claims(7, timeline.now, |(call, _)| {
        asked.set(asked.get() + 1);
        Claims::from_iter((*call == last).then(|| Claim::new(added, 7)))
    });
    timeline.settle();
    assert_eq!((asked.get(), timeline.sent.len()), (BATCH + 1, 1));
    assert_eq!(timeline.refused, [(last, 0)]);
}
