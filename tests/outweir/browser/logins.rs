//! An upstream's login: its form, its page, and its examples.

use crate::{sdks::output_of, support::*};

const SHOWN: &str = "return [...document.querySelectorAll('[name^=\"auth.\"]')]
    .filter((it) => it.checkVisibility()).map((it) => it.name.slice(5)).join(' ')";

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn a_login_is_entered_tested_without_a_call_and_used_as_its_examples_say() {
    let issuer = Mock::with(|mut socket| async move {
        while socket.request().await.is_some() {
            socket.reply(200, "", r#"{"access_token": "issued"}"#).await;
        }
    })
    .await;
    let (mock, server) = (Mock::start().await, Server::start().await);
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/upstreams/new").await;
    for (login, fields) in [
        ("", "type"),
        ("basic", "type user password"),
        ("aws", "type region service access_key_id secret_access_key session_token"),
        ("oauth2", "type token_url client_id client_secret scope client_auth params"),
    ] {
        browser.click(&format!("[name='auth.type'] [value='{login}']")).await;
        assert_eq!(browser.script(SHOWN).await, fields);
    }
    let (url, token_url) = (mock.url(), issuer.url());
    let fields = [
        ("name", "up"),
        ("url", &url),
        ("auth.token_url", &token_url),
        ("auth.client_id", "shop"),
        ("auth.client_secret", "${SHOP_SECRET}"),
        ("auth.params", "audience = a=b"),
    ];
    browser.submit(&fields).await;
    assert_has(&browser.text("#items").await, "OUTWEIR_SECRET_SHOP_SECRET");
    let saved = server.read("upstreams/up").await.json();
    assert_eq!(saved["auth"]["params"], json!({"audience": "a=b"}));
    browser.visit(&server, "/upstreams/up/edit").await;
    browser.submit(&[]).await;
    assert_eq!(server.read("upstreams/up").await.json(), saved);

    browser.follow("[aria-label='Status of up']").await;
    browser.follow("#test button").await;
    assert_has(&browser.text("#test").await, "Secret SHOP_SECRET is not set");
    server.set_secret("SHOP_SECRET", "hunter2");
    browser.follow("#test button").await;
    assert_eq!(browser.text("#test").await.matches("Passed").count(), 3);
    assert_has(&browser.text("#token").await, "Valid for");
    assert_eq!((mock.accepted(), mock.count(), issuer.count()), (1, 0, 1));

    let examples =
        "return [...document.querySelectorAll('.example code')].map((it) => it.textContent)";
    let examples = browser.script(examples).await;
    let variable = format!("CALLER_TOKEN={}", server.caller_token("shop").await);
    let programs =
        [&["sh", "-c"][..], &["../venv/bin/python", "-c"], &["node", "--input-type=module", "-e"]];
    for (program, code) in programs.into_iter().zip(examples.as_array().unwrap()) {
        let arguments = [&[&*variable], program, &[code.as_str().unwrap()]].concat();
        assert_has(&output_of("env", &arguments).await, "200");
        assert_eq!(mock.last().header("authorization"), Some("Bearer issued"));
    }
    assert_eq!(mock.count(), 3);
    assert_eq!(browser.errors().await, [""; 0]);
}
