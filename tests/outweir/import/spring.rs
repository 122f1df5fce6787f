//! The resources of Spring's RestTemplate and Feign adapters.

use super::*;

async fn apply(server: &Server, imported: &Imported) {
    server.api(Method::POST, "config").json(&imported.document).reply().await.is(200);
}

#[tokio::test]
async fn a_url_with_no_path_takes_every_path_and_any_other_only_its_own() {
    for (resource, limited) in [
        ("GET:URL", [true, true, true]),
        ("URL", [true, true, true]),
        ("GET:URL/", [true, false, false]),
        ("GET:URL/a", [false, true, false]),
        ("POST:URL", [false, false, false]),
        ("okhttp:GET:URL", [true, false, false]),
        ("GET:URL/a/{id}?q={q}&page={page}", [false, false, true]),
        ("GET:URL/a/{id:[0-9]+}", [false, false, true]),
    ] {
        let mock = Mock::start().await;
        let server = Server::before(&mock).await;
        let rule = json!({"resource": resource.replace("URL", &mock.url()), "count": 0});
        apply(&server, &import_rules(json!([rule])).await).await;
        for (path, is_limited) in ["/up/", "/up/a", "/up/a/7?q=x"].into_iter().zip(limited) {
            assert_eq!(server.get(path).await.status == 429, is_limited, "{resource} {path}");
        }
    }
}

#[tokio::test]
async fn a_whole_host_stays_whole_beside_a_related_path_and_the_notes_say_so() {
    let rule = json!({"resource": "GET:http://stock/a", "count": 1, "strategy": 1, "refResource": "POST:http://stock"});
    let imported = import_rules(json!([rule])).await;
    assert_eq!(imported.column("flow_rules", "exact"), json!([null]));
    for part in ["takes every path", "the paths below its own too", "stock looks like a service"] {
        assert_has(&imported.notes, part);
    }
}

#[tokio::test]
async fn a_breaker_counts_5xx_unless_its_adapter_did_not() {
    for (prefix, opens) in
        [("GET:", true), ("shop:GET:", true), ("okhttp:GET:", false), ("httpclient:", false)]
    {
        let mock = Mock::start().await;
        let server = Server::before(&mock).await;
        let rule = json!({
            "resource": format!("{prefix}{}/status/{{code}}", mock.url()), "grade": 2, "count": 0,
            "minRequestAmount": 1, "timeWindow": 600,
        });
        let imported = import_rules(json!([rule])).await;
        assert_eq!(imported.notes.contains("only transport failures"), !opens, "{prefix}");
        apply(&server, &imported).await;
        server.get("/up/status/404").await.is(404);
        server.get("/up/status/502").await.is(502);
        server.get("/up/status/200").await.is(if opens { 503 } else { 200 });
    }
}
