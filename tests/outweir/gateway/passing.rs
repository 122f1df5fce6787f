//! What passes the gateway, and what is changed on the way.

use crate::{
    credentials::{asking, scripted},
    support::*,
};

#[tokio::test]
async fn a_call_goes_to_the_url_with_its_path_query_and_body_unchanged() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": format!("{}/v1/", mock.url())})).await;
    let body: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    let reply = server
        .call(Method::PUT, "/up//a%2Fb/%7Ec/?q=a%20b&q=/../")
        .body(body.clone())
        .reply()
        .await
        .is(200);
    assert_eq!((reply.text.as_str(), reply.header("outweir-outcome")), ("ok", ""));
    assert_eq!(mock.last().line, "PUT /v1//a%2Fb/%7Ec/?q=a%20b&q=/../ HTTP/1.1");
    assert!(mock.last().body == body);
    server.get("/up?q=1").await.is(200);
    assert_eq!((mock.last().second_word(), mock.accepted()), ("/v1/?q=1", 1));
    assert_has(&server.get("/nope/x").await.own(404, "refused").text, "no upstream named nope");
}

#[tokio::test]
async fn hop_by_hop_headers_and_outweirs_own_stay_behind_both_ways() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        let headers = "connection: x-hop\r\nx-hop: 1\r\nkeep-alive: timeout=5\r\noutweir-outcome: refused\r\n\
                       set-cookie: outweir_login=planted\r\nset-cookie: theirs=1\r\n";
        socket.reply(200, headers, "ok").await;
    })
    .await;
    let server = Server::before(&mock).await;
    let request = "GET /up/ HTTP/1.1\r\nhost: localhost\r\nconnection: X-Hop\r\nx-hop: 1\r\nte: gzip\r\n\
                   outweir-caller: me\r\ncookie: a=1; outweir_login=secret; b=2\r\nauthorization: mine\r\n\r\n";
    let mut reply = server.raw(request).await.message().await.unwrap();
    let mut sent = mock.last().headers;
    sent.sort();
    let host = mock.address.to_string();
    let expected = [("authorization", "mine"), ("cookie", "a=1; b=2"), ("host", &host)];
    assert_eq!(sent, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    reply
        .headers
        .retain(|(name, _)| !["date", "content-length", "outweir-request-id"].contains(&&**name));
    assert_eq!(reply.headers, [("set-cookie".to_owned(), "theirs=1; Path=/up".to_owned())]);
}

#[tokio::test]
async fn no_header_can_strip_a_bodys_framing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    for (framing, body) in [
        ("connection: content-length\r\ncontent-length: 5", "hello"),
        ("connection: transfer-encoding\r\ntransfer-encoding: chunked", "5\r\nhello\r\n0\r\n\r\n"),
        ("content-length: 2\r\ntransfer-encoding: chunked", "5\r\nhello\r\n0\r\n\r\n"),
    ] {
        assert_eq!(
            server
                .raw(&format!("GET /up/ HTTP/1.1\r\n{framing}\r\n\r\n{body}"))
                .await
                .status()
                .await,
            200
        );
        assert_eq!(mock.last().body, b"hello", "{framing}");
    }
    assert_eq!(mock.count(), 3);
}

#[tokio::test]
async fn replies_without_a_body_keep_their_length_and_their_socket() {
    let mock = Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            let status = if request.line.starts_with("HEAD") {
                "200 OK\r\ncontent-length: 9"
            } else {
                "204 No"
            };
            socket.write(format!("HTTP/1.1 {status}\r\n\r\n")).await;
        }
    })
    .await;
    let server = Server::before(&mock).await;
    assert_eq!(
        server.call(Method::HEAD, "/up/").reply().await.is(200).header("content-length"),
        "9"
    );
    server.get("/up/").await.is(204);
    server.get("/up/").await.is(204);
    assert_eq!(mock.accepted(), 1);
}

#[tokio::test]
async fn a_path_cannot_climb_out_nor_dodge_a_rule() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": format!("{}/v1", mock.url())})).await;
    server
        .put(
            "flow-rules/shut",
            json!({"match": format!("{}/v1/pay", mock.url()), "type": "rate", "limit": 0}),
        )
        .await;
    for (path, status) in [
        ("/up/../x", 400),
        ("/up/a/%2e%2e/%2E./x", 400),
        ("/up/..%2fx", 400),
        ("/up//pay", 429),
        ("/up/%70ay/1", 429),
        ("/up/x/../pay?y", 429),
        ("/up/pay/../x", 429),
        ("/up/pay/%2e%2e/x", 429),
        ("/up/a//../pay", 429),
        ("/up/a/..;/pay", 429),
        ("/up/a/..%2Fpay", 429),
        ("/up/a//../payee", 200),
    ] {
        assert_eq!(
            server.raw(&format!("GET {path} HTTP/1.1\r\n\r\n")).await.status().await,
            status,
            "{path}"
        );
    }
    assert_eq!(mock.targets(), ["/v1/a//../payee"]);
}

#[tokio::test]
async fn dot_segments_go_as_written_and_a_keyed_segment_among_them_is_counted_and_hidden() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    for start in ["/up".to_owned(), mock.url()] {
        for path in ["/bucket/a/../b", "/bucket/./a/%2E%2e/", "/bucket/a/.."] {
            let request = format!("PUT {start}{path} HTTP/1.1\r\n\r\n");
            assert_eq!(server.raw(&request).await.status().await, 200);
            assert_eq!(mock.last().second_word(), path);
        }
    }
    let selector = format!("{}/teams/{{any}}/{{team}}", mock.url());
    let rule =
        json!({"match": selector, "type": "rate", "limit": 1, "per": "1h", "key": "path:team"});
    server.rule("each-team", rule).await;
    for (team, status) in [("crimson", 200), ("blue", 200), ("crimson", 429)] {
        let request = format!("GET /up/teams/./{team} HTTP/1.1\r\n\r\n");
        assert_eq!(server.raw(&request).await.status().await, status);
    }
    assert!(!server.metrics().await.contains("crimson"));
    for url in ["/up".to_owned(), mock.url()] {
        let explained = server.read(&format!("explain?url={url}/teams/a/b/../..")).await.json();
        assert_eq!(explained["flow_rules"], json!(["each-team"]));
    }
}

#[tokio::test]
async fn any_header_with_a_url_under_the_upstream_changes_in_its_prefix_and_nothing_else() {
    let mock = scripted().await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": format!("{}/v1", mock.url())})).await;
    for (name, given, expected) in [
        (
            "link",
            "<ORIGIN/v1/users{?since}>; rel=\"first\"",
            "<GATEWAY/users{?since}>; rel=\"first\"",
        ),
        (
            "link",
            "<ORIGIN/v1{/id}>, </v1/a/../b?q='x'|y>",
            "<GATEWAY{/id}>, <GATEWAY/a/../b?q='x'|y>",
        ),
        ("link", "<?page=2&q=a%20b>", "<GATEWAY/items?page=2&q=a%20b>"),
        ("location", "ORIGIN/%761/%7ea^?", "GATEWAY/%7ea^?"),
        ("location", "ORIGIN/v2/../v1/a", "GATEWAY/a"),
        ("location", "ORIGIN/v1/../other", "ORIGIN/v1/../other"),
        ("operation-location", "ORIGIN/v1/jobs/1?api-version=2", "GATEWAY/jobs/1?api-version=2"),
        ("operation-location", "/v1/jobs/1", "GATEWAY/jobs/1"),
        ("azure-asyncoperation", "ORIGIN/v1/jobs/1", "GATEWAY/jobs/1"),
        ("content-location", "items.json", "GATEWAY/items.json"),
        ("x-next-page", "ORIGIN/v1?page=2", "GATEWAY?page=2"),
        ("x-next-page", "ORIGIN/v10", "ORIGIN/v10"),
        ("x-next-page", "https://b.test/v1", "https://b.test/v1"),
        ("x-path", "/v1/a", "/v1/a"),
        ("x-amz-meta-source", "ORIGIN/v1/a", "ORIGIN/v1/a"),
    ] {
        let gateway = format!("http://{}/up", server.gateway);
        let expected = expected.replace("GATEWAY", &gateway).replace("ORIGIN", &mock.url());
        let reply = server.get(&asking("/up/items", 202, &[(name, given)])).await;
        assert_eq!(reply.header(name), expected);
        let url = asking(&format!("{}/v1/items", mock.url()), 202, &[(name, given)]);
        let proxied = server.proxy().get(url).reply().await;
        assert_eq!(proxied.header(name), given.replace("ORIGIN", &mock.url()));
    }
}

#[tokio::test]
async fn an_own_reply_gives_its_reason_where_sdks_look_for_it() {
    let server = Server::start().await;
    let body = server.get("/nope").await.own(404, "refused").json();
    let error =
        json!({"message": body["detail"], "type": "refused", "code": "destination_not_found"});
    assert_has(body["message"].as_str().unwrap(), "no upstream named nope");
    assert_eq!((&body["message"], &body["error"]), (&body["detail"], &error));
    let octokit = server.get_with("/nope", "user-agent", "my-app octokit-core.js/7.0.8").await;
    assert_eq!((octokit.header("content-type"), octokit.json()), ("application/json", body));
}

#[tokio::test]
async fn a_call_with_its_own_idempotency_key_is_not_told_to_give_up() {
    let mock = Mock::with(|mut socket| async move { drop(socket.request().await) }).await;
    let server = Server::start().await;
    server.put("allocators/keys", json!({})).await;
    // A retry would get a new stamp, so a key that the gateway made is no protection.
    let stamp = json!({"allocator": "keys", "header": "Idempotency-Key"});
    server.put("upstreams/up", json!({"url": mock.url(), "stamp": stamp})).await;
    for (key, hint) in [("order-1", ""), ("", "false")] {
        let call = server.call(Method::POST, "/up/").header("idempotency-key", key);
        let reply = call.reply().await.own(502, "unknown");
        assert_eq!(
            [reply.header("x-should-retry"), reply.header("stripe-should-retry")],
            [hint; 2]
        );
    }
}

#[tokio::test]
async fn links_and_redirects_lead_back_through_the_gateway() {
    let mock = Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            let origin = format!("http://{}", request.header("host").unwrap());
            let location = request.header("x-to").unwrap_or_default().replace("ORIGIN", &origin);
            let link = format!("<{origin}/v1/items?page=2>; rel=\"next\"; title=\"</v1/x>\", <https://b.test/v1>; rel=\"x\"");
            socket.reply(302, &format!("link: {link}\r\nlocation: {location}\r\n"), "").await;
        }
    })
    .await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": format!("{}/v1", mock.url())})).await;
    let gateway = format!("http://{}/up", server.gateway);
    let link = server.get("/up/items").await.is(302).header("link").to_owned();
    assert_eq!(
        link,
        format!(
            "<{gateway}/items?page=2>; rel=\"next\"; title=\"</v1/x>\", <https://b.test/v1>; rel=\"x\""
        )
    );
    server.http.get(&link[1..link.find('>').unwrap()]).reply().await;
    assert_eq!(mock.last().second_word(), "/v1/items?page=2");
    assert_eq!(server.metric("outweir_calls_total", "3xx").await, 2.0);

    for (given, rewritten) in [
        ("ORIGIN/v1/a?b#c", format!("{gateway}/a?b#c")),
        ("/v1/a", format!("{gateway}/a")),
        ("next", format!("{gateway}/items/next")),
        ("/v10/a", format!("{}/v10/a", mock.url())),
        ("https://b.test/v1/a", "https://b.test/v1/a".into()),
    ] {
        let reply = server.call(Method::GET, "/up/items/").header("x-to", given).reply().await;
        assert_eq!(reply.header("location"), rewritten);
    }
}

#[tokio::test]
async fn a_secret_header_replaces_the_callers_and_follows_its_file() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    let headers =
        json!({"Authorization": {"secret": "KEY", "prefix": "Bearer "}, "X-Version": "7"});
    server
        .put("upstreams/up", json!({"url": mock.url(), "headers": headers, "anonymous": true}))
        .await;
    server.rate(3, "1h", "0s").await;
    assert_has(&server.get("/up/").await.own(502, "not-sent").text, "OUTWEIR_SECRET_KEY");
    server.set_secret("KEY", "two\nlines");
    assert!(!server.get("/up/").await.own(502, "not-sent").text.contains("lines"));

    let utf16 = b"\xff\xfes\0k\0-\x003\0\r\0\n\0";
    for (saved, sent) in
        [(&b"sk-1\n"[..], "sk-1"), (b"\xef\xbb\xbfsk-2\r\n\r\n", "sk-2"), (utf16, "sk-3")]
    {
        server.set_secret("KEY", saved);
        server.call(Method::GET, "/up/").bearer_auth("placeholder").reply().await.is(200);
        assert_eq!(mock.last().header("authorization").unwrap(), format!("Bearer {sent}"));
    }
    assert_eq!(mock.last().header("x-version"), Some("7"));
    server.call(Method::TRACE, "/up/").reply().await.own(403, "refused");
    assert!(!server.read("config").await.text.contains("sk-"));
}
