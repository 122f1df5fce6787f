//! Wrong keys and settings, and a database that cannot be written.

use sqlx::Connection;

use super::*;

#[tokio::test]
async fn an_empty_overlong_repeated_or_missing_key_is_refused_and_not_sent() {
    let (mock, server) = start(json!({"key_header": "X-Payment", "require_key": true})).await;
    let call = || server.call(Method::POST, "/up/pay");
    for wrong in [
        call(),
        call().header("idempotency-key", "a"),
        call().header("x-payment", ""),
        call().header("x-payment", "k".repeat(256)),
        call().header("x-payment", &b"\xff"[..]),
        call().header("x-payment", "a").header("x-payment", "a"),
    ] {
        assert_has(&wrong.reply().await.own(400, "refused").text, "X-Payment");
    }
    let long_stamp = call().header("x-payment", "a").header("x-trace", "1".repeat(3000));
    assert_has(&long_stamp.reply().await.own(400, "refused").text, "X-Trace");
    assert_eq!((mock.count(), server.entries("").await.len()), (0, 0));
    let longest = format!("a/b c?{}", "k".repeat(249));
    call().header("x-payment", &longest).reply().await.is(201);
    let path = format!("/_/journal/up/{}", longest.replace('?', "%3F"));
    assert_eq!(server.get(&path).await.is(200).json()["key"], longest);
}

#[tokio::test]
async fn a_body_may_have_four_mebibytes_however_it_is_framed() {
    let (mock, server) = start(json!({})).await;
    server.payment("/up/pay", "a").body(vec![b'x'; 4 << 20]).reply().await.is(201);
    assert_eq!(mock.last().body.len(), 4 << 20);
    server
        .payment("/up/pay", "b")
        .body(vec![b'x'; (4 << 20) + 1])
        .reply()
        .await
        .own(413, "refused");
    let head = "POST /up/pay HTTP/1.1\r\nidempotency-key: a\r\ntransfer-encoding: chunked\r\n\r\n";
    for (last, status) in [("", 201), ("x", 413)] {
        let mut caller = server.raw(head).await;
        caller.write_chunk(&"x".repeat(4 << 20)).await;
        caller.write_chunk(last).await;
        assert_eq!(caller.status().await, status);
    }
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn wrong_settings_are_refused_with_their_cause() {
    let (mock, server) = start(json!({"keep": "400d"})).await;
    for (field, value, cause) in [
        ("journal", json!({"keep": "401d"}), "at most 400d"),
        ("journal", json!({"keep": "0s"}), "at least 1s"),
        ("journal", json!({"keep": 30}), "needs a unit"),
        ("journal", json!(true), "{} has the defaults"),
        ("journal", json!({"requirekey": true}), "did you mean require_key"),
        ("journal", json!({"key_header": "Authorization"}), "credential"),
        ("journal", json!({"key_header": "Host"}), "gateway manages"),
        ("record_headers", json!(["X-Api-Key"]), "credential"),
        ("record_headers", json!(["Set-Cookie"]), "credential"),
        ("record_headers", json!(["x-held"]), "credential"),
        ("record_headers", json!(["X-A, X-B"]), "one name alone"),
    ] {
        let fields =
            json!({"url": mock.url(), "headers": {"X-Held": {"secret": "KEY"}}, field: value});
        assert_has(&server.try_put("upstreams/up", fields).await.is(422).text, cause);
    }
    let server = server.restart().await;
    assert_eq!(server.read("upstreams/up").await.json()["journal"]["keep"], "400d");
    let plain = server.put("upstreams/plain", json!({"url": mock.url()})).await;
    assert_eq!((plain.get("journal"), plain.get("record_headers")), (None, None));
}

#[tokio::test]
async fn with_the_database_locked_only_new_journaled_calls_are_refused_and_they_cost_no_quota() {
    let (mock, server) = start(json!({})).await;
    let other = Mock::start().await;
    server.put("upstreams/other", json!({"url": other.url()})).await;
    let slow = json!({"type": "breaker", "trip": "error_count", "threshold": 1, "min_calls": 1});
    server.rule("breaker", slow).await;
    server.rate(2, "30s", "0s").await;
    let paid = server.pay("/up/pay", "a").await.is(201);
    let lock = server.lock_database().await;
    let meanwhile = async {
        server.post("/other/").await.is(200);
        assert_replayed(&server.pay("/up/pay", "a").await, &paid);
    };
    let (refused, ()) = tokio::join!(server.pay("/up/pay", "b"), meanwhile);
    assert_has(&refused.own(503, "refused").text, "journal");
    assert_eq!(mock.count(), 1);
    lock.close().await.unwrap();
    eventually("calls are journaled again", async || {
        server.pay("/up/pay", "b").await.status == 201
    })
    .await;
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn a_reply_waits_until_it_is_stored() {
    let (mock, server) = start(json!({})).await;
    let outage = async {
        mock.until_count(1).await;
        let lock = server.lock_database().await;
        mock.release();
        // This is longer than one commit waits for a lock.
        pause(3500).await;
        let unlocked = Instant::now();
        lock.close().await.unwrap();
        unlocked
    };
    let pay = async { (server.pay("/up/hold", "a").await.is(201), Instant::now()) };
    let ((paid, answered), unlocked) = tokio::join!(pay, outage);
    assert!(answered > unlocked);
    assert_replayed(&server.pay("/up/hold", "a").await, &paid);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn with_the_disk_full_a_journaled_call_is_refused_until_there_is_room() {
    let mock = acquirer().await;
    let folder = tempfile::TempDir::new().unwrap();
    let server = Process::serve_with_file_limits(folder.path(), "").await;
    configure(&server, &mock, json!({})).await;
    server.pay("/up/pay", "a").await.is(201);
    server.limit_file_size(Some(0));
    for _ in 0..3 {
        server.pay("/up/pay", "b").await.own(503, "refused");
    }
    server.get("/up/pay").await.is(201);
    assert_eq!(mock.count(), 2);
    server.limit_file_size(None);
    eventually("there is room", async || server.pay("/up/pay", "b").await.status == 201).await;
    assert_eq!(mock.count(), 3);
}

#[tokio::test]
async fn no_secret_query_value_or_body_is_readable_in_the_database_or_the_access_log() {
    let mock = acquirer().await;
    let logs = tempfile::TempDir::new().unwrap();
    let log = logs.path().join("access.log");
    let server = Server::with(|settings| settings.access_log = Some(log.clone())).await;
    server.set_secret("KEY", "held-secret");
    let mut fields = upstream_fields(&mock, json!({}));
    fields["headers"] = json!({"X-Api-Key": {"secret": "KEY"}});
    fields["record_headers"] = json!(["X-Order", "Referer"]);
    server.put("allocators/trace", json!({})).await;
    server.put("upstreams/up", fields).await;
    let token = server.caller_token("shop").await;
    for (key, path) in [
        ("a", "/up/pay/cus_9f8e7d6c5b?pin=query-secret"),
        ("b", "/up/reset?pin=query-secret"),
        ("c", "/sk_9f8e7d6c5b/"),
    ] {
        let payment =
            server.payment(path, key).header("outweir-token", &token).bearer_auth("own-secret");
        let payment = payment
            .header("x-order", "order-17")
            .header("referer", "https://a.test/?s=query-secret");
        payment.body("card=request-secret").reply().await;
    }
    let journal_key =
        std::fs::read_to_string(server.data_dir().join("secrets/journal-key")).unwrap();
    let server = server.restart().await;
    for file in [server.data_dir().join("outweir.db"), log] {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert_has(&text, "order-17");
        for secret in ["-secret", "card 4242", "9f8e7d6c5b", &token, journal_key.trim()] {
            assert!(!text.contains(secret), "{secret} is in {file:?}");
        }
    }
}

#[tokio::test]
async fn an_edit_that_ends_a_journal_warns_and_fails_under_strict() {
    let (mock, server) = start(json!({})).await;
    let folder = tempfile::TempDir::new().unwrap();
    for upstream in ["name = 'up'", "name = 'renamed'\njournal = {}"] {
        let document = format!("[[upstreams]]\n{upstream}\nurl = '{}'\n", mock.url());
        std::fs::write(folder.path().join("new.toml"), document).unwrap();
        let mut apply = outweir(folder.path(), &["apply", "new.toml", "--prune", "--strict"]);
        apply.env("OUTWEIR_SERVER", format!("http://{}", server.admin)).env("OUTWEIR_TOKEN", TOKEN);
        assert_has(&run(&mut apply, "").await.unwrap_err(), "its journal ends");
    }
    server.read("upstreams/up").await.is(200);
    server.read("journal?from=2030-01-09&to=2030-01-02").await.is(422);
}
