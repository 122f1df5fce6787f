use crate::support::*;

fn one_each(key: &str) -> Value {
    json!({"type": "rate", "limit": 1, "per": "1h", "key": key})
}

#[tokio::test]
async fn each_value_has_a_budget_however_it_is_spelled_and_a_call_without_one_passes() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let by_path = json!({"match": format!("{}/users/{{user}}", mock.url()), "type": "rate", "limit": 1, "per": "1h", "key": "path:user"});
    for (rule, [first, same, other, none]) in [
        (
            one_each("query:t"),
            [("/up/?t=a+b", ""), ("/up/x?u=1&%74=a%20b", ""), ("/up/?t=b", ""), ("/up/?t=", "")],
        ),
        (
            by_path,
            [("/up/users/a", ""), ("/up//users/%61/x", ""), ("/up/users/b", ""), ("/up/users", "")],
        ),
        (
            one_each("header:OUTWEIR-CALLER"),
            [("/up/", "a"), ("/up/x", "a"), ("/up/", "b"), ("/up/", "")],
        ),
        (one_each("caller"), [("/up/", "a"), ("/up/x", "a"), ("/up/", "b"), ("/up/", "")]),
    ] {
        server.rule("r", rule).await;
        for ((path, caller), status) in
            [(first, 200), (same, 429), (other, 200), (none, 200), (none, 200)]
        {
            server.get_with(path, "outweir-caller", caller).await.is(status);
        }
    }
    assert!(!server.metrics().await.contains("/users/a"), "a key's value is shown");
}

#[tokio::test]
async fn overrides_and_spent_quota_follow_their_key_through_edits_and_a_restart() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let rule = |gold| json!({"type": "rate", "algorithm": "bucket", "limit": 1, "burst": 3, "per": "1h", "key": "header:X-T", "overrides": {"gold": gold, "banned": 0}});
    let passed = async |server: &Server, tenant| {
        let replies = join_all((0..20).map(|_| server.get_with("/up/", "x-t", tenant))).await;
        replies.iter().filter(|reply| reply.status == 200).count()
    };
    server.rule("r", rule(4)).await;
    assert_eq!(
        [
            passed(&server, "hush-hush").await,
            passed(&server, "gold").await,
            passed(&server, "banned").await
        ],
        [3, 6, 0]
    );
    let page = server.page(Method::GET, "/flow-rules").bearer_auth(TOKEN).reply().await.text;
    assert_has(&page, "of 2 keys");
    assert!(!(page + &server.metrics().await).contains("hush"));

    let server = server.restart().await;
    server.rule("r", rule(6)).await;
    assert_eq!([passed(&server, "hush-hush").await, passed(&server, "gold").await], [0, 2]);
}

#[tokio::test]
async fn one_keys_waiters_do_not_hold_up_anothers() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server
        .rule("r", json!({"type": "concurrency", "limit": 1, "max_wait": "1m", "key": "caller"}))
        .await;
    let busy = join_all((0..3).map(|_| server.get_with("/up/hold", "outweir-caller", "busy")));
    let (busy, ()) = tokio::join!(busy, async {
        server.until_waiting(2).await;
        server.get_with("/up/", "outweir-caller", "calm").await.is(200);
        mock.release();
    });
    assert!(busy.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn bad_keys_and_overrides_are_told_their_fix() {
    let server = Server::start().await;
    for (fields, fix) in [
        (json!({"key": "cookie:a"}), "key: must be caller, origin"),
        (json!({"key": "path:user"}), "key: needs {user} in `match`"),
        (json!({"overrides": {"a": 1}}), "overrides: lists values of `key`"),
        (
            json!({"key": "header:Authorization", "overrides": {"sk-1": 1}}),
            "overrides: would store credentials",
        ),
        (
            json!({"key": "query:api_key", "overrides": {"sk-1": 1}}),
            "overrides: would store credentials",
        ),
        (json!({"burst": 5}), "burst: goes only with `algorithm` bucket"),
        (
            json!({"fallback": {"status": 204, "body": "x"}}),
            "fallback.body: cannot go with this status",
        ),
        (json!({"fallback": {"headers": {"Outweir-Outcome": "ok"}}}), "the gateway manages"),
        (json!({"expires_at": "2020-01-01T00:00:00Z"}), "expires_at: is in the past"),
        (json!({"expires_at": "2999-01-01 10:00"}), "expires_at: must be a time with its zone"),
    ] {
        let mut rule = json!({"match": "up", "type": "rate", "limit": 1});
        rule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let reply = server.try_put("flow-rules/r", rule).await.is(422);
        assert_has(reply.json()["detail"].as_str().unwrap(), fix);
        assert!(!reply.text.contains("sk-1"));
    }
}

#[tokio::test]
async fn a_large_body_gives_its_key_without_holding_up_other_calls() {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.threads = 1.try_into().unwrap()).await;
    server.upstream(&mock).await;
    // Each key is a pass over the body, so that parsing far outlasts any noise from the machine.
    for field in ["to", "a", "b", "c", "d", "e"] {
        server.rule(field, one_each(&format!("json:{field}"))).await;
    }
    let fields: String = (0..340_000).map(|n| format!("\"{n}\":0,")).collect();
    let body = format!("{{{fields}\"to\":\"ann\"}}");
    let request = format!("POST /up/big HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());

    let mut other = Peer::connect(&server.gateway).await;
    let mut longest = Duration::ZERO;
    let other_calls = async {
        loop {
            let start = Instant::now();
            other.write("GET /up/ HTTP/1.1\r\n\r\n").await;
            assert_eq!(other.status().await, 200);
            longest = longest.max(start.elapsed());
            pause(5).await;
        }
    };
    let start = Instant::now();
    tokio::select! {
        status = async { server.raw(&request).await.status().await } => assert_eq!(status, 200),
        () = other_calls => {}
    }
    let took = start.elapsed();
    assert!(longest > Duration::ZERO && longest < took / 3, "a call took {longest:?} of {took:?}");
    assert!(mock.requests().iter().any(|request| request.body == body.as_bytes()));
    for (to, status) in [("ann", 429), ("bob", 200)] {
        server.call(Method::POST, "/up/").json(&json!({"to": to})).reply().await.is(status);
    }
}

#[tokio::test]
async fn past_max_keys_a_new_value_is_refused_for_that_reason_until_others_go_idle() {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.max_keys = 3).await;
    server.upstream(&mock).await;
    server.rule("r", json!({"type": "concurrency", "limit": 2, "key": "header:tenant"})).await;
    let mut alerts = server.events("topics=alerts").await;
    let hold = async |tenant| {
        server.raw(&format!("GET /up/hold HTTP/1.1\r\ntenant: {tenant}\r\n\r\n")).await
    };
    let callers = join_all(["a", "b", "c"].map(hold)).await;
    mock.until_count(3).await;
    let refusal = server.get_with("/up/", "tenant", "d").await.own(503, "refused");
    assert_has(&refusal.text, "--max-keys is reached");
    server.get_with("/up/", "tenant", "a").await.is(200);
    assert_eq!(alerts.next("alert").await["kind"], "too_many_keys");
    assert_eq!(server.metric("outweir_keys", "").await, 3.0);
    drop(callers);
    server.until_metric("outweir_keys", "", 0).await;
    server.get_with("/up/", "tenant", "d").await.is(200);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_25_000_new_values_passes_under_a_long_rate() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("r", json!({"type": "rate", "limit": 5, "per": "1h", "key": "header:user"})).await;
    let caller = async |first: usize| {
        let mut peer = Peer::connect(&server.gateway).await;
        for user in (first..25_000).step_by(200) {
            peer.write(format!("GET /up/ HTTP/1.1\r\nuser: {user}\r\n\r\n")).await;
            assert_eq!(peer.status().await, 200);
        }
    };
    join_all((0..200).map(caller)).await;
    assert_eq!((mock.count(), server.metric("outweir_keys", "").await), (25_000, 25_000.0));
}
