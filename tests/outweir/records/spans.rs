use tempfile::TempDir;

use super::*;
use crate::sdks::output_of;

async fn exporting_to(folder: &TempDir, collector: &Mock, variables: &[(&str, &str)]) -> Process {
    let mut serve = outweir(folder.path(), &["serve"]);
    serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()).env("OTEL_BSP_SCHEDULE_DELAY", "50");
    Process::start(serve.envs(variables.iter().copied())).await
}

async fn collector() -> Mock {
    Mock::with(|mut socket| async move {
        while socket.request().await.is_some() {
            socket.reply(200, "content-type: application/x-protobuf\r\n", "").await;
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn opentelemetrys_own_decoder_reads_each_calls_span_with_its_parent() {
    let (mock, collector, folder) =
        (Mock::start().await, collector().await, TempDir::new().unwrap());
    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b"),
        ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test"),
    ];
    let server = exporting_to(&folder, &collector, &variables).await;
    server.put("upstreams/up", json!({"url": mock.url(), "record_headers": ["x-order"]})).await;
    let call = server.call(Method::GET, "/up/items/17?key=query-secret").bearer_auth("own-secret");
    let child =
        call.header("traceparent", traceparent("01")).header("x-order", "A-17").reply().await;
    server.get_with("/up/unsampled", "traceparent", &traceparent("00")).await;
    let root = server.get_with("/up/status/503", "traceparent", "nonsense").await;
    server.rate(0, "1s", "0s").await;
    server.post("/up/").await.own(429, "refused");
    let (of_child, of_root) = (server.record(&child).await, server.record(&root).await);
    server.stop().await;

    let mut files = Vec::new();
    for request in collector.requests() {
        assert_eq!((request.second_word(), request.header("x-team")), ("/v1/traces", Some("a b")));
        assert_eq!(request.header("content-type"), Some("application/x-protobuf"));
        assert!(!String::from_utf8_lossy(&request.body).contains("-secret"));
        files.push(format!("{}/{}.pb", folder.path().display(), files.len()));
        std::fs::write(files.last().unwrap(), request.body).unwrap();
    }
    let decoded = output_of("spans.py", &Vec::from_iter(files.iter().map(String::as_str))).await;
    let [span, root, refused]: [Value; 3] = serde_json::from_str(&decoded).unwrap();
    assert_eq!(
        fields(&span, ["trace_id", "parent_id", "kind", "name", "status", "start_ms"]),
        json!([
            TRACE_ID,
            PARENT_ID,
            "SPAN_KIND_CLIENT",
            "GET /items/{id}",
            "STATUS_CODE_UNSET",
            of_child["at_ms"]
        ])
    );
    assert!(span["nanos"].as_u64().unwrap() > 0 && span["span_id"].as_str().unwrap().len() == 16);
    let expected = json!({
        "http.request.method": "GET",
        "server.address": "127.0.0.1",
        "server.port": mock.address.port(),
        "url.full": format!("{}/items/{{id}}", mock.url()),
        "url.template": "/items/{id}",
        "http.response.status_code": 200,
        "http.request.header.x-order": ["A-17"],
        "outweir.request_id": child.request_id(),
        "outweir.outcome": "2xx",
        "outweir.caller": "anonymous",
        "outweir.upstream": "up",
    });
    assert_eq!(span["attributes"], expected);
    assert_eq!(span["events"], json!(["Connect", "First byte", "End"]));
    assert_eq!(
        fields(&span["resource"], ["service.name", "deployment.environment.name"]),
        json!(["outweir", "test"])
    );
    assert_eq!(
        fields(&root, ["trace_id", "parent_id", "status"]),
        json!([of_root["trace_id"], "", "STATUS_CODE_ERROR"])
    );
    assert_eq!(root["attributes"]["error.type"], "503");
    assert_eq!(
        fields(&refused["attributes"], ["error.type", "outweir.rule"]),
        json!(["http_request_denied", "rate"])
    );
}

#[tokio::test]
async fn the_standard_variables_choose_the_encoding_the_name_and_the_sampler_or_turn_spans_off() {
    let json = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    for (variables, expected) in [
        ([json, ("OTEL_SERVICE_NAME", "egress")], Some("egress")),
        ([json, ("OTEL_TRACES_SAMPLER", "always_off")], None),
        ([json, ("OTEL_SDK_DISABLED", "TRUE")], None),
        ([json, ("OTEL_TRACES_EXPORTER", "none")], None),
        ([json, ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")], None),
    ] {
        let (collector, folder) = (collector().await, TempDir::new().unwrap());
        let server = exporting_to(&folder, &collector, &variables).await;
        server.get("/nowhere").await.is(404);
        let log = server.stop().await;
        assert_eq!(log.contains("must be http/protobuf"), variables[1].1 == "grpc", "{log}");
        assert_eq!(collector.count(), usize::from(expected.is_some()), "{variables:?}");
        if let Some(name) = expected {
            let request: Value = serde_json::from_slice(&collector.last().body).unwrap();
            assert_has(&request["resourceSpans"][0]["resource"].to_string(), name);
        }
    }
}

#[tokio::test]
async fn a_collector_that_hangs_loses_only_spans_and_they_are_counted() {
    let collector = Mock::with(|mut socket| async move { socket.until_closed().await }).await;
    let (mock, folder) = (Mock::start().await, TempDir::new().unwrap());
    let variables = [("OTEL_EXPORTER_OTLP_TIMEOUT", "300"), ("OTEL_BSP_MAX_QUEUE_SIZE", "10")];
    let server = exporting_to(&folder, &collector, &variables).await;
    server.upstream(&mock).await;
    assert_eq!(server.burst(60, "/up/").await, [200; 60]);
    server.until_metric("outweir_output_dropped_total", "spans", 60).await;
    server.until_alert("output_lost").await;
    server.stop().await;
}

#[tokio::test]
async fn a_collector_that_asks_for_a_retry_holds_up_no_probe() {
    let collector = Mock::with(|mut socket| async move {
        while socket.request().await.is_some() {
            socket.reply(503, "retry-after: 30\r\n", "").await;
        }
    })
    .await;
    let folder = TempDir::new().unwrap();
    let variables = [("OTEL_BSP_SCHEDULE_DELAY", "10"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "100000")];
    let server = exporting_to(&folder, &collector, &variables).await;
    server.get("/nowhere").await.is(404);
    collector.until_count(1).await;
    pause(200).await;
    server.page(Method::GET, "/readyz").reply().await.is(200);
    assert_eq!(collector.count(), 1, "the probe was answered before the retry");
}

#[tokio::test]
async fn neither_a_long_delay_nor_calls_that_are_not_sampled_overflow_the_queue() {
    let (collector, folder) = (collector().await, TempDir::new().unwrap());
    let variables = [("OTEL_BSP_SCHEDULE_DELAY", "600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "4")];
    let server = exporting_to(&folder, &collector, &variables).await;
    let unsampled = format!("00-{}-{}-00", "4b".repeat(16), "7c".repeat(8));
    for batch in 1..=4 {
        for _ in 0..10 {
            server.get_with("/nowhere", "traceparent", &unsampled).await.is(404);
        }
        assert_eq!(server.burst(2, "/nowhere").await, [404; 2]);
        collector.until_count(batch).await;
    }
    pause(600).await;
    assert_eq!(server.metric("outweir_output_dropped_total", "spans").await, 0.0);
}
