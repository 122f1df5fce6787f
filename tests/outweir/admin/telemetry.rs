//! Metrics and events.

use std::{collections::HashMap, process::Stdio};

use crate::support::*;

/// Some of everything: served, refused and unsent calls, odd text, and an ID.
async fn busy_server() -> (Mock, Server) {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.socket_bound = 321).await;
    server.upstream(&mock).await;
    server.put("upstreams/gone", json!({"url": "http://gone.test"})).await;
    server.put("allocators/ids", json!({})).await;
    server.rate(3, "1h", "0s").await;
    let odd =
        "GET /up/%3Cb%3E%22%0A%5C/4711?card=secret HTTP/1.1\r\noutweir-caller: <b>\"a\\n\r\n\r\n";
    assert_eq!(server.raw(odd).await.status().await, 200);
    assert_eq!(server.burst(3, "/up/items/4711").await, [200, 200, 429]);
    server.get("/gone/").await.is(502);
    server.draw("ids").await;
    (mock, server)
}

#[tokio::test]
async fn metrics_count_what_happened_and_keep_text_as_text() {
    let (mock, server) = busy_server().await;
    let metrics = server.metrics().await;
    let origin = mock.url();
    for line in [
        format!(r#"outweir_calls_total{{outcome="2xx",resource="GET:{origin}/items/{{id}}"}} 2"#),
        format!(
            r#"outweir_calls_total{{outcome="refused",resource="GET:{origin}/items/{{id}}"}} 1"#
        ),
        format!(
            r#"outweir_calls_total{{outcome="2xx",resource="GET:{origin}/<b>\"%0A\\/{{id}}"}} 1"#
        ),
        format!(
            r#"outweir_caller_calls_total{{caller="<b>\"a\\n",origin="{origin}",outcome="2xx"}} 1"#
        ),
        format!(r#"outweir_call_duration_seconds_count{{resource="GET:{origin}/items/{{id}}"}} 2"#),
        format!(r#"outweir_wait_duration_seconds_count{{origin="{origin}"}} 3"#),
        format!(r#"outweir_wait_duration_seconds_bucket{{origin="{origin}",le="600"}} 3"#),
        format!(
            r#"outweir_call_duration_seconds_bucket{{resource="GET:{origin}/items/{{id}}",le="600"}} 2"#
        ),
        format!(
            r#"outweir_calls_total{{outcome="unknown",resource="GET:{origin}/items/{{id}}"}} 0"#
        ),
        format!(r#"outweir_connection_limit{{origin="{origin}"}} 321"#),
        format!(r#"outweir_connections{{origin="{origin}",state="idle"}} {}"#, mock.open()),
        r#"outweir_calls_total{outcome="not-sent",resource="GET:http://gone.test/"} 1"#.into(),
        r#"outweir_rule_decisions_total{decision="pass",rule="rate"} 3"#.into(),
        r#"outweir_rule_decisions_total{decision="block",rule="rate"} 1"#.into(),
        r#"outweir_ids_remaining{allocator="ids"} 9007199254740990"#.into(),
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains("/4711") && !metrics.contains("secret"));
}

#[tokio::test]
async fn no_counter_falls_when_rules_are_edited_or_deleted() {
    let (_mock, server) = busy_server().await;
    let counters = async || -> HashMap<String, f64> {
        let text = server.metrics().await;
        let series =
            text.lines().filter(|line| line.starts_with("outweir") && line.contains("_total{"));
        series
            .map(|line| line.rsplit_once(' ').unwrap())
            .map(|(name, n)| (name.into(), n.parse().unwrap()))
            .collect()
    };
    let before = counters().await;
    server.put("flow-rules/rate", json!({"match": "up", "type": "concurrency", "limit": 1})).await;
    server.api(Method::POST, "config?prune=true").body("{}").reply().await.is(200);
    server.rate(3, "1h", "0s").await;
    server.put("allocators/ids", json!({})).await;
    assert!(before.len() > 8);
    assert_eq!(counters().await, before);
}

#[tokio::test]
async fn the_stream_sends_a_frame_at_once_and_counts_each_call_once() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.read("events?topics=nonsense").await.is(422);
    let mut stream = server.api(Method::GET, "events?topics=metrics").send().await.unwrap();
    assert_eq!(stream.headers()["content-type"], "text/event-stream");
    let mut next = async || {
        let event = String::from_utf8(stream.chunk().await.unwrap().unwrap().into()).unwrap();
        serde_json::from_str::<Value>(event.strip_prefix("event: metrics\ndata: ").unwrap())
            .unwrap()
    };
    assert_eq!(next().await["calls"]["2xx"], 0);
    assert_eq!(server.metric("outweir_subscribers", "sse").await, 1.0);
    server.burst(7, "/up/a%0Ab").await;
    let mut counted = 0;
    let mut by_resource = 0;
    while counted < 7 {
        let frame = next().await;
        counted += frame["calls"]["2xx"].as_u64().unwrap();
        by_resource += frame["resources"][0]["calls"]["2xx"].as_u64().unwrap_or(0);
    }
    let after = next().await;
    assert_eq!((counted, &after["calls"]["2xx"], by_resource), (7, &json!(0), 7));
    assert_eq!(after["origins"][0]["idle"], mock.open());
    assert_eq!(after["origins"][0].get("limit"), Some(&Value::Null));
    drop(stream);
    server.until_metric("outweir_subscribers", "sse", 0).await;
}

#[tokio::test]
#[ignore = "needs promtool, from Prometheus"]
async fn promtool_finds_nothing_to_say() {
    let (_mock, server) = busy_server().await;
    let mut promtool = tokio::process::Command::new("promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    assert_eq!(run(&mut promtool, server.metrics().await).await, Ok(String::new()));
}
