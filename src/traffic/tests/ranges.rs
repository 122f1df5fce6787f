//! Each call counts once in every range, across restarts and nodes.

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;

#[test]
fn every_range_and_step_holds_just_the_calls_that_ended_in_it_across_hours_and_restarts() {
    let mut random = StdRng::seed_from_u64(14);
    let mut node = Node::start(None, NOON + 300);
    let mut database = Database::new();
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
            let query =
                finish(node.begin_query(["", upstream, "", caller], end_ms, range), &database);
            let asked = RangeQuery::new(Filter::default(), end_ms, range.0, range.1);
            assert!(asked.start_ms - query.start_ms < MINUTE_MS);
            assert!(query.end_ms - end_ms < MINUTE_MS && query.end_ms <= node.now_ms);
            let mut by_upstream = BTreeMap::new();
            let mut by_caller = BTreeMap::new();
            let mut by_step = BTreeMap::<_, u64>::new();
            for (ms, [upstream, caller]) in sent_in(query.start_ms..query.end_ms) {
                *by_upstream.entry(upstream.clone()).or_default() += 1;
                *by_caller.entry(caller.clone()).or_default() += 1;
                *by_step.entry(query.step_at(*ms).unwrap().span_ms.start).or_default() += 1;
            }
            assert_eq!([calls_by(&query, 1), calls_by(&query, 3)], [by_upstream, by_caller]);
            let mut next_ms = query.start_ms;
            for step in query.steps() {
                assert_eq!(step.span_ms.start, next_ms);
                assert_eq!(step.stats.calls.all(), by_step.get(&next_ms).copied().unwrap_or(0));
                next_ms = step.span_ms.end;
            }
        }
    }
}

#[test]
fn calls_before_and_after_a_restart_count_once_whenever_in_the_minute_it_comes() {
    for restart_ms in (NOON..NOON + MINUTE_MS).step_by(500) {
        let old = Node::start(None, restart_ms - 100);
        let mut database = Database::new();
        old.call("a", "/", "b");
        old.stop(&mut database);
        let mut new = Node::start(None, restart_ms);
        for calls in 2..=63 {
            new.call("a", "/", "b");
            new.tick();
            new.save(&mut database);
            for range in [(1000, 120), (MINUTE_MS, 3)] {
                let total = new.query(&database, [""; 4], range).total();
                assert_eq!(total.calls.all(), calls, "{restart_ms}");
            }
        }
    }
}

#[test]
fn a_first_or_later_minute_counts_once_before_during_and_after_its_write() {
    for started_ms in [NOON + 500, NOON - 30_000] {
        let mut node = Node::start(None, started_ms);
        let mut database = Database::new();
        node.close_second(NOON + 1000);
        node.call("a", "/", "b");
        node.tick();
        let pending = |node: &Node| node.begin_query([""; 4], NOON + 61_000, RANGES[3]);
        let while_open = pending(&node);
        node.close_second(NOON + 60_000);
        node.tick();
        assert_eq!(node.calls(&database), [1; 6]);
        let while_unsaved = pending(&node);
        node.save(&mut database);
        for pending in [while_open, while_unsaved, pending(&node)] {
            assert_eq!(finish(pending, &database).total().calls.all(), 1);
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
    let mut peer = Node::start(Some(1), NOON + 19_000);
    let mut database = Database::new();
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
    let mut node = Node::start(None, NOON + 1000);
    let mut database = Database::new();
    for minute in 1..=401 {
        node.call("a", "/", "b");
        node.close_second(NOON + minute * MINUTE_MS);
    }
    assert_eq!(node.calls(&database)[4], 361);
    node.save(&mut database);
    let oldest = TimeBucket::from_stored(&database[0]).unwrap();
    assert_eq!((database.len(), oldest.start_ms), (360, NOON + 40 * MINUTE_MS));
}

#[test]
fn stored_minutes_stand_in_for_the_seconds_that_memory_has_no_room_for() {
    let mut node = Node::start(Some(1), NOON);
    let mut database = Database::new();
    let mut peer = Node::start(Some(2), NOON);
    for caller in 0..1000 {
        peer.call("a", "/", &format!("c{caller}"));
    }
    let second = peer.tick();
    let minutes = Minutes::new(NOON);
    for _ in 0..300 {
        let second = TimeBucket { start_ms: node.now_ms, ..second.clone() };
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
        let query = finish(node.begin_query([""; 4], NOON + MINUTE_MS, range), &database);
        assert_eq!(query.seconds(), 40);
    }
}
