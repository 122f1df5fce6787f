//! The document, its revisions, and `explain`.

use crate::support::*;

async fn revision(server: &Server) -> Value {
    server.read("config").await.json()["revision"].take()
}

async fn apply(server: &Server, query: &str, document: &Value) -> Reply {
    server.api(Method::POST, &format!("config{query}")).json(document).reply().await
}

#[tokio::test]
async fn a_document_is_applied_whole_or_not_at_all() {
    let server = Server::start().await;
    server.put("callers/old", json!({})).await;
    let before = revision(&server).await;
    let mut document =
        json!({"revision": "ignored", "allocators": [{"name": "a"}, {"name": "b", "start": -1}]});
    assert_eq!(
        apply(&server, "", &document).await.is(422).json()["errors"][0]["field"],
        "allocators[1].start"
    );
    document["allocators"][1]["start"] = 5.into();
    let planned = apply(&server, "?dry_run=true&prune=true", &document).await.is(200).json();
    apply(&server, "?dryrun=true", &document).await.is(400);
    assert_eq!(revision(&server).await, before);

    let done = apply(&server, "?prune=true", &document).await.is(200).json();
    let actions: Vec<_> =
        done["changes"].as_array().unwrap().iter().map(|change| &change["action"]).collect();
    assert_eq!(
        (&planned["changes"], actions),
        (&done["changes"], vec![&json!("create"), &json!("create"), &json!("delete")])
    );
    let exported = server.read("config").await.json();
    assert_eq!((&exported["revision"], &exported["callers"]), (&done["revision"], &json!([])));
    assert_eq!(
        apply(&server, "?prune=true", &exported).await.json(),
        json!({"revision": done["revision"], "changes": [], "warnings": []})
    );
}

#[tokio::test]
async fn each_change_is_a_revision_with_its_author_and_nothing_else_is() {
    let server = Server::start().await;
    let rule = json!({"match": "*", "type": "rate", "limit": 1});
    server.put("flow-rules/r", rule.clone()).await;
    let read = server.read("config").await;
    server.put("flow-rules/r", rule).await;
    let operator = server.token("ada", json!({"role": "operator"})).await;
    let conditional =
        || server.api(Method::GET, "config").header("if-none-match", read.header("etag")).reply();
    conditional().await.is(304);
    server.page(Method::DELETE, "/api/v1/flow-rules/r").bearer_auth(operator).reply().await.is(204);
    conditional().await.is(200);

    let history = "SELECT author, old_body IS NULL FROM revisions JOIN changes ON revision = number ORDER BY number";
    let rows: Vec<(String, bool)> =
        sqlx::query_as(history).fetch_all(&mut server.database().await).await.unwrap();
    assert_eq!(rows, [("admin token".into(), true), ("ada".into(), false)]);
}

#[tokio::test]
async fn the_number_of_items_is_bounded() {
    let server = Server::start().await;
    let callers = |count| json!({"callers": (0..count).map(|n| json!({"name": format!("c{n}")})).collect::<Vec<_>>()});
    assert_has(&apply(&server, "", &callers(20_001)).await.is(422).text, "the limit is 20000");
    server.put("callers/one-more", json!({})).await;
    assert_has(&apply(&server, "", &callers(20_000)).await.is(422).text, "at most 20000");
}

#[tokio::test]
async fn explain_names_the_most_specific_rules_and_the_tightest_cap() {
    let server = Server::start().await;
    let explain = async |query: &str| server.read(&format!("explain?{query}")).await.is(200).json();
    assert_eq!(explain("url=https://a.test").await.get("max_connections"), Some(&Value::Null));
    let caps = [
        ("*", 50),
        ("https://*.test", 40),
        ("https://*.b.test", 30),
        ("https://a.b.test", 20),
        ("https://a.b.test/v1", 25),
        ("https://a.b.test/v1/slow", 2),
    ];
    let caps: Vec<_> = caps
        .iter()
        .map(|(m, cap)| json!({"name": format!("c{cap}"), "match": m, "max_connections": cap}))
        .collect();
    let flow = |name: &str, selector: &str| json!({"name": name, "match": selector, "type": "rate", "limit": 1});
    let document = json!({
        "connection_rules": caps,
        "upstreams": [{"name": "up", "url": "https://a.b.test/v1"}],
        "flow_rules": [flow("by-name", "up"), flow("posts", "POST:https://*.test"), flow("elsewhere", "https://c.test")],
    });
    apply(&server, "", &document).await.is(200);
    for (url, cap) in [
        ("http://a.test", 50),
        ("https://b.test", 40),
        ("https://c.b.test", 30),
        ("https://a.b.test/v1/x", 20),
    ] {
        assert_eq!(
            explain(&format!("url={url}")).await["connection_rule"],
            format!("c{cap}"),
            "{url}"
        );
    }
    let expected = json!({"resource": "POST:https://a.b.test/v1/slow/{id}", "upstream": "up", "connection_rule": "c2",
                          "max_connections": 2, "flow_rules": ["by-name", "posts"]});
    for question in ["url=https://a.b.test/v1/slow/42&method=post", "url=/up/slow/42&method=POST"] {
        let answer = explain(question).await;
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&answer[field], value, "{question}");
        }
    }
    server.read("explain?url=nonsense").await.is(422);
}
