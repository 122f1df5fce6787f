//! What a vendor's `Retry-After` pauses, and how long calls wait for it.

use super::scripted::*;
use crate::support::*;

#[tokio::test]
async fn retry_after_pauses_only_calls_like_the_refused_one() {
    for (status, then) in [(429, 429), (503, 429), (403, 200)] {
        let (_mock, server) = scripted().await;
        ask(&server, "/up/reports", "a", &format!("{status}|retry-after: 3600")).await.is(status);
        ask(&server, "/up/reports?year=2026", "a", "200").await.is(then);
        for (method, path) in [
            (Method::POST, "/up/payments"),
            (Method::POST, "/up/reports"),
            (Method::GET, "/up/items"),
        ] {
            server.call(method, path).bearer_auth("a").reply().await.is(200);
        }
    }
}

#[tokio::test]
async fn a_second_refused_path_widens_the_pause_to_its_resource() {
    let (_mock, server) = scripted().await;
    ask(&server, "/up/reports/101", "a", "429|retry-after: 600").await.is(429);
    ask(&server, "/up/reports/102", "a", "200").await.is(200);
    ask(&server, "/up/reports/103", "a", "429|retry-after: 600").await.is(429);
    ask(&server, "/up/reports/104", "a", "200").await.own(429, "refused");
    ask(&server, "/up/orders/104", "a", "200").await.is(200);
    assert_eq!(budgets(&server).await[0]["bucket"], "GET /reports/{id}");
    let calls = crate::totals::page::Page::open(&server, "/calls").await;
    assert_eq!(calls.html.matches(">vendor's budget<").count(), 1);
}

#[tokio::test]
async fn a_pause_for_one_model_leaves_the_others_alone_at_any_path() {
    let (_mock, server) = scripted().await;
    let call = async |path, model, reply| {
        post_json(&server, path, &json!({"model": model}), reply).reply().await
    };
    let pause = "429|retry-after: 600";
    // At a path that no model vendor uses, the first refusal shows that bodies are worth reading.
    for (path, refusals) in [("/up/v1/chat/completions", 1), ("/up/v2/infer", 2)] {
        for _ in 0..refusals {
            assert_eq!(call(path, "large", pause).await.header("outweir-outcome"), "");
        }
        call(path, "small", "200").await.is(200);
        call(path, "large", "200").await.own(429, "refused");
    }
}

#[tokio::test]
async fn discords_global_limit_pauses_the_account_and_its_ban_the_origin() {
    let (_mock, server) = scripted().await;
    let global = "429|retry-after: 600|x-ratelimit-global: true|x-ratelimit-scope: global";
    ask(&server, "/up/api/v10/channels/1/messages", "a", global).await.is(429);
    ask(&server, "/up/api/v10/users/@me", "a", "200").await.own(429, "refused");
    ask(&server, "/up/api/v10/users/@me", "b", "200").await.is(200);
    ask(&server, "/up/api/v10/users/@me", "b", "429|retry-after: 600").await.is(429);
    ask(&server, "/up/api/v10/guilds/1", "c", "200").await.own(429, "refused");
}

#[tokio::test]
async fn outweir_max_wait_sets_the_wait_for_a_budget_and_only_shortens_a_rules() {
    let (mock, server) = scripted().await;
    server.put("upstreams/up", json!({"url": mock.url(), "budget_wait": "0s"})).await;
    let waiting = async |path, wait| server.get_with(path, "outweir-max-wait", wait).await;
    server.get_with("/up/", "x-reply", "429|retry-after: 3").await.is(429);
    server.get("/up/").await.own(429, "refused");
    waiting("/up/", "500ms").await.own(429, "refused");
    waiting("/up/", "10m").await.is(200);
    assert_eq!(mock.last().header("outweir-max-wait"), None);

    for (max_wait, asked) in [("0s", "1h"), ("1h", "1s")] {
        server.rate(1, "10m", max_wait).await;
        server.get_with("/up/", "outweir-max-wait", "0s").await;
        assert_eq!(waiting("/up/", asked).await.own(429, "refused").header("outweir-rule"), "rate");
    }
    for wrong in ["600", "2h", "-1s", "soon"] {
        assert_has(&waiting("/up/", wrong).await.own(400, "refused").text, "Outweir-Max-Wait");
    }
}

#[tokio::test]
async fn retry_after_pauses_one_credential_and_its_waiters_then_go_at_a_pace() {
    let (mock, server) = scripted().await;
    ask(&server, "/up/a", "a", "429|retry-after: 2").await.is(429);
    let (waiters, ()) =
        tokio::join!(join_all((0..10).map(|_| ask(&server, "/up/a", "a", "200"))), async {
            ask(&server, "/up/a?b", "b", "200").await.is(200);
        });
    assert!(waiters.iter().all(|reply| reply.status == 200));
    let sent = mock.requests();
    assert_eq!(sent[1].second_word(), "/a?b");
    assert!(
        sent[2].at - sent[0].at >= Duration::from_secs(2)
            && sent[11].at - sent[0].at >= Duration::from_millis(2200)
    );
}

#[tokio::test]
async fn a_call_that_was_admitted_before_a_pause_is_not_written_during_it() {
    let pki = Pki::new();
    let slow_second_handshake = |socket| if socket == 0 { 0 } else { 400 };
    let mock = Mock::listen(
        Some((pki.acceptor(false), slow_second_handshake)),
        async |mut socket: Socket| {
            while socket.request().await.is_some() && socket.hold().await {
                socket.reply(429, "retry-after: 600\r\n", "").await;
            }
        },
    )
    .await;
    let server = Server::start().await;
    server.set_secret("CA", pki.ca_pem());
    server.put("upstreams/up", json!({"url": mock.url(), "tls": {"ca": "CA"}})).await;
    let second = async {
        mock.until_count(1).await;
        tokio::join!(server.get("/up/"), async {
            mock.until_open(2).await;
            mock.release();
        })
        .0
    };
    tokio::join!(server.get("/up/"), second).1.own(429, "refused");
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn nonsense_is_unknown_and_an_endless_pause_is_capped_shown_kept_and_lifted() {
    let (mock, server) = scripted().await;
    for reply in [
        "200|x-ratelimit-limit-requests: -1|x-ratelimit-remaining-requests: -1|x-ratelimit-reset-requests: 0",
        "429|retry-after: Wed, 21 Oct 2015 07:28:00 GMT",
        "429|retry-after: soon",
        "200|retry-after: 600",
    ] {
        ask(&server, "/up/", "sk-hush", reply).await;
    }
    assert_eq!((budgets(&server).await.len(), mock.count()), (0, 4));

    ask(&server, "/up/", "sk-hush", "503|retry-after: 86400").await.is(503);
    let server = server.restart().await;
    let refusal = ask(&server, "/up/", "sk-hush", "200").await.own(429, "refused");
    assert!((3500..=3600).contains(&refusal.header("retry-after").parse().unwrap()));
    assert_eq!(refusal.header("x-should-retry"), "false");
    let page = async |path| server.page(Method::GET, path).bearer_auth(TOKEN).reply().await.text;
    eventually("it raises an alert", async || page("/alerts").await.contains("are paused")).await;
    let shown = [page("/budgets").await, server.metrics().await, server.read("budgets").await.text]
        .concat();
    assert!(
        shown.contains("Paused for 60 minutes")
            && shown.contains("outweir_budget_paused_seconds{")
            && !shown.contains("hush")
    );

    let id = budgets(&server).await[0]["id"].as_str().unwrap().to_owned();
    for (role, status) in [("viewer", 403), ("operator", 303)] {
        let token = server.token(role, json!({"role": role})).await;
        server
            .page(Method::POST, &format!("/budgets/{id}/lift"))
            .bearer_auth(token)
            .reply()
            .await
            .is(status);
    }
    server.delete("budgets/nope").await.is(404);
    ask(&*server.restart().await, "/up/", "sk-hush", "200").await.is(200);
}

#[tokio::test]
async fn githubs_403_pauses_only_when_it_says_so_and_the_refusal_speaks_its_language() {
    let (_mock, server) = scripted().await;
    for (credential, reply, then) in [
        ("a", "403".into(), 200),
        ("b", "403|retry-after: 600|x-github-request-id: 1".into(), 429),
        ("c", github(403, 0, "core"), 429),
        ("d", github(403, 7, "core"), 200),
    ] {
        ask(&server, "/up/repos", credential, &reply).await.is(403);
        ask(&server, "/up/repos", credential, "200").await.is(then);
    }
    ask(&server, "/up/search/issues", "c", "200").await.is(200);
    assert_eq!(
        ask(&server, "/up/user", "c", "200")
            .await
            .own(429, "refused")
            .header("x-ratelimit-remaining"),
        "0"
    );

    server
        .put(
            "upstreams/deaf",
            json!({"url": server.read("upstreams/up").await.json()["url"], "vendor": "none"}),
        )
        .await;
    ask(&server, "/deaf/user", "c", "200").await.is(200);
}

#[tokio::test]
async fn a_client_that_will_give_up_sooner_is_refused_at_once() {
    let (mock, server) = scripted().await;
    server.put("upstreams/up", json!({"url": mock.url(), "budget_wait": "1h"})).await;
    server.get_with("/up/", "x-reply", "429|retry-after: 100").await;
    let refusal =
        server.get_with("/up/", "x-stainless-read-timeout", "60").await.own(429, "refused");
    assert!((90_000..=100_000).contains(&refusal.header("retry-after-ms").parse().unwrap()));
}
