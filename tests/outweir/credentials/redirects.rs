//! A redirect gives no third party a caller's token.

use super::*;

impl Fixture {
    /// The `Location` that the caller gets when the vendor redirects its call to `location`.
    async fn redirected(&self, method: Method, status: u16, location: &str) -> String {
        let call = self.server.call(method, &asking("/up/file", status, &[("location", location)]));
        let reply = call.header("x-api-key", &self.token).reply().await.is(status);
        reply.header("location").to_owned()
    }

    async fn link_to(&self, location: &str) -> String {
        let link = self.redirected(Method::GET, 302, location).await;
        self.assert_is_link(&link);
        link
    }

    #[track_caller]
    fn assert_is_link(&self, url: &str) {
        assert!(url.starts_with(&format!("http://{}/_/", self.server.gateway)), "{url}");
    }

    async fn open(&self, method: Method, link: &str) -> Reply {
        self.server.http.request(method, link).header("x-api-key", &self.token).reply().await
    }
}

#[tokio::test]
async fn only_a_caller_whose_client_would_pass_its_token_on_gets_a_link() {
    let fixture = Fixture::start().await;
    let Fixture { server, token, .. } = &fixture;
    let target = format!("{}/file", fixture.cdn.url());
    let path = asking("/up/", 302, &[("location", &target), ("cache-control", "max-age=60")]);
    let bearer = format!("Bearer {token}");
    for (name, value) in
        [("outweir-token", token), ("api-key", token), ("proxy-authorization", &bearer)]
    {
        let reply = server.get_with(&path, name, value).await;
        fixture.assert_is_link(reply.header("location"));
        assert_eq!(reply.header("cache-control"), "no-store");
    }
    let in_query = server.get(&format!("{path}&key={token}")).await;
    fixture.assert_is_link(in_query.header("location"));
    assert!(!format!("{in_query:?}").contains(token));

    assert_eq!(server.get_with(&path, "authorization", &bearer).await.header("location"), target);
    assert_eq!(fixture.redirected(Method::POST, 201, &target).await, target);
    assert_eq!(fixture.redirected(Method::GET, 302, "app://done").await, "app://done");
    assert_eq!(
        fixture.redirected(Method::GET, 302, "/v1/b").await,
        format!("http://{}/up/b", server.gateway)
    );
    server.put("callers/service", json!({"networks": ["127.0.0.1"]})).await;
    assert_eq!(server.get(&path).await.header("location"), target);
}

#[tokio::test]
async fn a_link_hides_its_target_and_fetches_it_as_written_with_no_credential_or_cookie() {
    let fixture = Fixture::start().await;
    let Fixture { server, cdn, token, .. } = &fixture;
    let target = "/private/report?206&set-cookie=planted&x-signed=it's%2b{1}";
    let link = fixture.link_to(&format!("{}{target}#part", cdn.url())).await;
    assert!(link.ends_with("#part") && !link.contains("report"));
    let mut call = server.http.get(&link).bearer_auth("the-vendors-key");
    for (name, value) in [
        ("outweir-token", token.as_str()),
        ("x-api-key", token),
        ("x-session-id", "1"),
        ("cookie", "session=1"),
        ("referer", "http://gateway/up/"),
        ("range", "bytes=2-"),
    ] {
        call = call.header(name, value);
    }
    assert_eq!(call.reply().await.is(206).header("set-cookie"), "");
    let mut sent: Vec<_> = cdn.last().headers.into_iter().map(|(name, _)| name).collect();
    sent.sort();
    assert_eq!((cdn.last().second_word(), sent.join(" ")), (target, "accept host range".into()));

    server.http.head(&link).reply().await.is(206);
    assert_eq!(
        fixture.open(Method::POST, &link).await.own(405, "refused").header("allow"),
        "GET, HEAD"
    );
    assert_eq!(server.metric("outweir_caller_calls_total", "caller=\"service\"").await, 3.0);
    let shown = server.read("calls").await.text + &server.metrics().await;
    assert!(!shown.contains("report") && !shown.contains("outweir-redirect"));
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn every_way_of_writing_a_target_outside_the_upstream_becomes_a_link() {
    let fixture = Fixture::start().await;
    let cdn = fixture.cdn.address;
    for location in [
        format!("//{cdn}/a"),
        format!("HTTP://{cdn}/b/../a"),
        format!("http://user:p%40ss@{cdn}/a"),
    ] {
        fixture.open(Method::GET, &fixture.link_to(&location).await).await.is(200);
        assert_eq!(fixture.cdn.last().second_word(), "/a");
    }
    assert_eq!(fixture.cdn.last().header("authorization"), Some("Basic dXNlcjpwQHNz"));
    for location in ["/v2/é a", "../v2/é a", "ORIGIN/v1/../v2/é a"] {
        fixture.open(Method::GET, &fixture.link_to(location).await).await.is(200);
        let sent = fixture.vendor.last();
        assert_eq!((sent.second_word(), sent.header("x-held-key")), ("/v2/%C3%A9%20a", None));
    }
    for location in [format!("http:/{cdn}"), format!("///{cdn}"), "http://a b/".into()] {
        fixture.open(Method::GET, &fixture.link_to(&location).await).await.own(400, "refused");
    }
    let socket = fixture.redirected(Method::GET, 302, &format!("ws://{cdn}/")).await;
    fixture.assert_is_link(&socket.replacen("ws", "http", 1));

    let two = asking("/up/", 302, &[("location", "/v1/a"), ("location", &fixture.cdn.url())]);
    let reply = fixture.server.get_with(&two, "x-api-key", &fixture.token).await;
    assert_eq!(reply.headers.get_all("location").iter().count(), 1);
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn each_redirect_of_a_chain_stays_at_the_gateway_and_none_regains_the_held_key() {
    let fixture = Fixture::start().await;
    let back = format!("{}/v1/admin", fixture.vendor.url());
    let second = asking("second", 307, &[("location", &back)]);
    let first =
        asking(&format!("{}/files/first", fixture.cdn.url()), 301, &[("location", &second)]);
    let mut link = fixture.link_to(&first).await;
    for status in [301, 307] {
        link = fixture.open(Method::GET, &link).await.is(status).header("location").to_owned();
        fixture.assert_is_link(&link);
    }
    fixture.open(Method::GET, &link).await.is(200);
    assert!(fixture.cdn.last().second_word().starts_with("/files/second?"));
    let sent = fixture.vendor.last();
    assert_eq!((sent.second_word(), sent.header("x-held-key")), ("/v1/admin", None));
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn a_redirect_that_keeps_the_method_gives_a_link_for_that_method() {
    let fixture = Fixture::start().await;
    for (status, followed) in [(307, 200), (308, 200), (302, 405), (303, 405)] {
        let link = fixture.redirected(Method::POST, status, &fixture.cdn.url()).await;
        let upload =
            fixture.server.http.post(&link).header("x-api-key", &fixture.token).body("file");
        upload.reply().await.is(followed);
        fixture.open(Method::DELETE, &link).await.own(405, "refused");
    }
    assert_eq!((fixture.cdn.count(), &*fixture.cdn.last().body), (2, &b"file"[..]));
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn a_link_obeys_the_callers_rules_and_the_destination_guard() {
    let fixture = Fixture::start().await;
    let link = fixture.link_to(&fixture.cdn.url()).await;
    let deny =
        json!({"match": fixture.cdn.url(), "type": "rate", "limit": 0, "callers": ["service"]});
    fixture.server.rule("deny", deny).await;
    fixture.server.http.get(&link).reply().await.own(429, "refused");
    fixture.server.delete("flow-rules/deny").await.is(204);
    fixture.server.delete("connection-rules/cap").await.is(204);
    let refusal = fixture.open(Method::GET, &link).await.own(403, "refused");
    assert_has(refusal.header("proxy-status"), "destination_ip_prohibited");
    assert_eq!(fixture.cdn.accepted(), 0);
}

#[tokio::test]
async fn a_link_outlives_a_restart_but_not_its_token_and_cannot_be_altered() {
    let fixture = Fixture::start().await;
    let link = fixture.link_to(&fixture.cdn.url()).await;
    let path = &link[link.find("/_/").unwrap()..];
    let server = fixture.server.restart().await;
    server.get(path).await.is(200);
    server.get(&path[..path.len() - 4]).await.own(403, "refused");
    Server::start().await.get(path).await.own(403, "refused");
    server.delete("tokens/service").await.is(204);
    server.token("service", json!({"caller": "service"})).await;
    server.get(path).await.own(403, "refused");
    assert_eq!(fixture.cdn.count(), 1);
}

#[tokio::test]
async fn links_work_where_the_proxy_is_off_and_tokens_are_required() {
    let server = Server::with(|settings| {
        settings.upstreams_only = true;
        settings.require_token = true;
    });
    let fixture = Fixture::on(server.await).await;
    fixture.open(Method::GET, &fixture.link_to(&fixture.cdn.url()).await).await.is(200);
}

#[tokio::test]
async fn a_link_to_the_vendors_own_origin_trusts_its_private_authority() {
    let (mock, server) = Pki::pair(|_| 0).await;
    let api = scripted().await;
    server.put("upstreams/api", json!({"url": api.url()})).await;
    let token = server.caller_token("service").await;
    let url = server.read("upstreams/up").await.json()["url"].as_str().unwrap().to_owned();
    let reply =
        server.get_with(&asking("/api/", 302, &[("location", &url)]), "x-api-key", &token).await;
    server.http.get(reply.header("location")).reply().await.is(200);
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn a_proxy_callers_link_is_on_the_origin_that_it_already_calls_by_proxy() {
    let fixture = Fixture::start().await;
    let proxy = fixture.server.proxy();
    let redirect = async |location: &str, name: &str, value: &str| {
        let url = asking(&format!("{}/", fixture.vendor.url()), 302, &[("location", location)]);
        proxy.get(url).header(name, value).reply().await.header("location").to_owned()
    };
    let link = redirect(&fixture.cdn.url(), "x-api-key", &fixture.token).await;
    assert!(link.starts_with(&format!("{}/_/", fixture.vendor.url())), "{link}");
    proxy.get(link).header("x-api-key", &fixture.token).reply().await.is(200);
    assert_eq!((fixture.vendor.count(), fixture.cdn.count()), (1, 1));
    assert_eq!(redirect("/next", "x-api-key", &fixture.token).await, "/next");
    let login = format!("Bearer {}", fixture.token);
    assert_eq!(
        redirect(&fixture.cdn.url(), "proxy-authorization", &login).await,
        fixture.cdn.url()
    );
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn a_token_in_the_query_comes_back_only_in_a_redirect_to_the_same_upstream() {
    let fixture = Fixture::start().await;
    let headers = [("location", "/v1/moved?a=1"), ("link", "<>; rel=self, <../v2>; rel=next")];
    let reply = fixture
        .server
        .get(&format!("{}&key={}", asking("/up/a", 301, &headers), fixture.token))
        .await;
    assert!(!reply.header("link").contains(&fixture.token));
    fixture.server.http.get(reply.header("location")).reply().await.is(200);
    assert_eq!(fixture.vendor.last().second_word(), "/v1/moved?a=1");
}

#[tokio::test]
async fn javas_clients_get_a_link_since_they_keep_authorization() {
    let fixture = Fixture::start().await;
    let path = asking("/up/", 302, &[("location", &fixture.cdn.url())]);
    for agent in ["Java-http-client/17.0.2", "Apache-HttpClient/4.5.14 (Java/17.0.2)"] {
        let call = fixture.server.call(Method::GET, &path).bearer_auth(&fixture.token);
        fixture.assert_is_link(call.header("user-agent", agent).reply().await.header("location"));
    }
}

#[tokio::test]
async fn a_proxy_callers_token_follows_no_redirect_that_may_leave_the_origin() {
    let fixture = Fixture::start().await;
    let origin = fixture.vendor.url();
    let redirect = async |location: &str| {
        let url = asking(&format!("{origin}/"), 301, &[("location", location)]);
        let call = fixture.server.proxy().get(url).bearer_auth(&fixture.token);
        call.reply().await.header("location").to_owned()
    };
    for location in [
        &origin.replace("http:", "https:"),
        r"\\cdn.test/../a",
        "ht\ttp://cdn.test/../../../a",
        "ORIGIN{@cdn.test/",
        "ORIGIN{&@cdn.test/",
    ] {
        let link = redirect(location).await;
        assert!(link.starts_with(&format!("{origin}/_/")), "{location}: {link}");
    }
    assert_eq!(redirect("/next?a={b}").await, "/next?a={b}");
}

#[tokio::test]
async fn a_vendor_cannot_redirect_a_callers_token_to_another_route() {
    let fixture = Fixture::start().await;
    let Fixture { server, token, .. } = &fixture;
    let gateway = format!("http://{}", server.gateway);
    for (name, value) in [("authorization", &format!("Bearer {token}")), ("x-api-key", token)] {
        let redirect = async |location: &str| {
            let path = asking("/up/", 307, &[("location", location)]);
            server.get_with(&path, name, value).await.header("location").to_owned()
        };
        for location in [
            "http:/bank/refunds",
            &format!("{gateway}/bank/refunds"),
            &format!("{gateway}/up/../bank/refunds"),
            &format!("http://a{{@{}/bank/refunds", server.gateway),
            "/v1/.\t./bank/refunds",
            "/v1/a{/../../bank/refunds",
        ] {
            let given = redirect(location).await;
            let leads_to = url::Url::parse(&gateway).unwrap().join(&given).unwrap();
            let is_harmless = leads_to.as_str().starts_with(&format!("{gateway}/_/"))
                || leads_to.as_str().starts_with(&fixture.vendor.url());
            assert!(is_harmless, "{location}: {given}");
        }
        fixture
            .open(Method::GET, &redirect(&format!("{gateway}/bank")).await)
            .await
            .own(403, "refused");
        assert_eq!(redirect(&format!("{gateway}/up/a")).await, format!("{gateway}/up/a"));
    }
}
