//! A caller's token in the place of an API key.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn key_headers(key: &str) -> Vec<(&'static str, String)> {
    vec![
        ("authorization", format!("Bearer {key}")),
        ("authorization", format!("bearer   {key}")),
        ("authorization", format!("token {key}")),
        ("authorization", format!("Bot {key}")),
        ("authorization", key.to_owned()),
        ("authorization", basic(&format!("{key}:"))),
        ("authorization", basic(&format!("api:{key}"))),
        (
            "authorization",
            basic(&format!("{key}:x")).trim_end_matches('=').replace("Basic", "BASIC"),
        ),
        ("x-api-key", key.to_owned()),
        ("api-key", key.to_owned()),
        ("x-goog-api-key", key.to_owned()),
        ("private-token", key.to_owned()),
        ("x-shopify-access-token", key.to_owned()),
        ("ocp-apim-subscription-key", key.to_owned()),
        ("x-authorization", format!("Bearer {key}")),
    ]
}

#[tokio::test]
async fn a_token_is_accepted_in_any_header_that_takes_a_key_and_is_never_forwarded() {
    let fixture = Fixture::start().await;
    let Fixture { server, vendor, token, .. } = &fixture;
    let mut headers = key_headers(token);
    headers.push(("authorization", format!("Token token=\"{token}\"")));
    headers.push(("x-name-of-no-meaning", token.clone()));
    for (name, value) in &headers {
        server.get_with("/up/", name, value).await.is(200);
        assert_eq!(
            (vendor.last().header(name), vendor.last().header("x-held-key")),
            (None, Some("held-key"))
        );
        server.proxy().get(vendor.url()).header(*name, value).reply().await.is(200);
        assert_eq!((vendor.last().header(name), vendor.last().header("x-held-key")), (None, None));
    }
    let calls = server.metric("outweir_caller_calls_total", "caller=\"service\"").await;
    assert_eq!(calls, 2.0 * headers.len() as f64);
    server.put("allocators/ids", json!({"callers": ["service"]})).await;
    server.call(Method::POST, "/_/ids/ids").bearer_auth(token).reply().await.is(200);
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn a_token_in_the_query_is_removed_and_the_rest_goes_byte_for_byte() {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.require_token = true).await;
    server.upstream(&mock).await;
    let token = server.caller_token("service").await;
    for (query, rest) in [
        (format!("key={token}"), ""),
        (format!("a=%7e+b&&api_key={token}&c&d=%zz"), "?a=%7e+b&&c&d=%zz"),
        (format!("access_token={token}&q=1&appid={token}"), "?q=1"),
        (format!("q=ow_x&%6Bey=%6F{}", &token[1..]), "?q=ow_x"),
        (format!("code={token}&q"), "?q"),
    ] {
        for start in ["/up".to_owned(), mock.url()] {
            let request = format!("GET {start}/x?{query} HTTP/1.1\r\n\r\n");
            assert_eq!(server.raw(&request).await.status().await, 200, "{request}");
            assert_eq!(mock.last().second_word(), format!("/x{rest}"));
        }
    }
}

#[tokio::test]
async fn every_copy_of_a_token_is_removed_and_the_vendors_own_values_stay() {
    let fixture = Fixture::start().await;
    let Fixture { server, vendor, token, .. } = &fixture;
    let request = format!(
        "GET /up/?key={token} HTTP/1.1\r\noutweir-token: {token}\r\nauthorization: Bearer {token}\r\n\
         x-api-key: {token}\r\nx-api-key: theirs\r\nx-api-key: {token}\r\ncookie: a=1; id={token}; b=2\r\n\r\n"
    );
    assert_eq!(server.raw(&request).await.status().await, 200);
    let sent = vendor.last();
    assert_eq!(
        (sent.header("x-api-key"), sent.header("cookie")),
        (Some("theirs"), Some("a=1; b=2"))
    );
    server.get(&format!("/up/bot{token}/send")).await.own(403, "refused");
    fixture.assert_token_stayed();
}

#[tokio::test]
async fn a_key_that_begins_like_ours_and_is_no_callers_token_is_403_and_goes_nowhere() {
    let mock = Mock::start().await;
    for which in 0..3 {
        // Each server throttles a source after ten wrong tokens.
        for headers in [0..5, 5..10, 10..15] {
            let server = Server::before(&mock).await;
            let token = server.caller_token("service").await;
            let viewer = server.token("viewer", json!({"role": "viewer"})).await;
            let key = ["ow_wrong".to_owned(), format!("{token}0"), viewer][which].clone();
            for (name, value) in &key_headers(&key)[headers] {
                let reply = server.get_with("/up/", name, value).await.own(403, "refused");
                assert!(!reply.text.contains(&key));
            }
            server
                .get_with(&format!("/up/?key={key}"), "outweir-token", &token)
                .await
                .own(403, "refused");
            server.proxy().get(mock.url()).bearer_auth(&key).reply().await.own(403, "refused");
        }
    }
    assert_eq!(mock.accepted(), 0);
}

#[tokio::test]
async fn wrong_keys_are_throttled_and_a_deleted_token_stops_working() {
    let Fixture { server, vendor: _vendor, token, .. } = Fixture::start().await;
    eventually("it is throttled", async || server.get("/up/?key=ow_x").await.status == 429).await;
    server.get_with("/up/", "x-api-key", &token).await.is(200);
    server.delete("tokens/service").await.is(204);
    server.get_with("/up/", "x-api-key", &token).await.own(429, "refused");
}

#[tokio::test]
async fn a_vendors_own_value_is_never_taken_for_a_token() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let mut headers = key_headers("sk-flow_1");
    headers.extend(key_headers("OW_1"));
    headers.extend([
        ("authorization", "Basic not base64".to_owned()),
        ("cookie", "ow_session=ow_1".into()),
        ("idempotency-key", "ow_1".into()),
        ("x-page-token", "ow_1".into()),
        ("x-note", format!("ow_{}", "0".repeat(48))),
    ]);
    let path = "/workflow_runs/ow_1?q=ow_1&pageToken=ow_2&key=now_3&ow_key=4";
    for (name, value) in &headers {
        server.get_with(&format!("/up{path}"), name, value).await.is(200);
        assert_eq!((mock.last().second_word(), mock.last().header(name)), (path, Some(&**value)));
    }
}

#[tokio::test]
async fn no_rule_or_record_sees_a_token() {
    let Fixture { server, vendor: _vendor, token, .. } = Fixture::start().await;
    for (name, key) in [("by-header", "header:x-api-key"), ("by-query", "query:key")] {
        server.rule(name, json!({"type": "rate", "limit": 0, "key": key})).await;
    }
    server.get_with(&format!("/up/?key={token}"), "x-api-key", &token).await.is(200);
    server.get_with("/up/?key=theirs", "x-api-key", &token).await.own(429, "refused");
    assert!(!(server.read("calls").await.text + &server.metrics().await).contains(&token));
}

#[tokio::test]
async fn the_console_and_the_refusal_teach_the_token_as_the_api_key() {
    let Fixture { server, .. } = Fixture::start().await;
    let overview = server.page(Method::GET, "/").header("cookie", server.log_in(TOKEN).await);
    assert_has(&overview.reply().await.is(200).text, "Authorization: Bearer $TOKEN");
    assert_has(&server.get("/up/").await.own(403, "refused").text, "token as the API key");
}

#[tokio::test]
async fn on_anthropic_a_held_key_also_removes_the_placeholder_from_the_other_header() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    server.set_secret("KEY", "held-key");
    for (held, other) in [("X-Api-Key", "authorization"), ("Authorization", "x-api-key")] {
        for (vendor, marker, left) in [
            ("anthropic", "x-any", None),
            ("auto", "anthropic-version", None),
            ("auto", "x-any", Some("placeholder")),
        ] {
            let headers = json!({held: {"secret": "KEY"}});
            let upstream =
                json!({"url": mock.url(), "vendor": vendor, "anonymous": true, "headers": headers});
            server.put("upstreams/up", upstream).await;
            let call = server.call(Method::GET, "/up/").header(other, "placeholder");
            call.header(marker, "2023-06-01").reply().await.is(200);
            let sent = mock.last();
            assert_eq!(
                (sent.header(&held.to_lowercase()), sent.header(other)),
                (Some("held-key"), left)
            );
        }
    }
    server.put("upstreams/up", json!({"url": mock.url(), "vendor": "anthropic"})).await;
    server.get_with("/up/", "x-api-key", "own-key").await.is(200);
    assert_eq!(mock.last().header("x-api-key"), Some("own-key"));
}
