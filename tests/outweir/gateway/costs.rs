//! `cost`, keys in the body, and quotas that need the database.

use crate::support::*;

#[tokio::test]
async fn a_call_counts_as_its_cost_and_one_that_can_never_fit_is_told_so() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server
        .rule("r", json!({"type": "rate", "limit": 10, "per": "1h", "cost": "header:Outweir-Cost"}))
        .await;
    let never = server.get_with("/up/", "outweir-cost", "11").await.own(429, "refused");
    assert!(never.text.contains("can never be sent") && never.header("x-should-retry") == "false");
    for (cost, status) in [
        ("-1", 400),
        ("NaN", 400),
        ("1e999", 429),
        ("6.2", 200),
        ("4", 429),
        ("0", 200),
        ("", 200),
        ("2", 429),
        ("1", 200),
        ("1", 429),
    ] {
        server.get_with("/up/", "outweir-cost", cost).await.is(status);
    }
    assert_eq!(mock.count(), 4);
}

#[tokio::test]
async fn a_field_of_the_body_is_a_key_and_the_body_arrives_unchanged() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("r", json!({"type": "rate", "limit": 1, "per": "1h", "key": "json:to", "overrides": {"7": 2}})).await;
    let large = |to: &str| format!(r#"{{"to": "{to}", "pad": "{}"}}"#, "x".repeat(4 << 20));
    for (body, status) in [
        (r#"{"inner": {"to": "b"}, "to": "a"}"#, 200),
        ("\u{feff} {\"t\\u006f\": \"\\u0061\"}", 429),
        (r#"{"to": "b"}"#, 200),
        (r#"{"to": 7}"#, 200),
        (r#"{"to": "7"}"#, 200),
        (r#"{"to": 7}"#, 429),
        (r#"{"to": null}"#, 200),
        (r#"{"to": null}"#, 200),
        ("to=a", 200),
        (&large("c"), 200),
    ] {
        server.call(Method::POST, "/up/").body(body.to_owned()).reply().await.is(status);
        assert!(status != 200 || mock.last().body == body.as_bytes());
    }
    let length = format!("POST /up/ HTTP/1.1\r\ncontent-length: {}\r\n\r\n", 5 << 20);
    assert_eq!(server.raw(&length).await.status().await, 429, "large bodies share a budget");

    for status in [200, 429] {
        let mut caller =
            server.raw("POST /up/ HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n").await;
        for chunk in [r#"{"to""#, r#": "d"}"#, ""] {
            caller.write_chunk(chunk).await;
        }
        assert_eq!((caller.status().await, mock.last().body), (status, br#"{"to": "d"}"#.to_vec()));
    }
}

#[tokio::test]
async fn with_the_database_locked_a_long_window_spends_its_grant_and_only_its_calls_get_503() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.put("upstreams/free", json!({"url": mock.url()})).await;
    server.rate(200, "1d", "0s").await;
    // The lease follows demand, up to a twentieth of the limit.
    for _ in 0..20 {
        server.get("/up/").await.is(200);
    }
    let lock = server.lock_database().await;
    let statuses = server.burst(12, "/up/").await;
    let served = mock.count() - 20;
    assert!((4..=10).contains(&served), "{statuses:?}");
    assert_eq!(statuses, [vec![200; served], vec![503; 12 - served]].concat());
    server.get("/free/").await.is(200);
    drop(lock);
    let left = 180 - served;
    assert_eq!(server.burst(200, "/up/").await, [vec![200; left], vec![429; 200 - left]].concat());
}

#[tokio::test]
async fn a_costly_call_that_is_only_checked_passes_a_long_window() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let counts = format!("{}/writes", mock.url());
    let rule =
        json!({"type": "rate", "limit": 9, "per": "1h", "cost": "header:x-cost", "counts": counts});
    server.rule("r", rule).await;
    server.get_with("/up/reads", "x-cost", "5").await.is(200);
}
