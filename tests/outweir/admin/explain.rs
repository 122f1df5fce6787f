//! Explain's answer is compared with what the gateway then does.

use crate::{support::*, vendors::scripted::*};

async fn explain(server: &Api, url: &str, caller: &str) -> Value {
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("url", url), ("caller", caller)])
        .finish();
    server.read(&format!("explain?{query}")).await.is(200).json()
}

/// The checks with this effect, each as its kind and name, with `?` if it has a condition.
fn that(effect: &str, answer: &Value) -> Vec<String> {
    let checks = answer["checks"].as_array().unwrap().iter().filter(|it| it["now"] == effect);
    let describe = |check: &Value| {
        let name = if check["kind"] == "pause" { "" } else { check["name"].as_str().unwrap() };
        let doubt = if check["condition"].is_null() { "" } else { "?" };
        format!("{} {name}{doubt}", check["kind"].as_str().unwrap())
    };
    checks.map(describe).collect()
}

#[tokio::test]
async fn every_spelling_of_a_refused_call_names_the_rule_and_spends_nothing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(1, "1h", "0s").await;
    let port = server.app.gateway.port();
    let url = mock.url();
    let spellings = [
        "up".to_owned(),
        "up/items?page=2".into(),
        "/up/items".into(),
        "10.0.0.1 - - [02/Jan/2030:10:00:00 +0000] \"GET /up/items HTTP/1.1\" 429".into(),
        format!("curl -X POST 'http://127.0.0.1:{port}/up/items' -d a=1"),
        "rate".into(),
        format!("http://localhost:{port}/up/items"),
        format!("http://outweir.internal:{port}/up/items"),
        format!("localhost:{port}/up/items?next=https://a.test"),
        "http://outweir/up/items".into(),
        "http://localhost:8080/up/items".into(),
        format!(" \"{url}/items\" "),
        format!("{}/items", mock.address),
        format!("GET:{url}/items/{{id}}"),
        format!("CONNECT {}", mock.address),
    ];
    for spelling in &spellings {
        assert_eq!(
            that("passes", &explain(&server, spelling, "").await),
            ["flow_rule rate"],
            "{spelling}"
        );
    }
    assert_eq!(server.burst(2, "/up/items").await, [200, 429]);
    for spelling in &spellings {
        let answer = explain(&server, spelling, "").await;
        assert_eq!(that("refuses", &answer), ["flow_rule rate"], "{spelling}");
        assert_eq!(answer["flow_rules"], json!(["rate"]));
    }
    server.rate(1, "1h", "2h").await;
    assert_eq!(that("waits", &explain(&server, "up", "").await), ["flow_rule rate"]);
    assert_has(&server.read("explain?url=/UP/items").await.is(422).text, "did you mean up?");
}

#[tokio::test]
async fn what_the_question_leaves_open_is_listed_with_its_condition() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    for name in ["up", "twin"] {
        server.put(&format!("upstreams/{name}"), json!({"url": mock.url()})).await;
    }
    let shut = |mut fields: Value| {
        fields["type"] = "rate".into();
        fields["limit"] = 0.into();
        fields
    };
    server.rule("a-twin", shut(json!({"match": "twin"}))).await;
    server.rule("b-batch", shut(json!({"callers": ["batch"]}))).await;
    server.rule("c-named", shut(json!({"match": "reports"}))).await;
    server.rule("d-deny", json!({"type": "access", "deny": ["web"]})).await;
    server.rule("e-shadow", shut(json!({"mode": "shadow"}))).await;
    server
        .rule("f-keyed", json!({"type": "rate", "limit": 1, "per": "1h", "key": "query:user"}))
        .await;
    assert_eq!(server.burst(2, "/up/?user=ada").await, [200, 429]);

    let refusing = async |url: &str, caller| {
        let mut names = that("refuses", &explain(&server, url, caller).await);
        names.sort();
        names.join(" ").replace("flow_rule ", "")
    };
    assert_eq!(refusing(&mock.url(), "").await, "a-twin? b-batch? c-named? d-deny? f-keyed?");
    assert_eq!(refusing("/up/?user=bob", "batch").await, "b-batch c-named?");
    assert_eq!(refusing("/up/?user=ada", "web").await, "c-named? d-deny f-keyed");
    assert_eq!(refusing("reports", "").await, "c-named");
    assert_eq!(refusing("resource:reports", "").await, "c-named");
    assert_eq!(explain(&server, &mock.url(), "").await["upstreams"], json!(["twin", "up"]));
}

#[tokio::test]
async fn a_placeholder_and_a_missing_method_stand_for_any() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let at = |path: &str| format!("{}/users/{path}", mock.url());
    let each =
        json!({"match": at("{user}"), "type": "rate", "limit": 1, "per": "1h", "key": "path:user"});
    server.rule("a-each", each).await;
    server.rule("b-one", json!({"match": at("9"), "type": "rate", "limit": 0})).await;
    server
        .rule("c-post", json!({"match": format!("POST:{}", at("")), "type": "rate", "limit": 0}))
        .await;
    let shut_for_one =
        json!({"type": "rate", "limit": 9, "key": "header:t", "overrides": {"bad": 0}});
    server.rule("d-override", shut_for_one).await;
    assert_eq!(server.burst(2, "/up/users/7").await, [200, 429]);
    let refusing = async |url: &str| {
        let mut names = that("refuses", &explain(&server, url, "").await);
        names.sort();
        names.join(" ").replace("flow_rule ", "")
    };
    assert_eq!(refusing(&format!("GET:{}", at("{id}"))).await, "a-each? b-one? d-override?");
    assert_eq!(refusing("/up/users/7").await, "a-each c-post? d-override?");
    assert_eq!(refusing("GET /up/users/8").await, "d-override?");
}

#[tokio::test]
async fn pauses_credentials_breakers_and_private_addresses_are_explained() {
    let (mock, server) = scripted().await;
    server.get_with("/up/slow", "x-reply", "429|retry-after: 600").await.is(429);
    ask(&server, "/up/keyed", "a-key", "429|retry-after: 600").await.is(429);
    server.get("/up/slow").await.own(429, "refused");
    for (url, refusing) in
        [("/up/slow", &["pause "][..]), ("/up/keyed", &["pause ?"]), ("/up/other", &[])]
    {
        assert_eq!(that("refuses", &explain(&server, url, "").await), refusing, "{url}");
    }

    let held = json!({"url": mock.url(), "headers": {"Authorization": {"secret": "KEY"}}});
    server.put("upstreams/held", held).await;
    server.put("callers/shop", json!({})).await;
    let refusing = async |url, caller| that("refuses", &explain(&server, url, caller).await);
    assert_eq!(refusing("/held/", "shop").await, ["credential held"]);
    server.set_secret("KEY", "value");
    assert_eq!(refusing("/held/", "shop").await, [""; 0]);
    assert_eq!(refusing("/held/", "stranger").await, ["credential held"]);
    server.get_with("/held/", "outweir-caller", "stranger").await.is(403);

    let breaker = json!({"type": "breaker", "trip": "error_count", "threshold": 0, "min_calls": 1, "open_for": "1h"});
    server.rule("b", breaker).await;
    server.get_with("/up/other", "x-reply", "500").await.is(500);
    eventually("it opens", async || refusing("/up/other", "").await == ["flow_rule b"]).await;
    // The address is only classified.
    assert_eq!(refusing("http://10.1.2.3/", "").await, ["gateway gateway"]);
}
