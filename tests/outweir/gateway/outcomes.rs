//! A caller is always told whether its call was sent.

use crate::support::*;

/// Answers a socket's first request, and closes on its second.
async fn closes_on_reuse() -> Mock {
    Mock::with(|mut socket| async move {
        socket.request().await;
        socket.reply(200, "", "ok").await;
        socket.request().await;
    })
    .await
}

#[track_caller]
fn assert_unknown(reply: Reply, status: u16) {
    let reply = reply.own(status, "unknown");
    assert_eq!(
        [
            reply.header("x-should-retry"),
            reply.header("stripe-should-retry"),
            reply.header("retry-after")
        ],
        ["false", "false", ""]
    );
}

#[tokio::test]
async fn a_get_is_retried_on_a_new_socket_and_a_written_post_is_not() {
    let mock = closes_on_reuse().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1})).await;
    server.get("/up/warm").await.is(200);
    server.get("/up/get").await.is(200);
    assert_unknown(server.post("/up/pay").await, 502);
    server.get("/up/warm").await.is(200);
    assert_unknown(server.call(Method::PUT, "/up/put").body("streamed").reply().await, 502);
    server.get("/up/warm").await.is(200);
    assert_unknown(server.call(Method::POST, "/up/empty").reply().await, 502);
    assert_eq!(
        mock.targets(),
        ["/warm", "/get", "/get", "/pay", "/warm", "/put", "/warm", "/empty"]
    );
}

#[tokio::test]
async fn a_retry_is_admitted_anew_and_if_refused_the_outcome_is_still_unknown() {
    let mock = closes_on_reuse().await;
    let server = Server::before(&mock).await;
    server.rate(2, "1h", "0s").await;
    server.get("/up/").await.is(200);
    assert_unknown(server.call(Method::DELETE, "/up/").reply().await, 502);
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn silence_or_nonsense_after_the_write_is_unknown() {
    let mock = Mock::with(|mut socket| async move {
        if socket.request().await.is_some_and(|request| request.line.contains("nonsense")) {
            socket.write("nonsense\r\n\r\n").await;
        }
        socket.until_closed().await;
    })
    .await;
    let server = Server::before(&mock).await;
    assert_unknown(server.get("/up/nonsense").await, 502);
    server.put("upstreams/up", json!({"url": mock.url(), "response_timeout": "200ms"})).await;
    assert_unknown(server.get("/up/").await, 504);
    mock.until_open(0).await;
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn a_call_that_was_not_sent_says_why_and_costs_no_quota() {
    let mock = Mock::start().await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = Server::start().await;
    server.dns.set("silent.test", &[]);
    server.rate(1, "1h", "0s").await;
    server
        .put(
            "connection-rules/quick",
            json!({"match": "http://silent.test", "max_connections": 1, "connect_timeout": "50ms"}),
        )
        .await;
    for (url, status, error) in [
        ("http://missing.test".into(), 502, "dns_error"),
        ("http://silent.test".into(), 504, "dns_timeout"),
        (format!("http://{}", closed.local_addr().unwrap()), 502, "connection_refused"),
    ] {
        server.put("upstreams/up", json!({"url": url})).await;
        let reply = server.post("/up/").await.own(status, "not-sent");
        assert_eq!(
            (reply.header("proxy-status"), reply.header("x-should-retry")),
            (&*format!("outweir; error={error}"), "")
        );
    }
    server.upstream(&mock).await;
    server.post("/up/").await.is(200);
}
