//! What all types of flow rule share, and access rules.

use crate::support::*;

fn closed(mut fields: Value) -> Value {
    fields["type"] = "rate".into();
    fields["limit"] = 0.into();
    fields
}

#[tokio::test]
async fn an_allow_list_needs_proof_and_a_deny_list_does_not() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let token = server.caller_token("ledger").await;
    let statuses = async || {
        let declared = server.get_with("/up/", "outweir-caller", "ghost").await;
        let known = server.get_with("/up/", "outweir-token", &token).await;
        [server.get("/up/").await.status, declared.status, known.status]
    };
    server.rule("who", json!({"type": "access", "allow": ["ledger", "ghost"]})).await;
    assert_eq!(statuses().await, [403, 403, 200]);
    server.rule("who", json!({"type": "access", "deny": ["ledger", "ghost"]})).await;
    assert_eq!(statuses().await, [200, 403, 403]);
    server.rate(0, "1s", "0s").await;
    let refusal = server.get_with("/up/", "outweir-token", &token).await.own(403, "refused");
    assert_eq!([refusal.header("outweir-rule"), refusal.header("retry-after")], ["who", ""]);

    server.delete("flow-rules/who").await;
    server.rule("rate", closed(json!({"callers": ["ghost"]}))).await;
    assert_eq!(statuses().await, [200, 429, 200]);
    server.rule("rate", closed(json!({"except_callers": ["ledger"]}))).await;
    assert_eq!(statuses().await, [429, 429, 200]);
}

#[tokio::test]
async fn a_shadow_only_counts_and_brings_what_it_spent_into_force() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let rule = |mode| json!({"type": "rate", "limit": 3, "per": "1h", "mode": mode});
    server.rule("r", rule("shadow")).await;
    assert_eq!(server.burst(10, "/up/").await, [200; 10]);
    server.rule("r", rule("off")).await;
    server.get("/up/").await.is(200);
    server.rule("r", rule("enforce")).await;
    server.get("/up/").await.is(429);
    assert_eq!(
        server.read("calls?rule=r&outcome=2xx").await.json()["items"].as_array().unwrap().len(),
        7
    );
    let decisions = ["pass", "shadow", "block"]
        .map(|decision| server.metric("outweir_rule_decisions_total", decision));
    assert_eq!(join_all(decisions).await, [3.0, 7.0, 1.0]);
}

#[tokio::test]
async fn a_fallback_is_marked_stays_text_and_never_makes_a_payment_seem_to_succeed() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let fallback = json!({"status": 200, "headers": {"X-Stale": "yes"}, "body": "<script>\"\r\n"});
    server.rule("r", closed(json!({"match": mock.url(), "fallback": fallback}))).await;
    let reply = server.get("/up/").await.is(200);
    let headers = ["outweir-outcome", "outweir-rule", "x-stale", "cache-control", "content-type"]
        .map(|name| reply.header(name));
    assert_eq!(
        (headers, &*reply.text),
        (["refused", "r", "yes", "no-store", "text/plain; charset=utf-8"], "<script>\"\r\n")
    );
    server.post("/up/").await.own(429, "refused");
    assert_eq!(
        server.raw(&format!("CONNECT {} HTTP/1.1\r\n\r\n", mock.address)).await.status().await,
        429
    );

    server.rule("r", closed(json!({"match": format!("POST:{}", mock.url()), "fallback": {"status": 202, "body": "{}"}}))).await;
    assert_eq!(server.post("/up/").await.is(202).header("content-type"), "application/json");
    server.rule("r", closed(json!({"fallback": {"body": "later"}}))).await;
    assert_eq!((server.post("/up/").await.is(429).text, mock.count()), ("later".into(), 0));
}

#[tokio::test]
async fn counted_calls_spend_unchecked_and_the_rules_own_spend_nothing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let [reads, writes] = ["GET", "POST"].map(|method| format!("{method}:{}", mock.url()));
    server
        .rule(
            "r",
            json!({"match": reads, "counts": writes, "type": "rate", "limit": 2, "per": "1h"}),
        )
        .await;
    assert_eq!(server.burst(5, "/up/").await, [200; 5]);
    for reads_then in [200, 429, 429] {
        server.post("/up/").await.is(200);
        server.get("/up/").await.is(reads_then);
    }
}

#[tokio::test]
async fn outweir_resource_adds_rules_lifts_none_and_cannot_name_an_upstream() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.put("upstreams/other", json!({"url": "https://other.test"})).await;
    server.rule("other", closed(json!({"match": "other"}))).await;
    server
        .rule("export", json!({"match": "export", "type": "rate", "limit": 1, "per": "1h"}))
        .await;
    server.rate(3, "1h", "0s").await;
    for (names, status) in
        [("export, export", 200), ("x,export", 429), ("other", 200), ("x", 200), ("x", 429)]
    {
        server.get_with("/up/", "outweir-resource", names).await.is(status);
    }
    assert_eq!(mock.last().header("outweir-resource"), None);
}

#[tokio::test]
async fn a_rule_that_expires_outlives_a_prune_and_then_deletes_itself() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("r", closed(json!({"expires_at": "2999-01-01T01:00:00+01:00"}))).await;
    let mut document = json!({"upstreams": [{"name": "up", "url": mock.url()}]});
    server.api(Method::POST, "config?prune=true").json(&document).reply().await.is(200);
    assert_eq!(server.read("flow-rules/r").await.json()["expires_at"], "2999-01-01T00:00:00Z");
    server.get("/up/").await.is(429);

    let soon = jiff::Timestamp::now() + Duration::from_millis(300);
    document["flow_rules"] =
        json!([closed(json!({"name": "r", "match": "up", "expires_at": soon}))]);
    server.api(Method::POST, "config").json(&document).reply().await.is(200);
    eventually("the rule is gone", async || server.read("flow-rules/r").await.status == 404).await;
    assert!(jiff::Timestamp::now() >= soon);
    server.get("/up/").await.is(200);
    assert_eq!(
        server.api(Method::POST, "config").json(&document).reply().await.json()["changes"],
        json!([])
    );
}

#[tokio::test]
async fn paced_calls_wait_their_turn_and_keep_to_the_rate() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let started = Instant::now();
    server
        .rule("r", json!({"type": "rate", "algorithm": "pace", "limit": 20, "max_wait": "1m"}))
        .await;
    assert_eq!(server.burst(30, "/up/").await, [200; 30]);
    mock.assert_keeps_to(20, started);
    assert!(started.elapsed() >= Duration::from_millis(29 * 50));
}
