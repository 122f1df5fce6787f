use super::*;

/// A field's name, a file's name if it is one, and its content.
type Part<'a> = (&'a str, Option<&'a str>, &'a [u8]);

fn hidden(page: &Reply, name: &str) -> String {
    let rest = page.text.split(&format!("name=\"{name}\" value=\"")).nth(1).unwrap();
    rest.split('"').next().unwrap().replace("&#34;", "\"")
}

async fn upload(server: &Server, cookie: &str, parts: &[Part<'_>]) -> Reply {
    upload_to(server, "/import", cookie, parts).await
}

async fn upload_to(server: &Server, path: &str, cookie: &str, parts: &[Part<'_>]) -> Reply {
    let mut body = Vec::new();
    for (name, file, content) in parts {
        let file = file.map(|file| format!("; filename=\"{file}\"")).unwrap_or_default();
        let head =
            format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"{file}\r\n\r\n");
        body.extend([head.as_bytes(), content, b"\r\n"].concat());
    }
    body.extend(b"--edge--\r\n");
    let request = server.page(Method::POST, path).header("cookie", cookie);
    request.header("content-type", "multipart/form-data; boundary=edge").body(body).reply().await
}

async fn log_in(server: &Server) -> (String, String) {
    let cookie = server.log_in(TOKEN).await;
    let form = server.page(Method::GET, "/import").header("cookie", &cookie).reply().await.is(200);
    (cookie, hidden(&form, "csrf"))
}

#[tokio::test]
async fn an_upload_is_reviewed_and_then_applied_without_wiping_what_is_there() {
    let server = Server::start().await;
    server.put("callers/ledger", json!({"networks": ["192.0.2.0/24"]})).await;
    let (cookie, csrf) = log_in(&server).await;
    let [flow, lists] = ["flow", "authority"]
        .map(|kind| read(&format!("sentinel/rule-files/dashboard-{kind}-rules.json")));
    let parts: [Part; _] = [
        ("csrf", None, csrf.as_bytes()),
        ("files", Some("flow.json"), &flow),
        ("files", Some("lists.json"), &lists),
        ("text", None, br#"[{"resource": "pay", "count": 5}]"#),
        ("instances", None, b"3"),
        ("shadow", None, b"true"),
    ];
    upload(&server, &cookie, &parts[1..]).await.is(403);
    let review = upload(&server, &cookie, &parts).await.is(200);
    for part in ["Left out", "flow.json:1: flow rule 8", "pay-rate", "Apply 14 changes"] {
        assert_has(&review.text, part);
    }
    server.read("flow-rules/pay-rate").await.is(404);

    let apply = async |csrf: &str| {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("csrf", csrf).append_pair("document", &hidden(&review, "document"));
        server
            .page(Method::POST, "/import/apply")
            .header("cookie", &cookie)
            .body(form.finish())
            .reply()
            .await
    };
    apply("stale").await.is(403);
    apply(&csrf).await.is(303);
    let rule = server.read("flow-rules/pay-rate").await.json();
    assert_eq!((&rule["limit"], &rule["mode"]), (&json!(15), &json!("shadow")));
    assert_eq!(server.read("callers/ledger").await.json()["networks"], json!(["192.0.2.0/24"]));
    assert_has(&upload(&server, &cookie, &parts).await.text, "Nothing to change");
}

#[tokio::test]
async fn a_broken_paste_comes_back_with_its_line_and_a_viewer_is_refused() {
    let server = Server::start().await;
    let (cookie, csrf) = log_in(&server).await;
    let send = async |file: Part<'_>, text: &[u8]| {
        let parts = [
            ("csrf", None, csrf.as_bytes()),
            ("source", None, b"dotnet"),
            file,
            ("text", None, text),
        ];
        upload(&server, &cookie, &parts).await
    };
    let page = send(("files", Some(""), b""), b"<configuration>\r\n<typed>").await.is(422);
    assert_has(&page.text, "pasted text:2: not valid XML");
    assert_has(&page.text, "typed&#62;</textarea>");
    let page = send(("files", Some("app.config"), &read("dotnet/utf16.app.config")), b"").await;
    assert_has(&page.is(200).text, "Apply 5 changes");

    let viewer = server.token("viewer", json!({"role": "viewer"})).await;
    server.page(Method::POST, "/import").bearer_auth(viewer).reply().await.is(403);
}

/// Reviews pasted text, as the token's role.
async fn review(server: &Server, token: &str, source: &str, text: &str) -> (String, Reply) {
    let cookie = server.log_in(token).await;
    let form = server.page(Method::GET, "/import").header("cookie", &cookie).reply().await.is(200);
    let csrf = hidden(&form, "csrf");
    let parts = [("csrf", &*csrf), ("source", source), ("text", text)];
    let page = upload(server, &cookie, &parts.map(|(name, it)| (name, None, it.as_bytes()))).await;
    (cookie, page)
}

async fn apply(server: &Server, (cookie, page): &(String, Reply)) -> Reply {
    let fields = ["csrf", "document"].map(|name| (name, hidden(page, name)));
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    server.page(Method::POST, "/import/apply").header("cookie", cookie).body(body).reply().await
}

fn caps(entries: &[(&str, u32)]) -> String {
    let add =
        |(address, cap): &(&str, u32)| format!("<add address='{address}' maxconnection='{cap}'/>");
    format!(
        "<connectionManagement>{}</connectionManagement>",
        String::from_iter(entries.iter().map(add))
    )
}

#[tokio::test]
async fn a_connection_rule_with_the_same_match_takes_the_cap_and_a_namesake_is_left_alone() {
    let server = Server::start().await;
    let rule = |selector| json!({"match": selector, "max_connections": 100, "max_wait": "1m"});
    server.put("connection-rules/default", rule("*")).await;
    server.put("connection-rules/vendor", rule("https://A.test:443/")).await;
    let namesake = server.put("connection-rules/b.test-sockets", rule("https://b.test/v2")).await;
    let file = caps(&[("*", 4), ("https://a.test", 5), ("https://b.test", 6)]);
    let reviewed = review(&server, TOKEN, "dotnet", &file).await;
    assert_has(&reviewed.1.text, "It already matches *, so it takes the imported cap");
    assert!(!reviewed.1.text.contains("--instances"));
    apply(&server, &reviewed).await.is(303);

    for (name, cap, wait) in
        [("default", 4, "1m"), ("vendor", 5, "1m"), ("b.test-sockets-2", 6, "5s")]
    {
        let rule = server.read(&format!("connection-rules/{name}")).await.json();
        assert_eq!((&rule["max_connections"], &rule["max_wait"]), (&json!(cap), &json!(wait)));
    }
    assert_eq!(server.read("connection-rules/b.test-sockets").await.json(), namesake);
    assert_has(&review(&server, TOKEN, "dotnet", &file).await.1.text, "Nothing to change");
}

#[tokio::test]
async fn a_rule_that_has_left_the_file_is_named_and_a_handwritten_one_is_not() {
    let server = Server::start().await;
    server.rule("mine", json!({"match": "resource:old", "type": "rate", "limit": 1})).await;
    server
        .put("connection-rules/mine", json!({"match": "https://c.test", "max_connections": 1}))
        .await;
    let kept = json!({"resource": "pay", "count": 5});
    let gone = json!({"resource": "GET:https://a.test/x", "count": 5, "limitApp": "web"});
    for (source, before, after, name) in [
        (
            "sentinel",
            json!([kept, gone]).to_string(),
            json!([kept]).to_string(),
            "a.test-get-x-rate-web",
        ),
        ("dotnet", caps(&[("*", 4), ("https://a.test", 5)]), caps(&[("*", 4)]), "a.test-sockets"),
    ] {
        let first = review(&server, TOKEN, source, &before).await;
        assert!(!first.1.text.contains("earlier import"));
        apply(&server, &first).await.is(303);
        let (_, second) = review(&server, TOKEN, source, &after).await;
        assert_has(&second.text, &format!("until you delete them from the list: {name}."));
    }
}

#[tokio::test]
async fn an_upstream_keeps_its_secret_and_what_a_rule_would_lose_is_said() {
    let server = Server::start().await;
    let holding = |url| json!({"url": url, "headers": {"Authorization": {"secret": "KEY"}}});
    let mut held = Vec::new();
    for (name, url) in
        [("a.test", "https://a.test/v2"), ("b.test", "https://b.test"), ("cee", "https://c.test")]
    {
        held.push((name, server.put(&format!("upstreams/{name}"), holding(url)).await));
    }
    let edited = json!({"match": "GET:https://b.test", "type": "rate", "limit": 9, "fallback": {"body": "later"}});
    server.rule("b.test-get-rate", edited).await;
    server.rule("ours", json!({"match": "GET:https://c.test", "type": "rate", "limit": 9})).await;
    let rules = ["a", "b", "c"]
        .map(|host| json!({"resource": format!("GET:https://{host}.test"), "count": 5}));
    let reviewed = review(&server, TOKEN, "sentinel", &json!(rules).to_string()).await;
    for part in [
        "stays as it is, with its secrets",
        "upstream cee already goes to https://c.test",
        "so it loses fallback",
        "ule ours has the same match and type",
    ] {
        assert_has(&reviewed.1.text, part);
    }
    apply(&server, &reviewed).await.is(303);
    for (name, before) in held {
        assert_eq!(server.read(&format!("upstreams/{name}")).await.json(), before);
    }
    assert_eq!(server.read("upstreams/a.test-2").await.json()["url"], "https://a.test");
    let (_, again) = review(&server, TOKEN, "sentinel", &json!(rules).to_string()).await;
    assert_has(&again.text, "Nothing to change");
}

#[tokio::test]
async fn an_operator_imports_the_rules_and_is_told_what_needs_an_admin() {
    let server = Server::start().await;
    let operator = server.token("op", json!({"role": "operator"})).await;
    let rules = json!([{"resource": "GET:https://a.test/x", "limitApp": "web", "strategy": 0}]);
    let reviewed = review(&server, &operator, "sentinel", &rules.to_string()).await;
    for part in ["may not add upstreams", "may not add callers", "Apply 1 change<"] {
        assert_has(&reviewed.1.text, part);
    }
    assert!(!reviewed.1.text.contains(".NET"));
    apply(&server, &reviewed).await.is(303);
    let (_, refused) = review(&server, &operator, "dotnet", &caps(&[("*", 4)])).await;
    assert_has(&refused.is(403).text, "maxconnection");
}

#[tokio::test]
async fn a_review_that_is_sent_twice_applies_once_and_a_stale_one_not_at_all() {
    let server = Server::start().await;
    let text = |count| json!([{"resource": "pay", "count": count}]).to_string();
    let (cookie, page) = review(&server, TOKEN, "sentinel", &text(5)).await;
    let fields = ["csrf", "document"].map(|name| hidden(&page, name));
    // Each multipart body of a browser has another boundary.
    let send = async |boundary: &str| {
        let parts = ["csrf", "document"].iter().zip(&fields).map(|(name, value)| {
            format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"
            )
        });
        let request = server.page(Method::POST, "/import/apply").header("cookie", &cookie);
        let kind = format!("multipart/form-data; boundary={boundary}");
        let body = format!("{}--{boundary}--\r\n", String::from_iter(parts));
        request.header("content-type", kind).body(body).reply().await
    };
    let (first, second) = tokio::join!(send("one"), send("two"));
    assert_eq!(first.is(303).header("location"), second.is(303).header("location"));
    assert_eq!(server.read("revisions").await.json()["items"].as_array().unwrap().len(), 1);

    let reviewed = review(&server, TOKEN, "sentinel", &text(6)).await;
    server.rule("pay-rate", json!({"match": "pay", "type": "rate", "limit": 77})).await;
    assert_has(&apply(&server, &reviewed).await.is(409).text, "limit: 77 → 6");
    assert_eq!(server.read("flow-rules/pay-rate").await.json()["limit"], 77);
}

#[tokio::test]
async fn a_file_too_large_to_keep_is_still_applied_and_one_past_the_limit_is_refused() {
    let server = Server::start().await;
    let (cookie, csrf) = log_in(&server).await;
    let send = async |size: usize| {
        let file = format!(r#"[{{"resource": "pay", "count": 5}}]{}"#, " ".repeat(size));
        let parts = [("csrf", None, csrf.as_bytes()), ("files", Some("a.json"), file.as_bytes())];
        upload(&server, &cookie, &parts).await
    };
    assert_has(&send(16 << 20).await.is(413).text, "over the limit");
    let page = send(6 << 20).await.is(200);
    assert_has(&page.text, "too large for this page to keep");
    let fields = ["csrf", "document", "reviewed"].map(|name| (name, hidden(&page, name)));
    let parts = fields.each_ref().map(|(name, value)| (*name, None, value.as_bytes()));
    upload_to(&server, "/import/apply", &cookie, &parts).await.is(303);
    server.read("flow-rules/pay-rate").await.is(200);
}
