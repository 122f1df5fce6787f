//! Known traffic on a fake clock, against what surveys, lists and metrics make of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::{minutes::MINUTE_MS, path_tree::MAX_VALUES, *};
use crate::config::{Config, FlowRule, Item, Upstream};

const NOON: u64 = 1_800_014_400_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;
/// Each range of the console, as its step and its number of steps.
const RANGES: [(u64, usize); 6] =
    [(1000, 120), (1000, 600), (6000, 600), (60_000, 360), (180_000, 480), (1_200_000, 504)];

type Database = Vec<Bytes>;

/// One run of one node.
struct Node {
    telemetry: Telemetry,
    now_ms: u64,
}

impl Node {
    fn start(id: Option<u64>, now_ms: u64) -> Self {
        let mut node = Self { telemetry: Telemetry::started_at(id, now_ms).unwrap(), now_ms };
        node.close_second(now_ms / 1000 * 1000);
        node.now_ms = now_ms;
        node
    }

    fn begin(&self, upstream: &str, path: &str, caller: &str) -> CallRecord {
        let origin = &format!("https://{upstream}.test");
        let fields = json!({"name": upstream, "url": origin, "resources": ["/named/{who}/x"]});
        let labels = Labels {
            resource: &format!("GET:{origin}{path}"),
            origin,
            upstream: Some(&Upstream::read(&fields).unwrap()),
            is_proxied: false,
            path,
            caller,
            known_origin: true,
            known_caller: false,
        };
        self.telemetry.begin_call(&labels, self.now_ms * 1_000_000)
    }

    fn call(&self, upstream: &str, path: &str, caller: &str) {
        self.begin(upstream, path, caller).end(Outcome::Success);
    }

    fn close_second(&mut self, next_ms: u64) -> Slice {
        self.now_ms = next_ms;
        let second = self.telemetry.close_second(next_ms, &mut []);
        self.telemetry.feed.publish(second.clone(), Vec::new());
        second
    }

    fn tick(&mut self) -> Slice {
        self.close_second((self.now_ms + 1).next_multiple_of(1000))
    }

    fn save(&self, database: &mut Database) {
        while let Some(minute) = self.telemetry.minutes.oldest_unsaved() {
            database.push(minute.bytes.clone());
            self.telemetry.minutes.mark_saved(&minute);
        }
    }

    fn stop(mut self, database: &mut Database) {
        self.tick();
        self.telemetry.minutes.close();
        self.save(database);
    }

    fn query(
        &self,
        labels: [&str; 4],
        end_ms: u64,
        (step_ms, steps): (u64, usize),
    ) -> query::Query {
        self.telemetry.query(Survey::new(Filter::new(labels), end_ms, step_ms, steps))
    }

    fn survey(&self, database: &Database, labels: [&str; 4], range: (u64, usize)) -> Survey {
        finish(self.query(labels, self.now_ms, range), database)
    }

    fn calls(&self, database: &Database) -> [u64; 6] {
        RANGES.map(|range| self.survey(database, [""; 4], range).total().calls.all())
    }

    fn metrics(&self) -> String {
        self.telemetry.exposition(&Readings::default()).unwrap()
    }
}

fn finish(mut query: query::Query, database: &Database) -> Survey {
    if query.stored_span.is_some() {
        for bytes in database {
            query.add_stored(bytes);
        }
    }
    query.finish()
}

fn calls_by(survey: &Survey, label: usize) -> BTreeMap<String, u64> {
    let sums = survey.by(|subject| subject.labels()[label]);
    sums.into_iter().map(|(label, tally)| (label.to_owned(), tally.calls.all())).collect()
}

#[test]
fn every_range_and_step_holds_just_the_calls_that_ended_in_it_across_hours_and_restarts() {
    let mut random = StdRng::seed_from_u64(14);
    let (mut node, mut database) = (Node::start(None, NOON + 300), Database::new());
    let mut sent: Vec<(u64, [String; 2])> = Vec::new();
    while node.now_ms < NOON + 2 * HOUR_MS {
        for _ in 0..random.random_range(0..3) {
            let upstream = ["a", "b", "c"][random.random_range(0..3)];
            let caller = format!("c{}", random.random_range(0..5));
            node.call(upstream, &format!("/users/u{}", random.random_range(0..5000)), &caller);
            sent.push((node.now_ms, [upstream.into(), caller]));
        }
        if random.random_ratio(1, 900) {
            let restart_ms = node.now_ms + [1, 20_000, 200_000][random.random_range(0..3)];
            node.stop(&mut database);
            node = Node::start(None, restart_ms);
        }
        node.tick();
        if random.random_ratio(1, 20) {
            node.save(&mut database);
        }
        if !random.random_ratio(1, 120) {
            continue;
        }
        let upstream = ["", "a"][random.random_range(0..2)];
        let caller = ["", "c1"][random.random_range(0..2)];
        let end_ms = node.now_ms - [0, 7000, 70 * MINUTE_MS][random.random_range(0..3)];
        let is_taken = |labels: &[String; 2]| {
            [upstream, caller].iter().zip(labels).all(|(it, label)| it.is_empty() || it == label)
        };
        let sent_in = |span_ms: std::ops::Range<u64>| {
            sent.iter().filter(move |(ms, labels)| span_ms.contains(ms) && is_taken(labels))
        };
        for range in RANGES {
            let survey = finish(node.query(["", upstream, "", caller], end_ms, range), &database);
            let asked = Survey::new(Filter::default(), end_ms, range.0, range.1);
            assert!(asked.start_ms - survey.start_ms < MINUTE_MS);
            assert!(survey.end_ms - end_ms < MINUTE_MS && survey.end_ms <= node.now_ms);
            let (mut by_upstream, mut by_caller) = (BTreeMap::new(), BTreeMap::new());
            let mut by_step = BTreeMap::<_, u64>::new();
            for (ms, [upstream, caller]) in sent_in(survey.start_ms..survey.end_ms) {
                *by_upstream.entry(upstream.clone()).or_default() += 1;
                *by_caller.entry(caller.clone()).or_default() += 1;
                *by_step.entry(survey.step_at(*ms).unwrap().span_ms.start).or_default() += 1;
            }
            assert_eq!([calls_by(&survey, 1), calls_by(&survey, 3)], [by_upstream, by_caller]);
            let mut next_ms = survey.start_ms;
            for step in survey.steps() {
                assert_eq!(step.span_ms.start, next_ms);
                assert_eq!(step.tally.calls.all(), by_step.get(&next_ms).copied().unwrap_or(0));
                next_ms = step.span_ms.end;
            }
        }
    }
}

#[test]
fn calls_before_and_after_a_restart_count_once_whenever_in_the_minute_it_comes() {
    for restart_ms in (NOON..NOON + MINUTE_MS).step_by(500) {
        let (old, mut database) = (Node::start(None, restart_ms - 100), Database::new());
        old.call("a", "/", "b");
        old.stop(&mut database);
        let mut new = Node::start(None, restart_ms);
        for calls in 2..=63 {
            new.call("a", "/", "b");
            new.tick();
            new.save(&mut database);
            for range in [(1000, 120), (MINUTE_MS, 3)] {
                let total = new.survey(&database, [""; 4], range).total();
                assert_eq!(total.calls.all(), calls, "{restart_ms}");
            }
        }
    }
}

#[test]
fn a_first_or_later_minute_counts_once_before_during_and_after_its_write() {
    for started_ms in [NOON + 500, NOON - 30_000] {
        let (mut node, mut database) = (Node::start(None, started_ms), Database::new());
        node.close_second(NOON + 1000);
        node.call("a", "/", "b");
        node.tick();
        let query = |node: &Node| node.query([""; 4], NOON + 61_000, RANGES[3]);
        let while_open = query(&node);
        node.close_second(NOON + 60_000);
        node.tick();
        assert_eq!(node.calls(&database), [1; 6]);
        let while_unsaved = query(&node);
        node.save(&mut database);
        for query in [while_open, while_unsaved, query(&node)] {
            assert_eq!(finish(query, &database).total().calls.all(), 1);
        }
    }
}

#[test]
fn two_like_runs_in_one_minute_store_unlike_minutes() {
    let mut database = Database::new();
    for started_ms in [NOON + 10_000, NOON + 20_000] {
        Node::start(None, started_ms).stop(&mut database);
    }
    assert_ne!(database[0], database[1]);
}

#[test]
fn a_peer_counts_as_far_as_it_was_heard_until_it_stores_the_whole_minute() {
    let (mut peer, mut database) = (Node::start(Some(1), NOON + 19_000), Database::new());
    peer.call("a", "/", "b");
    peer.tick();
    let mut node = Node::start(Some(2), NOON + 20_000);
    for _ in 0..2 {
        peer.call("a", "/", "b");
        node.telemetry.add_peer(peer.tick(), Vec::new());
    }
    peer.call("a", "/", "b");
    node.call("a", "/", "b");
    node.close_second(NOON + 60_000);
    node.tick();
    assert_eq!(node.calls(&database), [3; 6]);
    peer.stop(&mut database);
    assert_eq!(node.calls(&database), [5; 6]);
}

#[test]
fn six_hours_wait_for_a_database_that_is_away() {
    let (mut node, mut database) = (Node::start(None, NOON + 1000), Database::new());
    for minute in 1..=401 {
        node.call("a", "/", "b");
        node.close_second(NOON + minute * MINUTE_MS);
    }
    assert_eq!(node.calls(&database)[4], 361);
    node.save(&mut database);
    let oldest = Slice::from_stored(&database[0]).unwrap();
    assert_eq!((database.len(), oldest.start_ms), (360, NOON + 40 * MINUTE_MS));
}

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
    let total = |labels| node.survey(&Vec::new(), labels, RANGES[0]).total().calls.all();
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
    let resources = calls_by(&node.survey(&Vec::new(), [""; 4], RANGES[0]), 2);
    assert_eq!(resources["GET:https://a.test/users/{id}"], 400 - MAX_VALUES as u64);
    assert_eq!(resources.len(), MAX_VALUES + 1);
    let calls = node.telemetry.recent.calls();
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| &call.subject.resource)).len(), 200);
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
    let last = node.survey(&Vec::new(), [""; 4], (1000, 1));
    assert_eq!(Vec::from_iter(calls_by(&last, 3).into_keys()), ["c0", "newcomer"]);
    let metrics = node.metrics();
    let is_served = |line: &&str| line.starts_with(r#"outweir_calls_total{outcome="2xx""#);
    let served: Vec<_> =
        metrics.lines().filter(is_served).map(|line| line.split_once(".test").unwrap().1).collect();
    assert_eq!(served, [r#"/0/0"} 2"#, r#"/1/0"} 81"#, r#"/new"} 1"#]);
}

#[test]
fn stored_minutes_stand_in_for_the_seconds_that_memory_has_no_room_for() {
    let (mut node, mut database) = (Node::start(Some(1), NOON), Database::new());
    let mut peer = Node::start(Some(2), NOON);
    for caller in 0..1000 {
        peer.call("a", "/", &format!("c{caller}"));
    }
    let second = peer.tick();
    let minutes = Minutes::new(NOON);
    for _ in 0..300 {
        let second = Slice { start_ms: node.now_ms, ..second.clone() };
        minutes.add(&second);
        node.telemetry.add_peer(second, Vec::new());
        node.tick();
    }
    assert!(node.calls(&database)[1] <= 230_000);
    minutes.close();
    database.extend(minutes.unsaved().into_iter().map(|minute| minute.bytes));
    assert_eq!(node.calls(&database)[..2], [120_000, 300_000]);
}

#[test]
fn a_call_is_listed_in_the_second_that_counts_it_however_it_ends() {
    let mut node = Node::start(None, NOON);
    let (left, late) = (node.begin("a", "/", "left"), node.begin("a", "/", "late"));
    node.close_second(NOON + 5000);
    drop(left);
    node.tick();
    // The sampler is late, so the second that is open is no longer the present one.
    node.now_ms += 3000;
    node.call("a", "/", "prompt");
    late.end(Outcome::Unknown);
    node.tick();
    let survey = node.survey(&Vec::new(), [""; 4], RANGES[0]);
    let calls = node.telemetry.recent.calls();
    for step in survey.steps() {
        let listed = calls.iter().filter(|call| step.span_ms.contains(&call.ended_ms()));
        assert_eq!(listed.count() as u64, step.tally.calls.all());
    }
    let total = survey.total();
    assert_eq!([total.calls.all(), total.sent(), total.failed_unsent()], [3, 2, 1]);
}

#[test]
fn an_unknown_call_is_kept_once_however_often_it_is_heard_of() {
    let (node, peer) = (Node::start(Some(1), NOON), Node::start(Some(2), NOON));
    for _ in 0..2 {
        peer.begin("a", "/", "b").end(Outcome::Unknown);
    }
    let mut rows: Vec<_> =
        peer.telemetry.recent.take_unsaved().iter().map(|it| json!(it)).collect();
    for id in ["1", "2"] {
        rows.push(json!({"at_us": 5, "is_known_caller": true, "outcome": "Unknown", "id": id,
            "subject": {"origin": "https://a.test", "upstream": "a", "resource": "GET:https://a.test/", "caller": "b"},
            "status": null, "rule": null, "waited_us": 0, "took_us": 7}));
    }
    let stored = || rows.iter().map(|row| serde_json::from_value(row.clone()).unwrap());
    for call in stored().chain(peer.telemetry.recent.take_untold(10)).chain(stored()) {
        node.telemetry.recent.recall(call);
    }
    assert_eq!(node.telemetry.recent.calls().iter().count(), 4);
}

/// The calls to each path in the last second.
fn last_paths(node: &Node) -> BTreeMap<String, u64> {
    let resources = calls_by(&node.survey(&Vec::new(), [""; 4], (1000, 1)), 2).into_iter();
    resources.map(|(name, calls)| (name.replace("GET:https://a.test", ""), calls)).collect()
}

#[test]
fn names_fold_even_if_their_paths_or_their_callers_fill_the_upstream_first() {
    for (paths, callers) in [(10, 1), (2, 50)] {
        let mut node = Node::start(None, NOON);
        for _ in 0..2 {
            for number in 0..100 * paths * callers {
                let (user, path) = (number / callers / paths, number / callers % paths);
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
            node.survey(&Vec::new(), ["", "", &resource, ""], (1000, 1)).uncertain,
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

#[test]
fn a_mean_rate_is_over_the_time_in_which_any_node_ran() {
    let mut database = Database::new();
    for (id, from, to) in [(1, 1, 20), (2, 10, 30), (3, 41, 50)] {
        let mut node = Node::start(Some(id), NOON + from * 1000);
        while node.now_ms < NOON + (to - 1) * 1000 {
            node.tick();
        }
        node.stop(&mut database);
    }
    let node = Node::start(Some(4), NOON + 10 * MINUTE_MS);
    for range in RANGES {
        let survey = finish(node.query([""; 4], NOON + MINUTE_MS, range), &database);
        assert_eq!(survey.seconds(), 40);
    }
}
