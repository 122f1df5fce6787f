use super::*;

async fn with_github() -> Server {
    let server = Server::start().await;
    server.put("upstreams/github", json!({"url": "https://api.github.com"})).await;
    server.put("callers/checkout", json!({})).await;
    server
}

#[tokio::test]
async fn a_selector_that_would_limit_nothing_is_refused_with_its_fix() {
    let server = with_github().await;
    let own = format!("http://localhost:{}/github/repos", server.app.gateway.port());
    for (selector, fix) in [
        ("GitHub", "write github"),
        ("githbu", "write github"),
        ("api.github.com", "write github"),
        ("GTE:https://api.github.com", "write GET"),
        (&own, "write https://api.github.com/repos"),
        ("api.github.com/repos", "needs the vendor's whole URL"),
    ] {
        let error =
            &server.try_put("flow-rules/a", rate(selector)).await.is(422).json()["errors"][0];
        assert_eq!(error["field"], "match");
        assert_has(error["message"].as_str().unwrap(), fix);

        let mut rule = rate("github");
        rule["name"] = "a".into();
        rule["counts"] = selector.into();
        let refused = apply(&server, "", json!({"flow_rules": [rule]})).await.is(422);
        assert_eq!(refused.json()["errors"][0]["field"], "flow_rules[0].counts");
    }
    assert_eq!(server.read("flow-rules").await.json()["items"], json!([]));
}

#[tokio::test]
async fn a_list_of_callers_that_would_miss_one_is_refused() {
    let server = with_github().await;
    for (entry, fix) in
        [("checkout, billing", "checkout and billing"), ("Checkout", "write checkout")]
    {
        let rule = json!({"match": "github", "type": "access", "deny": ["checkout", entry]});
        let refused = server.try_put("flow-rules/a", rule).await.is(422);
        assert_eq!(refused.json()["errors"][0]["field"], "deny[1]");
        assert_has(&refused.text, fix);
    }
    let token = server.try_put("tokens/t", json!({"caller": "Checkout"})).await;
    assert_has(&token.is(422).text, "did you mean checkout?");
}

#[tokio::test]
async fn doubts_are_warnings_and_the_change_is_made() {
    let server = with_github().await;
    server.rule("by-name", rate("github")).await;
    let document = json!({
        "upstreams": [{"name": "pay", "url": "https://pay.test", "headers": {"A": {"secret": "KEY"}}}],
        "flow_rules": [{"name": "by-name", "match": "github", "type": "access", "deny": ["batch"]}],
    });
    let about = |reply: Reply| -> Vec<String> {
        let warnings = reply.is(200).json()["warnings"].take();
        let place = |it: &Value| {
            format!("{} {}", it["name"].as_str().unwrap(), it["field"].as_str().unwrap())
        };
        warnings.as_array().unwrap().iter().map(place).collect()
    };
    // The second time nothing changes, and the doubts still stand.
    for _ in 0..2 {
        assert_eq!(
            about(apply(&server, "", document.clone()).await),
            ["by-name deny[0]", "pay headers.A"]
        );
    }
    server.set_secret("KEY", "value");
    server.put("callers/batch", json!({})).await;
    assert_eq!(about(apply(&server, "", document.clone()).await), [""; 0]);

    // A temporary rule outlives a prune, and loses its upstream.
    let mut temporary = rate("pay");
    temporary["expires_at"] = "2999-01-01T00:00:00Z".into();
    server.rule("temporary", temporary).await;
    assert_eq!(
        about(apply(&server, "?prune=true", json!({"callers": []})).await),
        ["temporary match"]
    );
}

#[tokio::test]
async fn moving_an_upstream_warns_of_the_rules_on_its_former_url() {
    let server = with_github().await;
    server.rule("repos", rate("https://api.github.com/repos")).await;
    server.rule("by-name", rate("github")).await;
    let moved = json!({"upstreams": [{"name": "github", "url": "https://github.corp.test/api"}]});
    let warnings = apply(&server, "?dry_run=true", moved).await.is(200).json()["warnings"].take();
    assert_eq!((warnings.as_array().unwrap().len(), &warnings[0]["name"]), (1, &json!("repos")));

    let tag = server.read("upstreams/github").await.header("etag").replace('"', "");
    let post = |more: &str| {
        let form = server.page(Method::POST, "/upstreams/github/edit").bearer_auth(TOKEN);
        form.body(format!("tag={tag}&url=https://github.corp.test{more}")).reply()
    };
    let said = "no longer match its calls: repos.";
    assert_has(&post("&preview=true").await.is(200).text, said);
    assert_has(&page(&server, post("").await.is(303).header("location")).await, said);
}

#[tokio::test]
async fn a_form_gives_the_url_for_a_route() {
    let server = with_github().await;
    for (list, typed, url) in [
        ("flow-rules", "POST /github/repos", "POST:https://api.github.com/repos"),
        ("connection-rules", "github", "https://api.github.com"),
    ] {
        let form = server.page(Method::POST, &format!("/{list}/new")).bearer_auth(TOKEN);
        let refused = form.body(format!("name=a&type=rate&match={typed}")).reply().await.is(422);
        assert_has(&refused.text, &format!("so write {url}<"));
    }
}

#[tokio::test]
async fn a_marked_resource_is_matched_by_the_header_alone_and_an_upstream_never_is() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    for name in ["up", "other"] {
        server.put(&format!("upstreams/{name}"), json!({"url": mock.url()})).await;
    }
    let shut = |selector| json!({"match": selector, "type": "rate", "limit": 0});
    for (selector, refused) in [
        ("resource:up", [false, true, false]),
        ("up", [true, false, false]),
        ("reports", [false, false, true]),
    ] {
        server.rule("shut", shut(selector)).await;
        let replies = [
            server.get("/up/").await,
            server.get_with("/other/", "outweir-resource", "up").await,
            server.get_with("/other/", "outweir-resource", "reports").await,
        ];
        assert_eq!(replies.map(|reply| reply.status == 429), refused, "{selector}");
    }
}

#[tokio::test]
async fn a_pasted_key_reaches_neither_the_history_nor_the_reply() {
    let server = Server::start().await;
    let key = "sk-live-4eC39HqLyjWDarjtT1zdp7dc";
    for fields in [
        json!({"headers": {"Authorization": {"secret": key}}}),
        json!({"headers": {"X-Vendor": key}}),
        json!({"tls": {"ca": key}}),
    ] {
        let mut upstream = fields;
        upstream["url"] = "https://a.test".into();
        assert!(!server.try_put("upstreams/a", upstream).await.is(422).text.contains(key));
    }
    assert_eq!(server.read("revisions").await.json()["items"], json!([]));
}

#[tokio::test]
async fn a_row_says_when_its_rule_last_matched_even_after_a_restart() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 5})).await;
    server.rule("a-shut", json!({"type": "rate", "limit": 0})).await;
    // It is never asked for room, since the other refuses first.
    server.rule("b-behind", rate("up")).await;
    server.rule("c-idle", rate("https://idle.test")).await;
    server.rule("d-keyless", json!({"type": "rate", "limit": 1, "key": "header:absent"})).await;
    let matched = async |server: &Server, list: &str| -> Vec<bool> {
        let text = page(server, list).await;
        let cells = text.split("data-label=\"Last matched\">").skip(1);
        cells.map(|cell| cell.trim_start().starts_with("Just now")).collect()
    };
    assert_eq!(matched(&server, "/flow-rules").await, [false; 4]);
    assert_eq!(matched(&server, "/connection-rules").await, [false]);
    server.get("/up/").await.is(429);
    server.rule("b-behind", json!({"type": "rate", "limit": 2})).await;
    let server = server.restart().await;
    assert_eq!(matched(&server, "/flow-rules").await, [true, true, false, false]);
    assert_eq!(matched(&server, "/connection-rules").await, [true]);
    server.rule("b-behind", rate("https://elsewhere.test")).await;
    assert_eq!(matched(&server, "/flow-rules").await, [true, false, false, false]);
}
