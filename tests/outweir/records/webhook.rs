use super::*;

async fn alerting_to(url: String) -> (Mock, Server) {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.alert_webhook = url.parse().ok()).await;
    server.put("upstreams/up", json!({"url": mock.url(), "journal": {}})).await;
    (mock, server)
}

#[tokio::test]
async fn an_alerts_start_and_end_are_posted_in_order_through_a_failure() {
    let chat = Mock::with(|mut socket| async move {
        socket.request().await;
        let status = if socket.number == 0 { 503 } else { 200 };
        socket.reply(status, "connection: close\r\n", "").await;
    })
    .await;
    let (_mock, server) = alerting_to(format!("{}/hooks/secret", chat.url())).await;
    let failed = server.post("/up/status/500").await;
    chat.until_count(2).await;
    server.resolve(failed.request_id(), json!({"executed": false})).await.is(200);
    chat.until_count(3).await;
    let [refused, start, end] =
        [0, 1, 2].map(|at| serde_json::from_slice::<Value>(&chat.requests()[at].body).unwrap());
    assert_eq!(refused, start);
    assert_eq!(
        fields(&start, ["status", "kind", "upstream"]),
        json!(["firing", "unresolved_calls", "up"])
    );
    assert_has(start["text"].as_str().unwrap(), "Outweir alert: 1 call to up may or may not");
    assert_eq!(fields(&end, ["status", "at_ms"]), json!(["resolved", start["at_ms"]]));
    assert_eq!(server.metric("outweir_output_dropped_total", "webhook").await, 0.0);
}

#[tokio::test]
async fn a_message_that_is_refused_is_counted_and_the_url_is_shown_nowhere() {
    let chat = Mock::start().await;
    let (_mock, server) = alerting_to(format!("{}/hook-secret/status/404", chat.url())).await;
    server.post("/up/status/500").await;
    server.until_alert("output_lost").await;
    pause(1500).await;
    assert_eq!(
        (chat.count(), server.metric("outweir_output_dropped_total", "webhook").await),
        (1, 1.0)
    );
    assert!(!server.read("status").await.text.contains("hook-secret"));

    let folder = tempfile::TempDir::new().unwrap();
    let error = run(
        &mut outweir(folder.path(), &["serve", "--alert-webhook", "chat.test/hook-secret"]),
        "",
    )
    .await
    .unwrap_err();
    assert!(error.contains("must be a URL") && !error.contains("hook-secret"), "{error}");
}
