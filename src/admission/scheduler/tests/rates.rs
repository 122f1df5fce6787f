//! Each algorithm, through admission, beside a model that is too naive to be wrong.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::config::Algorithm::{self, *};

/// Arrival times in milliseconds.
fn arrivals() -> impl Strategy<Value = Vec<u64>> {
    let gaps =
        prop::collection::vec(prop_oneof![4 => Just(0), 8 => 1..120u64, 1 => 500..4000u64], 1..300);
    gaps.prop_map(|gaps| (1..=gaps.len()).map(|count| gaps[..count].iter().sum()).collect())
}

/// When each call is sent, if it is. A shadow of the same rule must name the very same calls.
fn admitted(rate: RateSpec, max_wait: u64, arrivals: &[u64]) -> Vec<Option<u64>> {
    let [real, shadow] = [false, true].map(|shadow| {
        let mut t = Timeline::default();
        let gate = t.gate(waiting(rate, max_wait));
        for at in arrivals {
            t.until(*at);
            t.claim([Claim { shadow, ..Claim::new(gate, 0) }].into_iter().collect());
        }
        t.until(100_000_000);
        t
    });
    assert_eq!(
        (shadow.would_refuse, shadow.refused.len()),
        (real.refused.iter().map(|(call, _)| *call).collect(), 0)
    );
    (0..arrivals.len())
        .map(|call| real.sent.iter().find(|(sent, _)| *sent == call).map(|(_, at)| *at))
        .collect()
}

/// Tries each millisecond of a call's wait, in order of arrival. `fits` sees the calls sent so far.
fn modelled(
    max_wait: u64,
    arrivals: &[u64],
    fits: impl Fn(&[u64], u64) -> bool,
) -> Vec<Option<u64>> {
    let mut sent = Vec::new();
    let mut decide = |at: u64| {
        let time = (at.max(sent.last().copied().unwrap_or(0))..=at + max_wait)
            .find(|time| fits(&sent, *time));
        sent.extend(time);
        time
    };
    arrivals.iter().map(|at| decide(*at)).collect()
}

fn in_last(sent: &[u64], span: u64, now: u64) -> u64 {
    sent.iter().rev().take_while(|at| *at + span > now).count() as u64
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn window(limit in 1..12u64, per in 1..1500u64, max_wait in 0..400u64, arrivals in arrivals()) {
        let expected = modelled(max_wait, &arrivals, |sent, now| in_last(sent, per, now) < limit);
        prop_assert_eq!(admitted(rate(Window, limit, per), max_wait, &arrivals), expected);
    }

    #[test]
    fn pace(limit in 1..12u64, gap in 1..200u64, max_wait in 0..400u64, arrivals in arrivals()) {
        let expected = modelled(max_wait, &arrivals, |sent, now| in_last(sent, gap, now) == 0);
        prop_assert_eq!(admitted(rate(Pace, limit, limit * gap), max_wait, &arrivals), expected);
    }

    #[test]
    fn bucket(limit in 1..12u64, gap in 1..200u64, burst in 1..15u64, max_wait in 0..200u64, arrivals in arrivals()) {
        // No stretch of calls may be more than the burst and what flowed back during it.
        let fits = |sent: &[u64], now| sent.iter().rev().zip(2..).all(|(start, calls)| calls <= burst + (now - start) / gap);
        let spec = RateSpec { burst, ..rate(Bucket, limit, limit * gap) };
        prop_assert_eq!(admitted(spec, max_wait, &arrivals), modelled(max_wait, &arrivals, fits));
    }

    #[test]
    fn warm_up(limit in 1..25u64, seconds in 2..6u64, arrivals in arrivals()) {
        let half = seconds * limit / 2;
        let (mut tokens, mut updated, mut sent) = (2 * half, 0, Vec::<u64>::new());
        let mut decide = |now: u64| {
            if now / 1000 > updated {
                let before = sent.iter().filter(|at| *at / 1000 + 1 == now / 1000).count() as u64;
                let refills = tokens < half || (tokens > half && before < limit / 3);
                tokens = (tokens + u64::from(refills) * (now / 1000 - updated) * limit).min(2 * half).saturating_sub(before);
                updated = now / 1000;
            }
            let lowered = (limit * half / (half + 2 * tokens.saturating_sub(half))).max(1);
            (in_last(&sent, 1000, now) < lowered).then(|| { sent.push(now); now })
        };
        let expected: Vec<_> = arrivals.iter().map(|at| decide(*at)).collect();
        prop_assert_eq!(admitted(RateSpec { warm_up: seconds * 1000 * MS, ..rate(Window, limit, 1000) }, 0, &arrivals), expected);
    }
}

#[test]
fn pace_admits_rate_times_time_even_when_timers_fire_once_a_millisecond() {
    for (limit, coarse) in
        [160, 750, 1500, 5000].into_iter().flat_map(|limit| [(limit, false), (limit, true)])
    {
        let mut t = Timeline::default();
        let gate = t.gate(waiting(rate(Pace, limit, 1000), 50));
        for ms in 0..=3000 {
            if coarse {
                t.now = Instant::from_millis(ms)
            } else {
                t.until(ms)
            }
            t.calls(6, &[gate]);
        }
        // A coarse timer sends what was due in the last millisecond at its end.
        let sent = t.times().iter().filter(|at| **at < 3000).count() as u64;
        assert!(
            (3 * limit - if coarse { limit / 1000 } else { 0 }..=3 * limit).contains(&sent),
            "{sent} at {limit}"
        );
    }
}

#[test]
fn after_an_idle_hour_only_the_burst_passes() {
    for (spec, expected) in
        [(RateSpec { burst: 45, ..rate(Bucket, 30, 1000) }, 45), (rate(Pace, 30, 1000), 1)]
    {
        let mut t = Timeline::default();
        let gate = t.gate(waiting(spec, 0));
        t.call(&[gate]);
        t.until(3_600_000);
        t.calls(1000, &[gate]);
        assert_eq!(t.sent.len() - 1, expected);
    }
}

#[test]
fn a_call_that_was_never_sent_costs_nothing() {
    for algorithm in [Window, Pace, Bucket] {
        let mut t = Timeline::default();
        let gate = t.gate(waiting(rate(algorithm, 1, 1000), 0));
        let mut unsent = claims(&[gate]);
        t.scheduler.arrive(&mut unsent, t.now, Default::default, || unreachable!());
        assert!(matches!(t.call(&[gate]), Arrival::Refused(_)));
        t.scheduler.on_end(&unsent, &CallResult::default(), t.now, |_| ());
        assert_eq!(t.call(&[gate]), Arrival::Admitted);
    }
}

#[test]
fn changing_the_algorithm_keeps_what_is_spent() {
    let pairs = |from: Algorithm| [Window, Pace, Bucket].map(|to| (from, to));
    for (from, to) in [Window, Bucket].into_iter().flat_map(pairs) {
        let mut t = Timeline::default();
        let gate = t.gate(waiting(rate(from, 5, 60_000), 0));
        t.calls(5, &[gate]);
        t.edit(gate, waiting(rate(to, 6, 60_000), 0));
        t.calls(5, &[gate]);
        assert_eq!(t.sent.len(), 6, "{from:?} to {to:?}");
    }
}

#[test]
fn waiters_drain_as_the_limit_warms() {
    let mut t = Timeline::default();
    let gate = t.gate(waiting(RateSpec { warm_up: 4000 * MS, ..rate(Window, 12, 1000) }, 60_000));
    t.calls(55, &[gate]);
    t.until(60_000);
    let each_second: Vec<_> = t.times().chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    assert_eq!(each_second, [4, 4, 5, 6, 8, 12, 12, 4]);
}

#[test]
fn an_edit_carries_over_no_more_than_one_period_of_waiting() {
    for algorithm in [Window, Pace, Bucket] {
        let mut t = Timeline::default();
        let gate = t.gate(waiting(rate(algorithm, 100, 1000), 60_000));
        for _ in 0..900 {
            t.claim([Claim { shadow: true, ..Claim::new(gate, 0) }].into_iter().collect());
        }
        t.edit(gate, waiting(rate(algorithm, 2, 1000), 0));
        assert!(matches!(t.call(&[gate]), Arrival::Refused(_)));
        t.until(1000);
        assert_eq!(t.call(&[gate]), Arrival::Admitted, "{algorithm:?}");
    }
}

#[test]
fn a_refusal_during_warm_up_says_when_there_will_be_room() {
    let mut t = Timeline::default();
    let gate = t.gate(waiting(RateSpec { warm_up: 400_000 * MS, ..rate(Window, 30, 4000) }, 0));
    t.until(3900);
    t.calls(10, &[gate]);
    assert!(
        matches!(t.call(&[gate]), Arrival::Refused(blocked) if blocked.retry_after == 4000 * MS)
    );
}
