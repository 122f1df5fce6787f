//! One table, three ways in.

use super::*;

/// A call's path, the value of its `Tenant` header, and the rule that refuses it.
type Step = (&'static str, &'static str, Option<&'static str>);

fn scenarios(url: &str) -> Vec<(Value, Vec<Step>)> {
    let rate = |name: &str, limit: u64, mut more: Value| {
        let rule =
            json!({"name": name, "match": "up", "type": "rate", "limit": limit, "per": "50s"});
        for (field, value) in rule.as_object().unwrap() {
            more.as_object_mut().unwrap().entry(field).or_insert(value.clone());
        }
        more
    };
    let pass = ("/a", "", None);
    let fail = ("/status/500", "", None);
    let refused = |rule| ("/a", "", Some(rule));
    vec![
        (json!([rate("window", 2, json!({}))]), vec![pass, pass, refused("window")]),
        (json!([rate("pace", 2, json!({"algorithm": "pace"}))]), vec![pass, refused("pace")]),
        (
            json!([rate("bucket", 1, json!({"algorithm": "bucket", "burst": 2}))]),
            vec![pass, pass, refused("bucket")],
        ),
        (json!([rate("wait", 1, json!({"per": "50ms", "max_wait": "5s"}))]), vec![pass; 3]),
        (json!([rate("shadow", 0, json!({"mode": "shadow"}))]), vec![pass]),
        (
            json!([rate("keyed", 1, json!({"key": "header:Tenant"}))]),
            vec![("/a", "x", None), ("/a", "y", None), ("/a", "x", Some("keyed")), pass],
        ),
        (
            json!([
                rate("all", 2, json!({})),
                rate("path", 1, json!({"match": format!("{url}/a")}))
            ]),
            vec![pass, refused("path"), ("/ab", "", None), ("/b", "", Some("all"))],
        ),
        (
            json!([{"name": "one", "match": "up", "type": "concurrency", "limit": 1, "max_wait": "5s"}]),
            vec![pass, pass],
        ),
        (
            json!([{"name": "none", "match": "up", "type": "concurrency", "limit": 0}]),
            vec![refused("none")],
        ),
        (
            json!([{"name": "vip", "match": "up", "type": "access", "allow": ["vip"]}]),
            vec![refused("vip")],
        ),
        (
            json!([{"name": "breaker", "match": "up", "type": "breaker", "trip": "error_count",
                    "threshold": 1, "min_calls": 1, "window": "1h", "open_for": "1h"}]),
            vec![fail, pass, fail, refused("breaker")],
        ),
    ]
}

#[tokio::test]
async fn the_gateway_the_library_and_replay_decide_alike() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    for (rules, steps) in scenarios(&mock.url()) {
        let document =
            json!({"upstreams": [{"name": "up", "url": mock.url()}], "flow_rules": rules});
        server.api(Method::POST, "config?prune=true").json(&document).reply().await.is(200);
        let client = wrapped(&Weir::builder().rules(&document).build().unwrap());
        let mut recording = String::new();
        for (&(path, tenant, expected), at_ms) in steps.iter().zip((0..).step_by(10)) {
            let reply = server.get_with(&format!("/up{path}"), "tenant", tenant).await;
            assert_eq!(reply.header("outweir-rule"), expected.unwrap_or(""), "gateway: {rules}");

            let url = format!("{}{path}", mock.url());
            let outcome = outcome(client.get(&url).header("tenant", tenant)).await;
            assert_eq!(outcome, expected.map_or(reply.status.to_string(), Into::into), "{rules}");

            let call = json!({"at_ms": at_ms, "resource": format!("GET:{url}"), "key": tenant,
                              "error": path.ends_with("500")});
            recording += &format!("{call}\n");
        }
        std::fs::write(server.data_dir().join("rules.json"), document.to_string()).unwrap();
        let mut replay = outweir(&server.data_dir(), &["replay", "--config", "rules.json", "-"]);
        let decisions = run(&mut replay, recording).await.unwrap();
        let decisions = decisions.lines().map(|line| line.parse::<Value>().unwrap()["rule"].take());
        let expected = steps.iter().map(|(.., rule)| json!(rule));
        assert_eq!(Vec::from_iter(decisions), Vec::from_iter(expected), "replay: {rules}");
    }
}
