//! The list of recent calls agrees with the series.

use super::*;

#[test]
fn a_call_is_listed_in_the_second_that_counts_it_however_it_ends() {
    let mut node = Node::start(None, NOON);
    let left = node.begin("a", "/", "left");
    let late = node.begin("a", "/", "late");
    node.close_second(NOON + 5000);
    drop(left);
    node.tick();
    // The sampler is late, so the second that is open is no longer the present one.
    node.now_ms += 3000;
    node.call("a", "/", "prompt");
    late.end(Outcome::Unknown);
    node.tick();
    let query = node.query(&Vec::new(), [""; 4], RANGES[0]);
    let calls = node.telemetry.recent.calls();
    for step in query.steps() {
        let listed = calls.iter().filter(|call| step.span_ms.contains(&call.ended_ms()));
        assert_eq!(listed.count() as u64, step.stats.calls.all());
    }
    let total = query.total();
    assert_eq!([total.calls.all(), total.sent(), total.failed_unsent()], [3, 2, 1]);
}

#[test]
fn an_unknown_call_is_kept_once_however_often_it_is_heard_of() {
    let node = Node::start(Some(1), NOON);
    let peer = Node::start(Some(2), NOON);
    for _ in 0..2 {
        peer.begin("a", "/", "b").end(Outcome::Unknown);
    }
    let mut rows: Vec<_> =
        peer.telemetry.recent.unsaved().calls.iter().map(|it| json!(it)).collect();
    for id in ["1", "2"] {
        rows.push(json!({"at_us": 5, "is_known_caller": true, "outcome": "Unknown", "id": id,
            "subject": {"origin": "https://a.test", "upstream": "a", "resource": "GET:https://a.test/", "caller": "b"},
            "status": null, "rule": null, "waited_us": 0, "took_us": 7}));
    }
    let stored = || rows.iter().map(|row| serde_json::from_value(row.clone()).unwrap());
    for call in stored().chain(peer.telemetry.recent.take_unpublished(10)).chain(stored()) {
        node.telemetry.recent.insert_recorded(call);
    }
    assert_eq!(node.telemetry.recent.calls().iter().count(), 4);
}

#[test]
fn neither_a_flood_of_successes_nor_one_of_failures_pushes_out_another_callers_failure() {
    let mut node = Node::start(None, NOON);
    node.begin("a", "/", "checkout").end(Outcome::Refused);
    node.begin("a", "/", "batch").end(Outcome::ServerError);
    node.call("a", "/", "checkout");
    for outcome in [Outcome::Refused, Outcome::Success] {
        for number in 0..MAX_RECENT + 1000 {
            node.begin("a", "/", "batch").end(outcome);
            if number % 7000 == 0 {
                node.tick();
            }
        }
    }
    let calls = node.telemetry.recent.calls();
    let count = |caller: &str, outcome| {
        calls.iter().filter(|it| &*it.series_key.caller == caller && it.outcome == outcome).count()
    };
    assert_eq!(count("checkout", Outcome::Refused), 1);
    assert_eq!(count("batch", Outcome::ServerError), 1);
    assert_eq!(count("checkout", Outcome::Success), 0);
    assert_eq!(count("batch", Outcome::Refused), MAX_FAILURES - 2);
}
