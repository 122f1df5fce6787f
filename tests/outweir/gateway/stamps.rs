use crate::support::*;

async fn stamping(url: &str, allocator: Value) -> Server {
    let server = Server::start().await;
    server.put("allocators/trace", allocator).await;
    server
        .put(
            "upstreams/up",
            json!({"url": url, "stamp": {"allocator": "trace", "header": "X-Trace"}}),
        )
        .await;
    server
}

fn stamps(mock: &Mock) -> Vec<String> {
    mock.requests().iter().map(|request| request.header("x-trace").unwrap().to_owned()).collect()
}

#[tokio::test]
async fn each_call_gets_its_own_number_and_its_caller_learns_which() {
    let mock = Mock::start().await;
    let server = stamping(&mock.url(), json!({"width": 6, "block_size": 3})).await;
    server.cap(&mock, json!({"max_connections": 10})).await;
    let replies = join_all((0..200).map(|n| {
        let server = &server;
        async move { server.post(&format!("/up/{n}")).await }
    }))
    .await;
    for request in mock.requests() {
        let reply = &replies[request.second_word()[1..].parse::<usize>().unwrap()];
        assert_eq!(Some(reply.header("outweir-id")), request.header("x-trace"));
    }
    let mut stamps = stamps(&mock);
    stamps.sort();
    assert_eq!(stamps, (1..=200).map(|n| format!("{n:06}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_call_that_is_refused_is_not_sent_or_brings_its_own_takes_no_number() {
    let mock = Mock::start().await;
    let server = stamping(&mock.url(), json!({})).await;
    let own = server.call(Method::POST, "/up/").header("x-trace", "mine").reply().await;
    assert_eq!(own.header("outweir-id"), "mine");
    server.rate(0, "1s", "0s").await;
    assert_eq!(server.post("/up/").await.own(429, "refused").header("outweir-id"), "");
    server.delete("flow-rules/rate").await;
    server.put("upstreams/lost", json!({"url": "http://nowhere.test", "stamp": {"allocator": "trace", "header": "X-Trace"}})).await;
    assert_eq!(server.post("/lost/").await.own(502, "not-sent").header("outweir-id"), "");
    server.post("/up/").await.is(200);
    assert_eq!(stamps(&mock), ["mine", "1"]);
}

#[tokio::test]
async fn even_a_stamped_get_is_not_retried_and_its_unknown_outcome_names_the_number() {
    let mock = Mock::with(async |mut socket: Socket| {
        socket.request().await;
        socket.reply(200, "outweir-id: forged\r\n", "ok").await;
        socket.request().await;
    })
    .await;
    let server = stamping(&mock.url(), json!({})).await;
    assert_eq!(server.get("/up/").await.is(200).header("outweir-id"), "1");
    assert_eq!(server.get("/up/").await.own(502, "unknown").header("outweir-id"), "2");
    assert_eq!(stamps(&mock), ["1", "2"]);
}

#[tokio::test]
async fn without_a_number_nothing_is_sent_and_no_quota_is_spent() {
    let mock = Mock::start().await;
    let server = stamping(&mock.url(), json!({"max": 1})).await;
    server.rate(2, "1h", "0s").await;
    server.post("/up/").await.is(200);
    server.post("/up/").await.own(409, "refused");
    server.put("allocators/trace", json!({"callers": ["till"]})).await;
    server.post("/up/").await.own(403, "refused");
    server.put("allocators/trace", json!({})).await;
    server.post("/up/").await.is(200);
    assert_eq!(stamps(&mock), ["1", "2"]);
}

#[tokio::test]
async fn a_stamp_always_has_its_allocator() {
    let server = stamping("https://a.test", json!({})).await;
    assert_has(&server.delete("allocators/trace").await.is(409).text, "upstream up stamps calls");
    for (stamp, fix) in [
        (
            json!({"allocator": "nope", "header": "X-A"}),
            "stamp.allocator: there is no allocator named nope",
        ),
        (
            json!({"allocator": "trace", "header": "Host"}),
            "stamp.header: is a header that the gateway manages",
        ),
        (json!({"allocator": "trace"}), "stamp.header: is required"),
    ] {
        assert_has(
            &server
                .try_put("upstreams/b", json!({"url": "https://b.test", "stamp": stamp}))
                .await
                .is(422)
                .text,
            fix,
        );
    }
}
