//! What a repeat gets, for each way in which the first call can go.

use super::*;
use crate::totals::page::Page;

#[tokio::test]
async fn a_repeat_of_an_answered_call_gets_its_reply_and_spends_nothing_even_after_a_restart() {
    let (mock, server) = start(json!({})).await;
    server.rate(2, "1h", "0s").await;
    let paid = server.pay("/up/pay", "a").await.is(201);
    let declined = server.pay("/up/status/402", "b").await.is(402);
    assert_eq!(paid.header("idempotent-replayed"), "");
    assert_eq!(mock.requests()[0].header("idempotency-key"), Some("a"));
    let server = server.restart().await;
    let again = server.pay("/up/pay", "a").await;
    assert_replayed(&again, &paid);
    assert_replayed(&server.pay("/up/status/402", "b").await, &declined);
    assert_eq!(mock.count(), 2);
    let record = server.record(&again).await;
    assert_eq!(
        json!([record["replayed"], record["journal_entry"]]),
        json!([true, paid.request_id()])
    );
    assert_eq!(server.metric("outweir_upstream_responses_total", "").await, 0.0);
    eventually("the repeats are counted, and not as sent", async || {
        let page = Page::open(&server, "/").await;
        page.tile("calls") == 4 && [page.tile("sent"), page.tile("replayed")] == [2, 2]
    })
    .await;
    // The record in memory is gone, but the entry is not.
    assert_eq!(server.record(&paid).await["id"], paid.header("outweir-id"));
}

#[tokio::test]
async fn a_call_is_on_disk_before_the_vendor_sees_it_and_is_finished_when_its_caller_leaves() {
    let (mock, server) = start(json!({})).await;
    let caller = server
        .raw("POST /up/hold HTTP/1.1\r\nidempotency-key: a\r\ncontent-length: 8\r\n\r\namount=5")
        .await;
    mock.until_count(1).await;
    let stored: (String, String) = sqlx::query_as("SELECT state, stamp FROM journal")
        .fetch_one(&mut server.database().await)
        .await
        .unwrap();
    assert_eq!((&*stored.0, Some(&*stored.1)), ("pending", mock.last().header("x-trace")));
    drop(caller);
    pause(200).await;
    mock.release();
    eventually("it is answered", async || server.states("a").await == ["answered"]).await;
    assert_eq!(server.pay("/up/hold", "a").await.is(201).header("outweir-id"), stored.1);
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn a_call_whose_caller_leaves_it_in_a_queue_is_never_sent() {
    let (mock, server) = start(json!({})).await;
    server.rule("one", json!({"type": "concurrency", "limit": 1, "max_wait": "30s"})).await;
    let leave = async {
        mock.until_count(1).await;
        let caller = server.raw("POST /up/pay HTTP/1.1\r\nidempotency-key: b\r\n\r\n").await;
        server.until_waiting(1).await;
        drop(caller);
        server.until_waiting(0).await;
        mock.release();
    };
    tokio::join!(server.pay("/up/hold", "a"), leave);
    assert_eq!(server.pay("/up/pay", "b").await.is(201).header("idempotent-replayed"), "");
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn repeats_of_a_call_that_is_under_way_get_the_same_reply_whatever_it_is() {
    for (path, status) in [
        ("/up/hold", 201),
        ("/up/hold/status/503", 503),
        ("/up/hold/status/429", 429),
        ("/up/hold/reset", 502),
    ] {
        let (mock, server) = start(json!({})).await;
        let release = async {
            mock.until_count(1).await;
            server.payment(path, "a").body("another").reply().await.own(422, "refused");
            pause(1000).await;
            mock.release();
        };
        let (replies, ()) = tokio::join!(join_all((0..20).map(|_| server.pay(path, "a"))), release);
        assert_eq!(mock.count(), 1, "{path}");
        for reply in &replies {
            assert_eq!(
                (reply.status, reply.header("outweir-id")),
                (status, "T000000001"),
                "{path}"
            );
            assert!(status == 502 || reply.text == replies[0].text);
        }
    }
}

#[tokio::test]
async fn a_key_is_free_again_after_a_refusal_a_failed_dial_a_401_or_a_429() {
    let (mock, server) = start(json!({})).await;
    server.rate(0, "1h", "0s").await;
    server.pay("/up/pay", "a").await.own(429, "refused");
    server.delete("flow-rules/rate").await.is(204);
    let mut unreachable = upstream_fields(&mock, json!({}));
    unreachable["url"] = "http://nowhere.test".into();
    server.dns.fail("nowhere.test");
    server.put("upstreams/up", unreachable).await;
    server.pay("/up/pay", "a").await.own(502, "not-sent");
    configure(&server, &mock, json!({})).await;
    server.pay("/up/status/401", "a").await.is(401);
    server.pay("/up/status/429", "a").await.is(429);
    let paid = server.pay("/up/pay", "a").await.is(201);
    assert_replayed(&server.pay("/up/pay", "a").await, &paid);
    assert_eq!(mock.count(), 3);
    assert_eq!(server.states("a").await, ["answered", "answered", "answered", "not-sent"]);
}

#[tokio::test]
async fn an_unknown_call_is_not_sent_again_until_an_operator_says_that_it_was_not_executed() {
    let (mock, server) = start(json!({})).await;
    let lost = server.pay("/up/reset", "a").await.own(502, "unknown");
    let failed = server.pay("/up/status/500", "b").await.is(500);
    assert_has(&failed.text, "charge");
    for (path, key, first) in [("/up/reset", "a", &lost), ("/up/status/500", "b", &failed)] {
        let again = server.pay(path, key).await.own(502, "unknown");
        assert_eq!(again.header("outweir-id"), first.header("outweir-id"));
        assert_eq!(again.header("stripe-should-retry"), "false");
    }
    assert_eq!((lost.header("x-should-retry"), mock.count()), ("false", 2));
    assert_eq!(server.read("calls?outcome=to-reconcile").await.json()["total"], 1);
    server.until_alert("unresolved_calls").await;
    server.until_metric("outweir_journal_unresolved", "up", 2).await;

    let resolve = format!("/api/v1/journal/{}/resolve", lost.request_id());
    for (role, status) in [("viewer", 403), ("operator", 200), ("admin", 409)] {
        let token = server.token(role, json!({"role": role})).await;
        let fields = json!({"executed": true, "note": "ticket 7"});
        server
            .page(Method::POST, &resolve)
            .bearer_auth(token)
            .json(&fields)
            .reply()
            .await
            .is(status);
    }
    let resolution = server.entries("state=resolved").await[0]["resolution"].take();
    assert_eq!(json!([resolution["by"], resolution["note"]]), json!(["operator", "ticket 7"]));
    let executed = server.pay("/up/reset", "a").await.own(409, "refused");
    assert_eq!(executed.header("outweir-id"), lost.header("outweir-id"));

    server.resolve(failed.request_id(), json!({})).await.is(422);
    server.resolve(executed.request_id(), json!({"executed": false})).await.is(404);
    server.resolve(failed.request_id(), json!({"executed": false})).await.is(200);
    let paid = server.pay("/up/pay", "b").await.is(201);
    assert_ne!(paid.header("outweir-id"), failed.header("outweir-id"));
    assert_eq!(mock.count(), 3);
    server.until_metric("outweir_journal_unresolved", "up", 0).await;
}

#[tokio::test]
async fn a_resend_keeps_its_stamp_and_only_an_executed_one_settles_the_entry() {
    let mock = Mock::with(|mut socket| async move {
        if socket.request().await.is_some() && socket.number > 0 {
            let status = [429, 500, 201][socket.number - 1];
            socket.reply(status, "connection: close\r\n", "paid").await;
        }
    })
    .await;
    let server = Server::start().await;
    configure(&server, &mock, json!({"resend_unknown": true})).await;
    let lost = server.pay("/up/pay", "a").await.own(502, "unknown");
    assert_eq!(lost.header("x-should-retry"), "");
    server.rate(0, "1h", "0s").await;
    server.pay("/up/pay", "a").await.own(429, "refused");
    server.delete("flow-rules/rate").await.is(204);
    for status in [429, 500] {
        server.pay("/up/pay", "a").await.is(status);
        assert_eq!(server.states("a").await, ["unknown"]);
    }
    let paid = server.pay("/up/pay", "a").await.is(201);
    assert_replayed(&server.pay("/up/pay", "a").await, &paid);
    let stamps =
        Vec::from_iter(mock.requests().iter().map(|it| it.header("x-trace").unwrap().to_owned()));
    assert_eq!(stamps, [lost.header("outweir-id"); 4]);
    let entry = server.read(&format!("journal/{}", paid.request_id())).await.json();
    assert_eq!(
        json!([entry["state"], entry["request_id"]]),
        json!(["answered", lost.request_id()])
    );
    assert_eq!(entry["resends"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_key_belongs_to_one_request_of_one_caller_to_one_upstream() {
    let (mock, server) = start(json!({})).await;
    let payment = |path| server.payment(path, "a").bearer_auth("sk_one");
    let paid = payment("/up/pay?n=1").reply().await.is(201);
    let put = server.call(Method::PUT, "/up/pay?n=1").header("idempotency-key", "a");
    for other in [
        put.bearer_auth("sk_one").body("amount=5"),
        payment("/up/refund?n=1"),
        payment("/up/pay?n=2"),
        payment("/up/pay?n=1").body("amount=6"),
        payment("/up/pay?n=1").header("stripe-account", "acct_2"),
        server.payment("/up/pay?n=1", "a").bearer_auth("sk_two"),
    ] {
        assert_eq!(other.reply().await.own(422, "refused").header("outweir-id"), "");
    }
    // Neither other headers nor an edit of the upstream make it another request.
    let mut edited = upstream_fields(&mock, json!({}));
    edited["url"] = format!("{}/v2", mock.url()).into();
    server.put("upstreams/up", edited).await;
    assert_replayed(&payment("/up/pay?n=1").header("x-retry-count", "1").reply().await, &paid);
    assert_eq!(mock.count(), 1);

    server.put("upstreams/second", upstream_fields(&mock, json!({}))).await;
    payment("/second/pay?n=1").reply().await.is(201);
    let theirs = payment("/up/pay?n=1").header("outweir-caller", "shop").reply().await.is(201);
    assert_eq!(mock.count(), 3);
    let own = server.get_with("/_/journal/up/a", "outweir-caller", "shop").await.is(200).json();
    assert_eq!(json!([own["id"], own["state"]]), json!([theirs.header("outweir-id"), "answered"]));
    server.get_with("/_/journal/up/a", "outweir-caller", "stranger").await.own(404, "refused");
}

#[tokio::test]
async fn a_repeat_is_still_held_to_access_rules() {
    let (_mock, server) = start(json!({})).await;
    server.pay("/up/pay", "a").await.is(201);
    server.rule("closed", json!({"type": "access", "allow": ["shop"]})).await;
    server.pay("/up/pay", "a").await.own(403, "refused");
}

#[tokio::test]
async fn calls_without_a_key_are_each_sent_once_and_reads_are_not_journaled() {
    let mock = Mock::with(|mut socket| async move {
        // The second request on each socket meets a close.
        if socket.request().await.is_some() {
            socket.reply(200, "", "ok").await;
            socket.request().await;
        }
    })
    .await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": mock.url(), "journal": {}})).await;
    server.post("/up/pay").await.is(200);
    server.call(Method::DELETE, "/up/pay").reply().await.own(502, "unknown");
    assert_eq!(mock.count(), 2);
    for _ in 0..2 {
        assert_eq!(
            server
                .get_with("/up/pay", "idempotency-key", "a")
                .await
                .is(200)
                .header("idempotent-replayed"),
            ""
        );
    }
    let entries = server.entries("").await;
    assert_eq!(
        Vec::from_iter(entries.iter().map(|it| json!([it["key"], it["state"]]))),
        [json!([null, "unknown"]), json!([null, "answered"])]
    );
}

#[tokio::test]
async fn a_reply_is_stored_up_to_one_mebibyte_and_a_repeat_of_any_other_gets_409() {
    let mock = Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            let Ok(size) = request.second_word()[1..].parse() else {
                socket.write("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nok").await;
                return;
            };
            socket.reply(201, "", &"x".repeat(size)).await;
        }
    })
    .await;
    let server = Server::start().await;
    configure(&server, &mock, json!({})).await;
    for size in [0, 1 << 20, (1 << 20) + 1, 5 << 20] {
        let (path, key) = (format!("/up/{size}"), size.to_string());
        let first = server.pay(&path, &key).await.is(201);
        assert_eq!(first.text.len(), size);
        let again = server.pay(&path, &key).await;
        if size <= 1 << 20 {
            assert_replayed(&again, &first);
        } else {
            assert_eq!(again.own(409, "refused").json()["first_status"], 201);
        }
    }
    let broken = server.payment("/up/broken", "b").send().await.unwrap();
    assert_eq!(broken.status(), 200);
    broken.bytes().await.unwrap_err();
    assert_eq!(
        server.pay("/up/broken", "b").await.own(409, "refused").header("x-should-retry"),
        "false"
    );

    server.set_secret("journal-key", "another secret");
    assert_eq!(server.pay("/up/0", "0").await.own(409, "refused").json()["first_status"], 201);
    assert_eq!(mock.count(), 5);
}

#[tokio::test]
async fn an_event_stream_reaches_its_caller_as_it_comes_and_is_replayed_whole() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        socket.write(head).await;
        socket.write_chunk("data: 1\n\n").await;
        socket.hold().await;
        socket.write_chunk("data: 2\n\n").await;
        socket.write_chunk("").await;
    })
    .await;
    let server = Server::start().await;
    configure(&server, &mock, json!({})).await;
    let mut stream = server.payment("/up/run", "a").send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "data: 1\n\n");
    mock.release();
    assert_eq!(stream.text().await.unwrap(), "data: 2\n\n");
    assert_eq!(server.states("a").await, ["answered"]);
    assert_eq!(server.pay("/up/run", "a").await.text, "data: 1\n\ndata: 2\n\n");
}

#[tokio::test]
async fn a_stop_waits_for_a_call_whose_caller_has_left() {
    let (mock, server) = start(json!({})).await;
    let caller = server.raw("POST /up/hold HTTP/1.1\r\nidempotency-key: a\r\n\r\n").await;
    mock.until_count(1).await;
    drop(caller);
    let release = async {
        pause(1500).await;
        mock.release();
    };
    let (server, ()) = tokio::join!(server.restart(), release);
    assert_eq!(server.states("a").await, ["answered"]);
}

#[tokio::test]
async fn a_vendors_409_to_a_resend_leaves_it_unknown_and_every_attempts_id_is_kept() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        let headers = format!("connection: close\r\nrequest-id: req_{}\r\n", socket.number);
        let status = [500, 409, 201][socket.number];
        socket.reply(status, &headers, "").await;
    })
    .await;
    let server = Server::start().await;
    configure(&server, &mock, json!({"resend_unknown": true})).await;
    for (status, state) in [(500, "unknown"), (409, "unknown"), (201, "answered")] {
        server.pay("/up/pay", "a").await.is(status);
        assert_eq!(server.states("a").await, [state]);
    }
    assert_eq!(server.entries("key=a").await[0]["headers"]["request-id"], "req_0, req_2");
}

#[tokio::test]
async fn a_redirect_that_sends_the_call_again_is_followed_once() {
    let mock = Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            match request.header("x-to") {
                Some(to) => socket.reply(307, &format!("location: {to}\r\n"), "").await,
                None => socket.reply(201, "", "paid").await,
            }
        }
    })
    .await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": format!("{}/v1", mock.url()), "journal": {}})).await;
    let redirected =
        async |to: &str| server.payment("/up/old", to).header("x-to", to).reply().await;
    for to in ["/v1/new".to_owned(), format!("{}/v1/new", mock.url())] {
        assert!(redirected(&to).await.is(307).header("location").ends_with("/up/new"));
        server.pay("/up/new", &to).await.is(201);
        redirected(&to).await.own(422, "refused");
    }
    for to in ["https://other.test/v1/new", "//other.test/v1/new", "/v2/new", "/v1/../new"] {
        redirected(to).await.is(307);
        assert_eq!(redirected(to).await.own(409, "refused").json()["first_status"], 307);
    }
    assert_eq!(mock.count(), 8);
}

#[tokio::test]
async fn a_stream_that_outlasts_its_caller_is_ended_after_the_response_timeout() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        socket.write(head).await;
        loop {
            socket.write_chunk(":\n\n").await;
            pause(50).await;
        }
    })
    .await;
    let server = Server::start().await;
    let fields = json!({"url": mock.url(), "journal": {}, "response_timeout": "500ms"});
    server.put("upstreams/up", fields).await;
    let stream = server.payment("/up/run", "a").send().await.unwrap();
    pause(1000).await;
    assert_eq!(server.states("a").await, ["pending"]);
    drop(stream);
    eventually("it is answered", async || server.states("a").await == ["answered"]).await;
    server.pay("/up/run", "a").await.own(409, "refused");
}
