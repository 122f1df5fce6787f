use std::collections::HashSet;

use super::*;

fn steps(record: &Value) -> Vec<&str> {
    let timeline = record["timeline"].as_array().unwrap();
    let end =
        |step: &Value| step["start_ms"].as_f64().unwrap() + step["duration_ms"].as_f64().unwrap();
    for pair in timeline.windows(2) {
        assert!(end(&pair[0]) <= pair[1]["start_ms"].as_f64().unwrap() + 1e-6, "{record}");
    }
    timeline.iter().map(|step| step["step"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn every_reply_of_the_gateway_port_has_an_id_of_its_own() {
    let mock = Mock::with(|mut socket| async move {
        while socket.request().await.is_some() {
            socket.reply(200, "outweir-request-id: forged\r\n", "ok").await;
        }
    })
    .await;
    let mut server = Server::before(&mock).await;
    server.put("allocators/n", json!({})).await;
    let mut ids = HashSet::new();
    for _ in 0..2 {
        for request in [
            "GET /up/ HTTP/1.1\r\noutweir-request-id: mine".into(),
            format!("GET {}/ HTTP/1.1", mock.url()),
            format!("CONNECT {} HTTP/1.1", mock.address),
            "GET /nowhere/ HTTP/1.1".into(),
            "GET /up/ HTTP/1.1\r\noutweir-token: ow_wrong".into(),
            "POST /_/ids/n HTTP/1.1".into(),
            "GET /_/nothing HTTP/1.1".into(),
            "GET /a b c".into(),
        ] {
            let reply = server.raw(&format!("{request}\r\n\r\n")).await.head().await.unwrap();
            let id = reply.header("outweir-request-id").unwrap_or_else(|| panic!("{request}"));
            assert!(id.starts_with("owr_") && ids.insert(id.to_owned()), "{request}");
        }
        server = server.restart().await;
    }
    assert!(mock.requests().iter().all(|request| request.header("outweir-request-id").is_none()));
}

#[tokio::test]
async fn a_record_has_the_dial_the_reply_the_trace_and_the_recorded_headers() {
    let serve = |mut socket: Socket| async move {
        while socket.request().await.is_some() {
            pause(120).await;
            let head = "HTTP/1.1 200 OK\r\nx-request-id: req_7\r\nx-fee: 3\r\nx-other: 1\r\ncontent-length: 2\r\n\r\n";
            socket.write(head).await;
            pause(60).await;
            socket.write("ok").await;
        }
    };
    let pki = Pki::new();
    let mock = Mock::listen(Some((pki.acceptor_for("vendor.test", false), |_| 80)), serve).await;
    let server = Server::start().await;
    server.set_secret("CA", pki.ca_pem());
    server.dns.set("vendor.test", &[mock.address]);
    let upstream = json!({"url": "https://vendor.test", "tls": {"ca": "CA"}, "record_headers": ["X-Order", "x-fee"]});
    server.put("upstreams/up", upstream).await;
    let call = server.call(Method::GET, "/up/items/17?key=hidden").header("x-order", "A-17");
    let first = call.header("traceparent", traceparent("01")).reply().await.is(200);
    assert_eq!(mock.last().header("traceparent"), Some(&*traceparent("01")));

    let record = server.record(&first).await;
    assert_eq!(
        fields(&record, ["status", "own_status", "cause", "trace_id"]),
        json!([200, null, null, TRACE_ID])
    );
    assert_eq!(
        record["headers"],
        json!({"x-order": "A-17", "x-request-id": "req_7", "x-fee": "3"})
    );
    assert_eq!(steps(&record), ["dns", "connect", "tls", "first_byte", "end"]);
    for (step, least) in [(2, 40.0), (3, 120.0), (4, 30.0)] {
        assert!(record["timeline"][step]["duration_ms"].as_f64().unwrap() >= least, "{record}");
    }
    assert_eq!(steps(&server.record(&server.get("/up/").await).await), ["first_byte", "end"]);
    for id in [first.request_id(), TRACE_ID, "a-17"] {
        assert_eq!(
            server.read(&format!("calls?q={id}")).await.json()["items"],
            json!([record]),
            "{id}"
        );
    }
    assert_has(&server.read("calls/req_7").await.is(404).text, "Outweir-Request-Id");
    let unknown = format!("calls/owr_{}", "0".repeat(30));
    assert_has(&server.read(&unknown).await.is(404).text, "has no record");
}

#[tokio::test]
async fn a_record_names_the_rule_that_held_or_refused_its_call_and_its_state_then() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("slots", json!({"type": "concurrency", "limit": 1, "max_wait": "30s"})).await;
    let queued = async {
        mock.until_count(1).await;
        server.get("/up/queued").await
    };
    let refused = async {
        server.until_waiting(1).await;
        let refused =
            server.get_with("/up/refused", "outweir-max-wait", "20ms").await.own(429, "refused");
        assert_eq!(server.metric("outweir_rule_used", "slots").await, 1.0);
        assert_eq!(server.metric("outweir_rule_limit", "slots").await, 1.0);
        pause(100).await;
        mock.release();
        refused
    };
    let (_, queued, refused) = tokio::join!(server.get("/up/hold"), queued, refused);
    server
        .rule("slots", json!({"type": "concurrency", "limit": 9, "key": "header:x-tenant"}))
        .await;

    let state =
        json!({"rule": "slots", "type": "concurrency", "used": 1, "limit": 1, "waiting": 1});
    let record = server.record(&queued).await;
    assert_eq!(fields(&record["timeline"][0], ["step", "rule"]), json!(["wait", "slots"]));
    assert!(record["timeline"][0]["duration_ms"].as_f64().unwrap() >= 100.0);
    assert_eq!(fields(&record, ["rule", "rule_state"]), json!([null, state]));
    let record = server.record(&refused).await;
    assert_eq!(
        fields(&record, ["status", "own_status", "rule", "rule_state", "cause"]),
        json!([null, 429, "slots", state, refused.json()["detail"]])
    );

    server.rule("slots", json!({"type": "rate", "limit": 1, "per": "50s", "key": "header:x-tenant", "fallback": {"status": 200, "body": "[]"}})).await;
    for tenant in ["a", "b"] {
        server.get_with("/up/", "x-tenant", tenant).await.is(200);
    }
    let fallback = server.get_with("/up/", "x-tenant", "a").await.is(200);
    assert_eq!(
        fields(&server.record(&fallback).await, ["outcome", "own_status"]),
        json!(["refused", 200])
    );
    assert_eq!(server.metric("outweir_rule_keys", "slots").await, 2.0);
}

#[tokio::test]
async fn every_kind_of_failure_has_its_cause() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.dns.fail("gone.test");
    server.put("upstreams/gone", json!({"url": "https://gone.test"})).await;
    server.put("upstreams/slow", json!({"url": mock.url(), "response_timeout": "50ms"})).await;
    for (path, expected, cause) in [
        ("/up/status/429", json!(["4xx", 429, null]), "the vendor answered 429 Too Many Requests"),
        ("/up/status/404", json!(["4xx", 404, null]), "404 Not Found"),
        ("/gone/", json!(["not-sent", null, 502]), "name"),
        ("/slow/hold", json!(["unknown", null, 504]), "no reply came in 50ms"),
        ("/nowhere/", json!(["refused", null, 404]), "no upstream named nowhere"),
    ] {
        let record = server.record(&server.post(path).await).await;
        assert_eq!(fields(&record, ["outcome", "status", "own_status"]), expected);
        assert_has(record["cause"].as_str().unwrap(), cause);
        assert_eq!(steps(&record).last(), Some(&"end"));
    }
    for status in ["429", "404"] {
        let labels = format!("origin=\"{}\",status=\"{status}\"", mock.url());
        assert_eq!(server.metric("outweir_upstream_responses_total", &labels).await, 1.0);
    }
    assert_eq!(server.metric("outweir_build_info", env!("CARGO_PKG_VERSION")).await, 1.0);

    server.call(Method::GET, "/up/break").send().await.unwrap().bytes().await.unwrap_err();
    let caller = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
    mock.until_count(5).await;
    drop(caller);
    server.until_metric("outweir_calls_total", "aborted", 2).await;
    let aborted = server.read("calls?outcome=aborted").await.json()["items"].take();
    assert_has(aborted[0]["cause"].as_str().unwrap(), "the caller hung up before the reply came");
    assert_eq!(aborted[1]["cause"], "the reply's body broke off");
}

#[tokio::test]
async fn each_attempt_is_in_the_timeline_and_an_unknown_calls_record_outlasts_a_restart() {
    let mock = Mock::with(|mut socket| async move {
        // The second request on each socket meets a close.
        if socket.request().await.is_some() {
            socket.reply(200, "", "ok").await;
            socket.request().await;
        }
    })
    .await;
    let server = Server::before(&mock).await;
    server.get("/up/").await.is(200);
    let record = server.record(&server.get("/up/").await.is(200)).await;
    let attempts =
        record["timeline"].as_array().unwrap().iter().map(|it| fields(it, ["step", "attempt"]));
    assert_eq!(
        Value::from_iter(attempts),
        json!([["first_byte", 1], ["connect", 2], ["first_byte", 2], ["end", 2]])
    );
    let lost = server.post("/up/").await.own(502, "unknown");
    let before = server.record(&lost).await;
    assert_eq!(server.restart().await.record(&lost).await, before);
}

#[tokio::test]
async fn a_call_that_waits_for_two_limits_names_each_and_is_put_down_to_the_longer() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server
        .rule("a-rate", json!({"type": "rate", "limit": 1, "per": "1s", "max_wait": "30s"}))
        .await;
    server.rule("b-slot", json!({"type": "concurrency", "limit": 1, "max_wait": "30s"})).await;
    let queued = async {
        mock.until_count(1).await;
        server.get("/up/queued").await
    };
    let release = async {
        server.until_waiting(1).await;
        pause(2500).await;
        mock.release();
    };
    let (_, queued, ()) = tokio::join!(server.get("/up/hold"), queued, release);
    let record = server.record(&queued).await;
    let rules = [0, 1].map(|step| &record["timeline"][step]["rule"]);
    assert_eq!(rules, ["a-rate", "b-slot"], "{record}");
    assert_eq!(fields(&record["rule_state"], ["rule", "used"]), json!(["b-slot", 1]));
}
