use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

const SECOND: u64 = 1_000_000_000;
const NANO: Duration = Duration::from_nanos(1);

fn at(nanos: u64) -> Instant {
    Instant::from_nanos(nanos)
}

fn breaker(trip: Trip, threshold: f64, min_calls: u64) -> Breaker {
    let slow_after = (trip == Trip::SlowRatio).then_some(ConfigDuration::seconds(1));
    let (window, open_for) = (ConfigDuration::seconds(10), ConfigDuration::seconds(3));
    Breaker::new(Arc::new(config::Breaker {
        trip,
        threshold,
        slow_after,
        min_calls,
        window,
        open_for,
        error_statuses: [500].into(),
    }))
}

fn is_idle(breaker: &mut Breaker, now: u64) -> bool {
    breaker.idle_at(at(now)) <= at(now)
}

fn answered(status: u16) -> CallResult {
    CallResult { status: Some(status), ..CallResult::default() }
}

#[test]
fn only_a_probe_decides_and_a_replaced_one_still_may() {
    let mut breaker = breaker(Trip::ErrorCount, 0.0, 1);
    assert!(breaker.end(0, &answered(500), at(0)));
    let slow = breaker.admit(at(3 * SECOND));
    breaker.end(0, &answered(200), at(4 * SECOND));
    assert_eq!(
        [breaker.availability(at(6 * SECOND - 1)), breaker.availability(at(6 * SECOND))],
        [Availability::OnRelease, Availability::Now]
    );
    let second = breaker.admit(at(6 * SECOND));
    breaker.end(slow, &answered(200), at(7 * SECOND));
    assert_eq!(breaker.state(at(7 * SECOND)), BreakerState::Closed);

    breaker.end(0, &answered(500), at(8 * SECOND));
    breaker.admit(at(11 * SECOND));
    breaker.end(second, &answered(200), at(12 * SECOND));
    assert_eq!(
        breaker.state(at(12 * SECOND)),
        BreakerState::HalfOpen,
        "a probe from an earlier opening"
    );
}

#[test]
fn a_hang_up_counts_only_once_it_is_known_to_be_slow() {
    let mut breaker = breaker(Trip::SlowRatio, 1.0, 1);
    assert!(!breaker.end(0, &CallResult { took: SECOND * NANO, ..CallResult::default() }, at(0)));
    assert!(breaker.end(
        0,
        &CallResult { took: (SECOND + 1) * NANO, ..CallResult::default() },
        at(0)
    ));
}

/// Ends a call each `gap` that hung for `took`, and says which of the first 50 opened the breaker.
fn timeouts_until_open(breaker: &mut Breaker, gap: u64, took: u64) -> Option<u64> {
    let timeout = CallResult { broke: true, took: took * NANO, ..CallResult::default() };
    (1..=50).find(|number| breaker.end(0, &timeout, at(number * gap)))
}

#[test]
fn a_total_outage_opens_it_though_no_window_has_enough_calls() {
    for (gap, took) in [(3, 3), (10, 2), (60, 60), (302, 2), (900, 900)] {
        for (trip, threshold, expected) in [
            (Trip::ErrorRatio, 0.5, 5),
            (Trip::SlowRatio, 1.0, 5),
            (Trip::ErrorCount, 2.0, 5),
            (Trip::ErrorCount, 7.0, 8),
        ] {
            let mut breaker = breaker(trip, threshold, 5);
            let opened = timeouts_until_open(&mut breaker, gap * SECOND, took * SECOND);
            assert_eq!(opened, Some(expected), "{trip:?} {threshold}, a call each {gap} s");
        }
    }
}

#[test]
fn a_total_outage_that_stays_under_an_error_count_opens_it_after_two_windows() {
    let mut breaker = breaker(Trip::ErrorCount, 7.0, 1);
    assert_eq!(timeouts_until_open(&mut breaker, 2 * SECOND, SECOND), Some(11));
}

#[test]
fn failures_that_are_far_apart_do_not_add_up() {
    let mut breaker = breaker(Trip::ErrorRatio, 0.5, 2);
    assert_eq!(timeouts_until_open(&mut breaker, 302 * SECOND + 1, 2 * SECOND), None);
}

#[test]
fn a_success_ends_the_run_and_a_hang_up_does_not() {
    for (between, opens) in [(answered(200), false), (CallResult::default(), true)] {
        let mut breaker = breaker(Trip::ErrorRatio, 0.5, 5);
        let has_opened = (1..100).any(|number| {
            let result = if number % 5 == 0 { between } else { answered(500) };
            breaker.end(0, &result, at(number * 4 * SECOND))
        });
        assert_eq!(has_opened, opens);
    }
}

#[test]
fn a_few_failures_in_a_row_among_healthy_calls_do_not_open_it() {
    let mut breaker = breaker(Trip::ErrorRatio, 0.5, 5);
    // One burst of failures is inside a window, and one lies across the end of that window.
    let fails = |number| (500..510).contains(&number) || (995..1002).contains(&number);
    for number in 0..2000 {
        let status = if fails(number) { 500 } else { 200 };
        assert!(!breaker.end(0, &answered(status), at(number * SECOND / 100)), "call {number}");
    }
}

#[test]
fn a_run_is_kept_until_it_lapses() {
    let mut breaker = breaker(Trip::ErrorRatio, 0.5, 5);
    breaker.end(0, &answered(500), at(0));
    assert_eq!([300, 301].map(|second| is_idle(&mut breaker, second * SECOND)), [false, true]);
    breaker.end(0, &answered(200), at(SECOND));
    assert_eq!([9, 10].map(|second| is_idle(&mut breaker, second * SECOND)), [false, true]);
}

fn opened_at_zero() -> Breaker {
    let mut breaker = breaker(Trip::ErrorCount, 0.0, 1);
    assert!(breaker.end(0, &answered(500), at(0)));
    breaker
}

#[test]
fn an_open_breaker_waits_a_while_for_a_probe_and_is_then_forgotten() {
    let forgotten = 18 * SECOND;
    for (now, state, probe) in
        [(forgotten - 1, BreakerState::Open, 1), (forgotten, BreakerState::Closed, 0)]
    {
        let mut breaker = opened_at_zero();
        assert_eq!((breaker.state(at(now)), is_idle(&mut breaker, now)), (state, probe == 0));
        assert_eq!(breaker.admit(at(now)), probe);
    }
}

#[test]
fn a_long_opening_is_kept_for_as_long_again_and_an_edit_revives_none() {
    let settings = (*opened_at_zero().settings).clone();
    let longer = Arc::new(config::Breaker { open_for: ConfigDuration::minutes(1), ..settings });
    let mut breaker = opened_at_zero();
    breaker.edit(longer.clone(), at(SECOND));
    let states = [119, 120].map(|second| breaker.state(at(second * SECOND)));
    assert_eq!(states, [BreakerState::Open, BreakerState::Closed]);

    let mut breaker = opened_at_zero();
    breaker.edit(longer, at(18 * SECOND));
    assert_eq!(breaker.availability(at(18 * SECOND)), Availability::Now);
}

#[test]
fn it_is_not_forgotten_while_its_probe_hangs_but_is_once_that_has_left() {
    let mut breaker = opened_at_zero();
    let probe = breaker.admit(at(3 * SECOND));
    assert_eq!(breaker.state(at(600 * SECOND)), BreakerState::HalfOpen);
    breaker.end(probe, &CallResult::default(), at(600 * SECOND));
    let states = [614, 615].map(|second| breaker.state(at(second * SECOND)));
    assert_eq!(states, [BreakerState::HalfOpen, BreakerState::Closed]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn it_agrees_with_a_list_of_all_calls(
        (trip, level, min_calls) in (0..3usize, 0..=4u8, 1..6u64),
        calls in prop::collection::vec((prop_oneof![4 => 0..1500u64, 1 => 0..25_000u64], any::<[bool; 3]>()), 1..200),
    ) {
        let trip = [Trip::ErrorCount, Trip::ErrorRatio, Trip::SlowRatio][trip];
        let threshold = f64::from(level) / if trip == Trip::ErrorCount { 1.0 } else { 4.0 };
        let (mut breaker, mut now) = (breaker(trip, threshold, min_calls), 0);
        let (mut ended, mut opened) = (Vec::<(u64, bool)>::new(), None::<u64>);
        for (ms, [is_slow, fails, by_status]) in calls {
            now += ms * 1_000_000;
            if opened.is_some_and(|at| now >= at + 18 * SECOND) {
                ended.clear();
                opened = None;
            }
            let passes = opened.is_none_or(|at| now >= at + 3 * SECOND);
            prop_assert_eq!(breaker.availability(at(now)) == Availability::Now, passes);
            if !passes {
                continue;
            }
            let status = Some(if fails && by_status { 500 } else { 404 });
            let probe = breaker.admit(at(now));
            breaker.end(probe, &CallResult { status, broke: fails && !by_status, took: (SECOND + u64::from(is_slow)) * NANO, was_sent: true }, at(now));

            let is_bad = if trip == Trip::SlowRatio { is_slow } else { fails };
            if opened.is_some() {
                ended.clear();
                opened = is_bad.then_some(now);
                continue;
            }
            ended.push((now, is_bad));
            let trips = |calls: &[(u64, bool)]| {
                let (all, bad) = (calls.len() as f64, calls.iter().filter(|(_, bad)| *bad).count() as f64);
                let exceeds = if trip == Trip::ErrorCount { bad > threshold } else { bad > threshold * all || bad == all };
                all >= min_calls as f64 && exceeds
            };
            let window_of = |last: usize| {
                let first = ended.partition_point(|(at, _)| at / (10 * SECOND) < ended[last].0 / (10 * SECOND));
                &ended[first..=last]
            };
            let run = ended.rsplit(|(_, bad)| !bad).next().unwrap();
            let was_judged = (ended.len() - run.len()..ended.len()).any(|last| window_of(last).len() as u64 >= min_calls);
            let is_long = run.first().is_some_and(|(at, _)| now - at >= 20 * SECOND);
            opened = (trips(window_of(ended.len() - 1)) || (is_long || !was_judged) && trips(run)).then_some(now);
        }
    }
}
