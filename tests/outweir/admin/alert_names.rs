//! Alerts name the upstream that they are about, where there is one.

use crate::support::*;

#[tokio::test]
async fn a_pause_is_named_by_every_upstream_on_its_origin_or_else_by_the_origin() {
    let pausing = || {
        Mock::with(|mut socket| async move {
            while socket.request().await.is_some() {
                socket.reply(429, "retry-after: 60\r\n", "").await;
            }
        })
    };
    let mock = pausing().await;
    let unnamed = pausing().await;
    let server = Server::before(&mock).await;
    server.put("upstreams/up-v2", json!({"url": format!("{}/v2", mock.url())})).await;
    server.cap(&unnamed, json!({"max_connections": 9})).await;
    let mut alerts = server.events("topics=alerts").await;

    server.get("/up/").await.is(429);
    let alert = alerts.next("alert").await;
    assert_has(alert["message"].as_str().unwrap(), "Calls to up or up-v2 are paused");
    assert_eq!(alert["origin"], mock.url());

    server.proxy().get(unnamed.url()).reply().await.is(429);
    let alert = alerts.next("alert").await;
    assert_has(alert["message"].as_str().unwrap(), &format!("Calls to {} are", unnamed.url()));
}

#[tokio::test]
async fn a_full_queue_is_named_by_its_upstream_however_the_call_came() {
    for by_proxy in [false, true] {
        let mock = Mock::start().await;
        let server = Server::before(&mock).await;
        server.cap(&mock, json!({"max_connections": 1, "max_queue": 0})).await;
        let mut alerts = server.events("topics=alerts").await;
        let _held = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
        mock.until_count(1).await;
        let call = if by_proxy {
            server.proxy().get(mock.url())
        } else {
            server.call(Method::GET, "/up/")
        };
        call.reply().await.is(503);
        let alert = alerts.next("alert").await;
        assert_has(alert["message"].as_str().unwrap(), "Calls to up are refused");
    }
}
