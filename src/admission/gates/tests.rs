use serde_json::{Value, json};

use super::*;
use crate::{
    admission::{Fingerprints, rule_gates::MAX_KEYS_PER_RULE},
    config::{Config, Kind},
    limiter::BreakerState,
};

const SECOND: Nanos = 1_000_000_000;

/// One rule, `b`: a breaker for each tenant, which opens for 10 s on its first error.
fn install(gates: &mut Gates<()>, mode: &str, now: Nanos) {
    let rule: Value = json!({
        "name": "b", "match": "*", "type": "breaker", "trip": "error_count", "threshold": 0,
        "min_calls": 1, "key": "header:tenant", "mode": mode,
    });
    let config = Config::from_iter([Kind::FlowRule.read(&rule).unwrap()]);
    gates.install(Rules::compile(&config, Fingerprints::default(), |_| Arc::default()).into(), now);
}

/// Whether the call was admitted. If so, it ends at once with this status.
fn call(gates: &mut Gates<()>, tenant: &str, status: u16, now: Nanos) -> bool {
    let mut call = Call::tunnel(Origin::of_url(&"https://a.test".parse().unwrap()).unwrap());
    let matched = gates.rules.matching(&call);
    matched.read_keys(&mut call, &Some(tenant));
    let mut claims = Claims::new();
    let entry = gates.enter((&call, &matched), &mut claims, now, || ());
    gates.release(&claims, &Verdict { status: Some(status), ..Verdict::default() }, now);
    matches!(entry, Entry::Decided(Ok(())))
}

#[test]
fn tenants_that_left_with_open_breakers_give_up_their_places() {
    let mut gates = Gates::new(Host::Embedded);
    install(&mut gates, "enforce", 0);
    for tenant in 0..MAX_KEYS_PER_RULE {
        call(&mut gates, &tenant.to_string(), 500, 0);
    }
    let state = gates.state("b", 24 * SECOND);
    assert_eq!((state.usage.breaker, state.keys), (BreakerState::Open, MAX_KEYS_PER_RULE as u64));
    let state = gates.state("b", 25 * SECOND);
    assert_eq!((state.usage.breaker, state.keys), (BreakerState::Closed, 0));

    // In a full table these two would share one breaker.
    call(&mut gates, "failing", 500, 25 * SECOND);
    assert!(call(&mut gates, "healthy", 200, 25 * SECOND));
    assert!(!call(&mut gates, "failing", 200, 25 * SECOND));
    assert_eq!(gates.table.keys, 2);
}

#[test]
fn a_breaker_that_is_switched_off_starts_closed_and_a_shadow_keeps_its_state() {
    for (mode, state) in [("off", BreakerState::Closed), ("shadow", BreakerState::Open)] {
        let mut gates = Gates::new(Host::Embedded);
        install(&mut gates, "enforce", 0);
        call(&mut gates, "a", 500, 0);
        install(&mut gates, mode, 1);
        assert_eq!(gates.state("b", 1).usage.breaker, state);
        install(&mut gates, "enforce", 2);
        assert_eq!(call(&mut gates, "a", 200, 2), state == BreakerState::Closed);
    }
}
