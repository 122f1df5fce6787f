//! Labels stay bounded, and names in paths fold.

use std::collections::BTreeSet;

use super::*;
use crate::{
    config::{Config, FlowRule},
    traffic::path_tree::MAX_VALUES,
};

#[test]
fn one_upstreams_paths_and_callers_cost_another_none_of_its_labels() {
    let mut node = Node::start(None, NOON);
    for number in 0..12_000 {
        let path = format!("/{}/{}/{}", number % 40, number / 40 % 40, number / 1600);
        node.call("crowded", &path, &format!("c{}", number % 3000));
    }
    node.call("crowded", "/named/{who}/x", "c0");
    node.call("quiet", "/items", "new");
    node.tick();
    let total = |labels| node.query(&Vec::new(), labels, RANGES[0]).total().calls.all();
    assert_eq!(total(["", "crowded", "", ""]), 12_001);
    assert_eq!(total(["", "crowded", "", "c0"]), 5);
    assert_eq!(total(["https://quiet.test", "quiet", "GET:https://quiet.test/items", "new"]), 1);
    let metrics = node.metrics();
    for line in [
        r#"{outcome="2xx",resource="GET:https://quiet.test/items"} 1"#,
        r#"{outcome="2xx",resource="GET:https://crowded.test/named/{who}/x"} 1"#,
        r#"{caller="new",origin="https://quiet.test",outcome="2xx"} 1"#,
        r#"{caller="other",origin="https://crowded.test",outcome="2xx"} 8000"#,
    ] {
        assert!(metrics.contains(line), "{line}");
    }
}

#[test]
fn names_in_a_path_fold_even_those_seen_before_and_each_call_keeps_its_own() {
    let mut node = Node::start(None, NOON);
    for _ in 0..2 {
        for user in 0..200 {
            node.call("a", &format!("/users/u{user}"), "b");
        }
        node.tick();
    }
    let resources = calls_by(&node.query(&Vec::new(), [""; 4], RANGES[0]), 2);
    assert_eq!(resources["GET:https://a.test/users/{id}"], 400 - MAX_VALUES as u64);
    assert_eq!(resources.len(), MAX_VALUES + 1);
    let calls = node.telemetry.recent.calls();
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| &call.series_key.resource)).len(), 200);
}

#[test]
fn idle_labels_make_room_and_those_in_use_stay() {
    let mut node = Node::start(None, NOON);
    for upstream in ["a", "b", "c"] {
        for number in 0..1001 {
            let path = format!("/{}/{}", number % 40, number / 40);
            node.call(upstream, &path, &format!("c{number}"));
        }
    }
    let stream = node.begin("a", "/0/0", "c0");
    for minute in 1..=80 {
        node.call("a", "/1/0", "c1");
        node.close_second(NOON + minute * MINUTE_MS);
    }
    node.call("a", "/new", "newcomer");
    stream.end(Outcome::Success);
    node.tick();
    let last = node.query(&Vec::new(), [""; 4], (1000, 1));
    assert_eq!(Vec::from_iter(calls_by(&last, 3).into_keys()), ["c0", "newcomer"]);
    let metrics = node.metrics();
    let is_served = |line: &&str| line.starts_with(r#"outweir_calls_total{outcome="2xx""#);
    let served: Vec<_> =
        metrics.lines().filter(is_served).map(|line| line.split_once(".test").unwrap().1).collect();
    assert_eq!(served, [r#"/0/0"} 2"#, r#"/1/0"} 81"#, r#"/new"} 1"#]);
}

/// The calls to each path in the last second.
fn last_paths(node: &Node) -> BTreeMap<String, u64> {
    let resources = calls_by(&node.query(&Vec::new(), [""; 4], (1000, 1)), 2).into_iter();
    resources.map(|(name, calls)| (name.replace("GET:https://a.test", ""), calls)).collect()
}

#[test]
fn names_fold_even_if_their_paths_or_their_callers_fill_the_upstream_first() {
    for (paths, callers) in [(10, 1), (2, 50)] {
        let mut node = Node::start(None, NOON);
        for _ in 0..2 {
            for number in 0..100 * paths * callers {
                let user = number / callers / paths;
                let path = number / callers % paths;
                node.call(
                    "a",
                    &format!("/users/u{user}/p{path}"),
                    &format!("c{}", number % callers),
                );
            }
            node.call("a", "/new", "c0");
            node.tick();
        }
        let folded = (0..paths).map(|path| (format!("/users/{{id}}/p{path}"), 100 * callers));
        assert_eq!(last_paths(&node), folded.chain([("/new".into(), 1)]).collect());
    }
}

fn node_with_a_fold(config: &Config) -> Node {
    let mut node = Node::start(None, NOON);
    node.telemetry.install(config);
    node.call("a", "/api/post", "b");
    for word in 0..70 {
        node.call("a", &format!("/api/w{word}"), "b");
    }
    node.tick();
    node
}

#[test]
fn a_value_that_a_rule_names_never_folds_whether_the_rule_comes_before_the_fold_or_after() {
    let rule = json!({"name": "r", "match": "https://a.test/api/post", "type": "rate", "limit": 1});
    let config: Config =
        [Item::FlowRule(FlowRule::read(&rule).unwrap().into())].into_iter().collect();
    for (before, label) in [(&config, "/api/post"), (&Config::default(), "/api/{id}")] {
        let mut node = node_with_a_fold(before);
        for label in [label, "/api/post"] {
            node.call("a", "/api/post", "b");
            node.tick();
            assert_eq!(last_paths(&node), [(label.into(), 1)].into());
            node.telemetry.install(&config);
        }
    }
}

#[test]
fn a_folded_value_that_becomes_busy_gets_its_label_back() {
    let mut node = node_with_a_fold(&Config::default());
    let mut second = || {
        for path in ["/api/post"; 50].into_iter().chain(["/api/w1"]) {
            node.call("a", path, "b");
        }
        node.tick();
        last_paths(&node)
    };
    assert_eq!(second(), [("/api/{id}".into(), 51)].into());
    assert_eq!(second(), [("/api/post".into(), 50), ("/api/{id}".into(), 1)].into());
}

#[test]
fn a_filter_tells_of_folded_calls_that_may_be_its_own_but_not_of_ids() {
    let config = Config::default();
    let mut node = node_with_a_fold(&config);
    for path in ["/api/post", "/api/post", "/api/{id}", "/items/{id}"] {
        node.call("a", path, "b");
    }
    node.tick();
    for (path, uncertain) in [("/api/post", 2), ("/api/post/x", 0), ("/items/new", 0)] {
        let resource = format!("GET:https://a.test{path}");
        assert_eq!(
            node.query(&Vec::new(), ["", "", &resource, ""], (1000, 1)).uncertain,
            uncertain
        );
        let event = node.telemetry.feed.latest().event(Some(&resource.parse().unwrap()), &config);
        let data = str::from_utf8(&event).unwrap().split_once("data: ").unwrap().1;
        assert_eq!(data.parse::<serde_json::Value>().unwrap()["uncertain"], uncertain, "{path}");
    }
}

#[test]
fn a_path_with_a_label_needs_no_shared_lock_however_many_names_another_upstream_has() {
    let node = Node::start(None, NOON);
    for user in 0..calls::MAX_INEXACT_HANDLES + 100 {
        node.call("crowded", &format!("/users/u{user}"), "b");
    }
    node.call("quiet", "/items", "b");
    let (done, is_done) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let _held = node.telemetry.series.lock();
        scope.spawn(|| {
            node.call("quiet", "/items", "b");
            done.send(())
        });
        assert!(is_done.recv_timeout(std::time::Duration::from_secs(10)).is_ok());
    });
}
