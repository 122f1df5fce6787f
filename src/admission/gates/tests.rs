use serde_json::{Value, json};

use super::*;
use crate::{
    admission::Cause,
    config::{Config, Kind, Origin},
    limiter::BreakerState,
    routing::{Fingerprints, Rules},
};

const KEYS: usize = 1000;

fn at(second: u64) -> Instant {
    Instant::from_millis(second * 1000)
}

fn state_of(gates: &mut Gates<()>, second: u64) -> RuleState {
    let mut scan = RuleScan::default();
    while gates.scan_rule("b", &mut scan, at(second)) {}
    scan.state
}

/// One rule, `b`: a breaker for each tenant, which opens for 10 s on its first error.
fn install(gates: &mut Gates<()>, mode: &str, second: u64) {
    let rule: Value = json!({
        "name": "b", "match": "*", "type": "breaker", "trip": "error_count", "threshold": 0,
        "min_calls": 1, "key": "header:tenant", "mode": mode,
    });
    let config = Config::from_iter([Kind::FlowRule.read(&rule).unwrap()]);
    gates.install(
        Rules::compile(&config, Fingerprints::default(), |_| Arc::default()).into(),
        at(second),
    );
}

/// Whether the call was admitted. If so, it ends at once with this status.
fn call(gates: &mut Gates<()>, tenant: &str, status: u16, second: u64) -> bool {
    let mut call = Call::tunnel(Origin::of_url(&"https://a.test".parse().unwrap()).unwrap());
    let matched = gates.tables.layout.rules.matching(&call);
    matched.read_keys(&mut call, &Some(tenant));
    let mut claims = Claims::new();
    let entry = gates.enter(&call, &matched, &mut claims, at(second), || ());
    gates.on_end(
        &claims,
        &CallResult { status: Some(status), ..CallResult::default() },
        at(second),
    );
    matches!(entry, Entry::Decided(Ok(())))
}

#[test]
fn tenants_that_left_with_open_breakers_give_up_their_places() {
    let mut gates = Gates::new(Deployment::Embedded, KEYS);
    install(&mut gates, "enforce", 0);
    for tenant in 0..KEYS {
        call(&mut gates, &tenant.to_string(), 500, 0);
    }
    let state = state_of(&mut gates, 24);
    assert_eq!((state.usage.breaker, state.keys), (BreakerState::Open, KEYS as u64));
    let state = state_of(&mut gates, 25);
    assert_eq!((state.usage.breaker, state.keys), (BreakerState::Closed, 0));

    // In a full table these two would have no breaker.
    while gates.expire(KEYS, at(25)) {}
    call(&mut gates, "failing", 500, 25);
    assert!(call(&mut gates, "healthy", 200, 25));
    assert!(!call(&mut gates, "failing", 200, 25));
    assert_eq!(gates.tables.rules.keys, 2);
}

#[test]
fn a_breaker_that_is_switched_off_starts_closed_and_a_shadow_keeps_its_state() {
    for (mode, state) in [("off", BreakerState::Closed), ("shadow", BreakerState::Open)] {
        let mut gates = Gates::new(Deployment::Embedded, KEYS);
        install(&mut gates, "enforce", 0);
        call(&mut gates, "a", 500, 0);
        install(&mut gates, mode, 1);
        assert_eq!(state_of(&mut gates, 1).usage.breaker, state);
        install(&mut gates, "enforce", 2);
        assert_eq!(call(&mut gates, "a", 200, 2), state == BreakerState::Closed);
    }
}

#[test]
fn a_full_table_refuses_only_new_keys_and_recovers_as_old_ones_become_idle() {
    let rate = json!({"type": "rate", "limit": 5, "per": "10s"});
    for mut rule in [rate, json!({"type": "concurrency", "limit": 5})] {
        for (field, value) in [("name", "b"), ("match", "*"), ("key", "header:tenant")] {
            rule[field] = value.into();
        }
        rule["overrides"] = json!({"listed": 9});
        let config = Config::from_iter([Kind::FlowRule.read(&rule).unwrap()]);
        let rules = Arc::new(Rules::compile(&config, Fingerprints::default(), |_| Arc::default()));
        let mut gates = Gates::new(Deployment::Embedded, KEYS);
        gates.install(rules.clone(), at(0));
        let enter = |gates: &mut Gates<()>, tenant: &str, second| {
            let mut call = rules.locate_resource("job").unwrap();
            let (matched, mut claims) = (rules.matching(&call), Claims::new());
            matched.read_keys(&mut call, &Some(tenant));
            match gates.enter(&call, &matched, &mut claims, at(second), || ()) {
                Entry::Decided(Err(Refusal::Limited { cause, .. })) => return Err(cause),
                _ => gates.scheduler.on_sent(&mut claims, at(second)),
            }
            Ok(claims)
        };
        let held =
            Vec::from_iter((0..KEYS).map(|it| enter(&mut gates, &it.to_string(), 0).unwrap()));
        assert_eq!(enter(&mut gates, "new", 9).unwrap_err(), Cause::TooManyKeys);
        assert!(enter(&mut gates, "7", 9).is_ok() && enter(&mut gates, "listed", 9).is_ok());
        for claims in held {
            gates.on_end(&claims, &CallResult::default(), at(9));
        }
        assert!((0..KEYS - 2).all(|it| enter(&mut gates, &format!("new {it}"), 11).is_ok()));
    }
}
