//! Timeouts blame the side that was slow.

use crate::support::*;

/// Its breakers open on the first error, and on the first call that takes a second.
async fn watchful(mock: &Mock, mut upstream: Value) -> Server {
    let server = Server::start().await;
    upstream["url"] = mock.url().into();
    server.put("upstreams/up", upstream).await;
    let errors = json!({"type": "breaker", "trip": "error_count", "threshold": 0, "min_calls": 1,
        "window": "31d", "open_for": "1h"});
    let slow = json!({"type": "breaker", "trip": "slow_ratio", "threshold": 0.01, "slow_after": "1s",
        "min_calls": 1, "window": "31d", "open_for": "1h"});
    server.rule("errors", errors).await;
    server.rule("slow", slow).await;
    server
}

/// Sends `sent` bytes of a body of 15, ten a second.
async fn drip(server: &Server, path: &str, sent: usize) -> Peer {
    let mut caller =
        server.raw(&format!("POST /up{path} HTTP/1.1\r\ncontent-length: 15\r\n\r\n")).await;
    for _ in 0..sent {
        pause(100).await;
        caller.write("x").await;
    }
    caller
}

async fn assert_breakers_closed(server: &Server) {
    server.until_metric("outweir_calls_in_flight", "", 0).await;
    server.get("/up/").await.is(200);
}

#[tokio::test]
async fn a_slow_steady_upload_outlasts_both_timeouts_and_opens_no_breaker() {
    let mock = Mock::start().await;
    let server = watchful(&mock, json!({"response_timeout": "1s", "read_timeout": "1s"})).await;
    assert_eq!(drip(&server, "/", 15).await.status().await, 200);
    assert_breakers_closed(&server).await;
}

#[tokio::test]
async fn a_vendor_that_is_silent_after_a_slow_upload_still_times_out() {
    let mock = Mock::start().await;
    let server = watchful(&mock, json!({"response_timeout": "200ms"})).await;
    assert_eq!(drip(&server, "/hold", 15).await.status().await, 504);
    assert_eq!(mock.last().body.len(), 15);
    server.get("/up/").await.own(503, "refused");
}

#[tokio::test]
async fn a_caller_that_stalls_or_leaves_mid_upload_opens_no_breaker() {
    let mock = Mock::start().await;
    let server = watchful(&mock, json!({"read_timeout": "1200ms"})).await;
    let (mut stalls, leaves) = tokio::join!(drip(&server, "/", 1), drip(&server, "/", 12));
    drop(leaves);
    let reply = stalls.response().await;
    assert_eq!((reply.second_word(), reply.header("outweir-outcome")), ("408", Some("unknown")));
    assert_has(str::from_utf8(&reply.body).unwrap(), "the caller sent nothing of its body");
    assert_breakers_closed(&server).await;
    server.until_metric("outweir_calls_total", "aborted", 2).await;
}

#[tokio::test]
async fn a_vendor_that_gives_up_on_a_slow_caller_opens_no_breaker() {
    let mock = Mock::with(|mut socket| async move {
        let Some(request) = socket.head().await else { return };
        if request.line.starts_with("GET") {
            return socket.reply(200, "connection: close\r\n", "").await;
        }
        pause(600).await;
        if request.line.contains("answers") {
            socket.reply(504, "", "").await;
        }
    })
    .await;
    let server = watchful(&mock, json!({})).await;
    assert_eq!(drip(&server, "/closes", 0).await.status().await, 408);
    assert_eq!(drip(&server, "/answers", 0).await.status().await, 504);
    assert_breakers_closed(&server).await;
}

#[tokio::test]
async fn a_vendor_that_gives_up_on_a_slow_reader_opens_no_breaker() {
    let mock = Mock::with(|mut socket| async move {
        if socket.request().await.is_some_and(|request| request.second_word() == "/") {
            return socket.reply(200, "", "").await;
        }
        socket.start_stream().await;
        let piece = "x".repeat(65_536);
        let write_timeout = Duration::from_secs(1);
        while tokio::time::timeout(write_timeout, socket.write_chunk(&piece)).await == Ok(true) {}
    })
    .await;
    let server = watchful(&mock, json!({})).await;
    let mut caller = server.raw("GET /up/endless HTTP/1.1\r\n\r\n").await;
    mock.until_count(1).await;
    mock.until_open(0).await;
    caller.until_closed().await;
    assert_breakers_closed(&server).await;
}

#[tokio::test]
async fn a_reply_whose_body_waits_for_a_slow_upload_is_not_taken_for_silent() {
    let mock = Mock::with(|mut socket| async move {
        socket.head().await;
        socket.write("HTTP/1.1 200 OK\r\ncontent-length: 15\r\n\r\n").await;
        let Some(body) = socket.bytes(15).await else { return };
        socket.write(body).await;
    })
    .await;
    let server = watchful(&mock, json!({"read_timeout": "1s"})).await;
    assert_eq!(drip(&server, "/", 15).await.response().await.body, [b'x'; 15]);
}

#[tokio::test]
async fn a_vendor_that_stops_reading_an_upload_is_at_fault() {
    let mock = Mock::with(|mut socket| async move {
        socket.head().await;
        pause(60_000).await;
    })
    .await;
    let server = watchful(&mock, json!({"read_timeout": "1s"})).await;
    let length = 64 << 20;
    let mut caller =
        server.raw(&format!("POST /up/ HTTP/1.1\r\ncontent-length: {length}\r\n\r\n")).await;
    caller.write(vec![0; length]).await;
    let reply = caller.response().await;
    assert_eq!(
        (reply.second_word(), reply.header("proxy-status")),
        ("504", Some("outweir; error=connection_write_timeout"))
    );
    server.until_metric("outweir_breaker_state", "\"errors\"", 1).await;
}
