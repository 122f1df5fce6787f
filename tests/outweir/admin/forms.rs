//! The console's forms, without script.

use crate::support::*;

struct Console<'a> {
    server: &'a Server,
    cookie: String,
}

impl<'a> Console<'a> {
    async fn open(server: &'a Server, token: &str) -> Self {
        Self { server, cookie: server.log_in(token).await }
    }

    async fn get(&self, path: &str) -> Reply {
        self.server.page(Method::GET, path).header("cookie", &self.cookie).reply().await
    }

    /// Posts `fields` with the hidden fields of `page`.
    fn post(&self, path: &str, page: &Reply, fields: &str) -> reqwest::RequestBuilder {
        let hidden = |name| {
            page.text
                .split(&format!("name=\"{name}\" value=\""))
                .nth(1)
                .map_or("", |rest| rest.split('"').next().unwrap())
        };
        let body = format!("csrf={}&tag={}&{fields}", hidden("csrf"), hidden("tag"));
        self.server.page(Method::POST, path).header("cookie", &self.cookie).body(body)
    }

    async fn submit(&self, path: &str, fields: &str) -> Reply {
        self.post(path, &self.get(path).await.is(200), fields).reply().await
    }
}

#[tokio::test]
async fn forged_forms_viewers_and_gets_change_nothing() {
    let server = Server::start().await;
    server.put("callers/kept", json!({})).await;
    let before = server.read("config").await.text;
    let admin = Console::open(&server, TOKEN).await;
    let form = admin.get("/callers/new").await;
    for (name, value) in
        [("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site")]
    {
        admin.post("/callers/new", &form, "name=a").header(name, value).reply().await.is(403);
        server
            .page(Method::POST, "/login")
            .header(name, value)
            .body(format!("token={TOKEN}"))
            .reply()
            .await
            .is(403);
    }
    let viewer = Console::open(&server, &server.token("v", json!({"role": "viewer"})).await).await;
    let viewers_page = viewer.get("/callers/kept/edit").await.is(200);
    admin.post("/callers/new", &viewers_page, "name=a").reply().await.is(403);
    viewer.post("/callers/kept/edit", &viewers_page, "networks=10.0.0.1").reply().await.is(403);
    viewer.post("/callers/kept/delete", &viewers_page, "").reply().await.is(403);
    server
        .page(Method::DELETE, "/api/v1/callers/kept")
        .header("cookie", &admin.cookie)
        .reply()
        .await
        .is(403);
    for path in ["/callers/kept/delete", "/callers/new?name=a", "/logout"] {
        admin.get(path).await;
    }
    assert_eq!(server.read("config").await.text, before);

    admin.post("/logout", &form, "").reply().await.is(303);
    assert_eq!(admin.get("/callers").await.is(303).header("location"), "/login?next=%2Fcallers");
}

#[tokio::test]
async fn a_stale_form_is_412_says_what_changed_and_can_be_saved_again() {
    let server = Server::start().await;
    server.rate(1, "1s", "0s").await;
    let console = Console::open(&server, TOKEN).await;
    let path = "/flow-rules/rate/edit";
    let typed = "match=up&type=rate&limit=3";
    let form = console.get(path).await;
    server.rate(2, "1s", "0s").await;
    let stale = console.post(path, &form, typed).reply().await.is(412);
    assert_has(&stale.text, "Limit: they have 2, which your 3 would replace.");
    assert_eq!(server.read("flow-rules/rate").await.json()["limit"], 2);
    console.post(path, &stale, typed).reply().await.is(303);
    assert_eq!(server.read("flow-rules/rate").await.json()["limit"], 3);
}

#[tokio::test]
async fn every_kind_is_created_listed_edited_and_deleted() {
    let server = Server::start().await;
    let console = Console::open(&server, TOKEN).await;
    for (kind, created, edited, field, value) in [
        (
            "upstreams",
            "url=https://a.test",
            "url=https://a.test&headers=A:+Bearer+${K}%0D%0A",
            "headers",
            json!({"A": {"secret": "K", "prefix": "Bearer "}}),
        ),
        (
            "connection-rules",
            "match=*&max_connections=1",
            "match=*&max_connections=+2+",
            "max_connections",
            json!(2),
        ),
        (
            "flow-rules",
            "match=*&type=rate&limit=1",
            "match=*&type=concurrency&limit=1&per=1s",
            "type",
            json!("concurrency"),
        ),
        ("allocators", "", "start=7", "start", json!(7)),
        (
            "callers",
            "",
            "networks=10.0.0.1%0D%0A%0D%0A::1",
            "networks",
            json!(["10.0.0.1/32", "::1/128"]),
        ),
        ("tokens", "role=viewer", "role=admin", "role", json!("admin")),
    ] {
        let saved = console.submit(&format!("/{kind}/new"), &format!("name=new&{created}")).await;
        assert_eq!(
            (saved.status, saved.text.contains("ow_")),
            if kind == "tokens" { (201, true) } else { (303, false) }
        );
        assert_has(
            &console.get(&format!("/{kind}")).await.is(200).text,
            &format!("/{kind}/new/edit"),
        );
        console.submit(&format!("/{kind}/new/edit"), edited).await.is(303);
        assert_eq!(server.read(&format!("{kind}/new")).await.json()[field], value);
        console.submit(&format!("/{kind}/new/delete"), "").await.is(303);
        console.get(&format!("/{kind}/new/edit")).await.is(404);
    }
}
