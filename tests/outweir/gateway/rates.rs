//! Flow rules over real sockets. Their exact timing is tested on a fake clock, beside admission.

use crate::support::*;

#[tokio::test]
async fn no_second_at_the_mock_holds_more_than_the_limit() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(100, "1s", "0s").await;
    let began = Instant::now();
    server.get("/up/").await.is(200);
    pause(950).await;
    let overload = async || {
        while mock.count() < 550 {
            server.get("/up/").await;
        }
    };
    join_all((0..8).map(|_| overload())).await;
    mock.assert_keeps_to(100, began);
    assert!(server.metric("outweir_rule_decisions_total", "block").await > 0.0);
}

#[tokio::test]
async fn calls_at_once_under_the_limit_all_pass() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(30, "1s", "0s").await;
    assert_eq!(server.burst(5, "/up/").await, [200; 5]);
}

#[tokio::test]
async fn of_a_flood_only_the_limit_passes_and_the_rest_learn_when_to_return() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(30, "1h", "0s").await;
    assert_eq!(server.burst(200, "/up/").await, [&[200; 30][..], &[429; 170]].concat());
    let refusal = server.get("/up/").await.own(429, "refused");
    assert_eq!((refusal.header("outweir-rule"), mock.count()), ("rate", 30));
    assert!((3500..=3600).contains(&refusal.header("retry-after").parse().unwrap()));
}

#[tokio::test]
async fn a_limit_must_be_whole_and_a_fraction_is_told_its_equal() {
    let server = Server::start().await;
    for (limit, fix) in
        [(json!(-1), "whole number"), (json!("many"), "whole number"), (json!(1.5), "3 per 2s")]
    {
        let problem = server
            .try_put("flow-rules/r", json!({"match": "*", "type": "rate", "limit": limit}))
            .await;
        let error = &problem.is(422).json()["errors"][0];
        assert_eq!(error["field"], "limit");
        assert_has(error["message"].as_str().unwrap(), fix);
    }
}

#[tokio::test]
async fn a_refusal_by_one_rule_spends_nothing_of_another() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(3, "1h", "0s").await;
    let narrow = json!({"match": format!("POST:{}/pay", mock.url()), "exact": true, "type": "rate", "limit": 1, "per": "1h"});
    server.put("flow-rules/z-narrow", narrow).await;
    server.post("/up/pay").await.is(200);
    for _ in 0..5 {
        assert_eq!(server.post("/up/pay").await.is(429).header("outweir-rule"), "z-narrow");
    }
    server.get("/up/pay").await.is(200);
    server.post("/up/pay/1").await.is(200);
    assert_eq!(server.get("/up/").await.is(429).header("outweir-rule"), "rate");
}

#[tokio::test]
async fn a_backlog_behind_a_stalled_socket_keeps_to_the_rate() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(10, "1s", "20s").await;
    server.cap(&mock, json!({"max_connections": 1, "max_wait": "20s"})).await;
    let stall = async {
        server.until_waiting(29).await;
        pause(3000).await;
        let released = Instant::now();
        mock.release();
        released
    };
    let (statuses, released) = tokio::join!(server.burst(30, "/up/hold"), stall);
    assert_eq!(statuses, [200; 30]);
    mock.assert_keeps_to(10, released);
}

#[tokio::test]
async fn slow_dials_cannot_bunch_calls_up() {
    let (mock, server) = Pki::pair(|socket| if socket < 5 { 1200 } else { 0 }).await;
    server.rate(5, "1s", "20s").await;
    let began = Instant::now();
    assert_eq!(server.burst(10, "/up/").await, [200; 10]);
    mock.assert_keeps_to(5, began);
}

#[tokio::test]
async fn raising_a_rate_lets_just_so_many_waiters_go() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(1, "1h", "2d").await;
    let raise = async {
        server.until_waiting(20).await;
        server.rate(8, "1h", "2d").await;
        mock.until_count(8).await;
        server.until_waiting(13).await;
        server.delete("flow-rules/rate").await.is(204);
    };
    assert_eq!(tokio::join!(server.burst(21, "/up/"), raise).0, [200; 21]);
}

#[tokio::test]
async fn a_new_rule_governs_calls_that_were_already_waiting() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "max_wait": "20s"})).await;
    let limit = async {
        server.until_waiting(5).await;
        server.rate(2, "1h", "0s").await;
        mock.release();
    };
    assert_eq!(tokio::join!(server.burst(6, "/up/hold"), limit).0, [200, 200, 200, 429, 429, 429]);
}

#[tokio::test]
async fn spent_quota_outlives_edits_and_a_clean_restart() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(5, "1h", "0s").await;
    assert_eq!(server.burst(5, "/up/").await, [200; 5]);
    server.rate(5, "1h", "1ms").await;
    server.put("allocators/other", json!({})).await;
    server.get("/up/").await.is(429);
    let server = server.restart().await;
    server.get("/up/").await.is(429);
    server.rate(7, "1h", "0s").await;
    assert_eq!(server.burst(3, "/up/").await, [200, 200, 429]);
}

#[tokio::test]
async fn a_concurrency_slot_is_held_until_the_body_ends() {
    let mock = Mock::with(|mut socket| async move {
        while socket.request().await.is_some() {
            socket.start_stream().await;
            socket.hold().await;
            socket.write_chunk("").await;
        }
    })
    .await;
    let server = Server::before(&mock).await;
    server.put("flow-rules/one", json!({"match": "up", "type": "concurrency", "limit": 1})).await;
    let streaming = server.call(Method::GET, "/up/").send().await.unwrap();
    assert_eq!(server.get("/up/").await.own(429, "refused").header("retry-after"), "1");
    mock.release();
    streaming.text().await.unwrap();
    for _ in 0..50 {
        server.get("/up/").await.is(200);
    }
}

#[tokio::test]
async fn a_locked_database_stops_changes_but_no_call() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let lock = server.lock_database().await;
    let rule = json!({"match": "*", "type": "rate", "limit": 0});
    let (change, calls) =
        tokio::join!(server.try_put("flow-rules/shut", rule.clone()), server.burst(20, "/up/"));
    assert_has(&change.is(503).text, "locked");
    assert_eq!((calls, server.get("/up/").await.status), (vec![200; 20], 200));
    drop(lock);
    server.put("flow-rules/shut", rule).await;
    server.get("/up/").await.is(429);
}
