//! Forms that are used as people use them, mistakes included.

use crate::support::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_near_miss_is_said_as_it_is_typed_and_a_list_with_commas_is_read_as_meant() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let token = server.caller_token("checkout").await;
    server.put("callers/billing", json!({})).await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/flow-rules/new").await;
    assert_eq!(
        browser.script("return document.getElementById('match').list.options[0].value").await,
        "up"
    );
    browser.click("[value=access]").await;
    browser.fill(&[("name", "shut"), ("match", "UP"), ("deny", "billing, check")]).await;
    browser.click("#deny + .suggestions input").await;
    assert_eq!(browser.text("#deny").await, "billing\ncheckout");
    browser.until_text("#match-notes", "write up").await;
    browser.submit(&[("deny", "checkout, billing")]).await;
    assert_has(&browser.text("#match-notes .error").await, "No upstream is named UP; write up");
    eventually("the error has the focus", async || {
        browser.script("return document.activeElement.id").await == "match"
    })
    .await;
    browser.submit(&[("match", "up")]).await;
    assert_eq!(browser.text("#notice").await, "Saved flow rule shut. It is in force.");
    server.get_with("/up/", "outweir-token", &token).await.is(403);

    server.cap(&mock, json!({"max_connections": 1})).await;
    browser.visit(&server, "/upstreams/up/delete").await;
    assert_has(&browser.text("main form").await, "Connection rule cap is on its URL");
    assert_has(&browser.text("main form").await, "Flow rule shut will match none of these calls");
    browser.submit(&[]).await;
    browser.visit(&server, "/flow-rules").await;
    assert_has(&browser.text("[data-key=shut] .warning").await, "No upstream is named up");
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn dependent_defaults_are_placeholders_that_follow_the_typing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server
        .rule("b", json!({"type": "rate", "algorithm": "bucket", "limit": 100, "per": "1h"}))
        .await;
    server.put("allocators/a", json!({"width": 6})).await;
    server.cap(&mock, json!({"max_connections": 5})).await;
    let browser = Browser::logged_in(&server).await;
    for (path, typed, field, before, after) in [
        ("/flow-rules/b/edit", ("limit", "5"), "burst", "100", "5"),
        ("/allocators/a/edit", ("width", "8"), "max", "999999", "99999999"),
    ] {
        browser.visit(&server, path).await;
        let shown = format!(
            "const it = document.getElementById('{field}'); return [it.value, it.placeholder]"
        );
        assert_eq!(browser.script(&shown).await, json!(["", before]));
        browser.fill(&[typed]).await;
        eventually("it follows", async || browser.script(&shown).await == json!(["", after])).await;
        browser.submit(&[]).await;
    }
    assert_eq!(server.burst(30, "/up/").await, [&[200; 5][..], &[429; 25]].concat());
    assert_eq!(server.read("allocators/a/state").await.json()["remaining"], 99_999_999);

    browser.visit(&server, "/connection-rules/cap/edit").await;
    browser.submit(&[("match", &format!("{}/slow", mock.url()))]).await;
    assert_eq!(server.read("connection-rules/cap").await.json().get("idle_timeout"), None);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn typing_survives_back_an_ended_login_and_a_colleagues_save() {
    let server = Server::start().await;
    server.rule("r", json!({"match": "*", "type": "rate", "limit": 1})).await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/flow-rules/r/edit").await;
    browser.fill(&[("limit", "7"), ("callers", "batch")]).await;
    browser.follow("[name=rehearse]").await;
    browser.follow("nav a[href='/callers']").await;
    server.rule("r", json!({"match": "*", "type": "rate", "limit": 1, "max_wait": "3s"})).await;
    browser.script("history.back()").await;
    browser.until_text("#limit", "7").await;

    browser.devtools("Network.clearBrowserCookies", json!({})).await;
    browser.submit(&[]).await;
    browser.submit(&[("token", "wrong")]).await;
    browser.submit(&[("token", TOKEN)]).await;
    assert_has(&browser.text("main .alert").await, "What you typed is kept");
    assert_eq!(server.read("flow-rules/r").await.json()["limit"], 1);

    browser.submit(&[]).await;
    assert_has(&browser.text("main .alert").await, "Longest wait: 0s → 3s, which is kept.");
    browser.submit(&[]).await;
    let rule = server.read("flow-rules/r").await.json();
    assert_eq!(
        [&rule["limit"], &rule["max_wait"], &rule["callers"][0]],
        [&json!(7), &json!("3s"), &json!("batch")]
    );
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_double_click_makes_one_token_and_shows_its_secret() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/tokens/new?name=t&role=viewer").await;
    // The first save is still under way when the second is sent, which no script holds back.
    let lock = server.lock_database().await;
    let twice = "const form = document.getElementById('item');
        fetch(location.href, {method: 'POST', body: new URLSearchParams(new FormData(form))});
        setTimeout(() => form.submit(), 300)";
    browser.script(twice).await;
    pause(1000).await;
    sqlx::Connection::close(lock).await.unwrap();
    browser.until_text(".copyable code", "ow_").await;
    let secret = browser.text(".copyable code").await;
    server.page(Method::GET, "/api/v1/config").bearer_auth(secret).reply().await.is(200);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_pasted_key_is_told_where_it_goes_and_notices_say_what_is_so() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/upstreams/new?name=pay&url=https://pay.test").await;
    browser.submit(&[("headers", "Authorization: Bearer sk-live-51Habc")]).await;
    let advice = browser.text("#headers-notes .error").await;
    let file = server.data_dir().join("secrets/PAYMENTS_KEY");
    for part in ["Write ${PAYMENTS_KEY}", file.to_str().unwrap(), "OUTWEIR_SECRET_PAYMENTS_KEY"] {
        assert_has(&advice, part);
    }
    browser.submit(&[("headers", "Authorization: Bearer ${sk-live-51Habc}")]).await;
    assert_has(&browser.text("#headers-notes .error").await, "looks like a key");
    browser.submit(&[("headers", "Authorization: Bearer ${PAYMENTS_KEY}")]).await;
    assert_has(&browser.text("#notice").await, "Secret PAYMENTS_KEY is not set");
    assert!(!browser.text("#notice").await.contains("in force"));
    assert!(!server.read("revisions").await.text.contains("sk-live"));

    for (mode, state) in [("off", "switched off"), ("shadow", "refuses nothing")] {
        browser.visit(&server, &format!("/flow-rules/new?name={mode}&match=pay&mode={mode}")).await;
        browser.submit(&[("limit", "10/min"), ("expires_at", "60d")]).await;
        assert_has(&browser.text("#notice").await, state);
    }
    let rule = server.read("flow-rules/off").await.json();
    let ends: jiff::Timestamp = rule["expires_at"].as_str().unwrap().parse().unwrap();
    let days = (ends.as_second() - jiff::Timestamp::now().as_second() + 3600) / 86_400;
    assert_eq!((&rule["limit"], &rule["per"], days), (&json!(10), &json!("1m"), 60));

    server.put("allocators/a", json!({"width": 6, "prefix": "INV-"})).await;
    for (typed, next) in [("000500", "INV-000500"), ("INV-000600", "INV-000600")] {
        browser.visit(&server, "/allocators/a/advance").await;
        browser.submit(&[("next", typed)]).await;
        assert_has(&browser.text("#notice").await, &format!("Its next ID is {next}."));
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_refused_deletion_and_a_mangled_link_lead_somewhere() {
    let server = Server::start().await;
    server.caller_token("shop").await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/callers/shop/delete").await;
    browser.follow("main .notes a").await;
    assert_eq!(browser.text("h1").await, "Delete token shop?");
    for (link, heading) in [
        ("/callers?page=2)", "Callers"),
        ("/history?before=41.", "History"),
        ("/flow-rules/gone/edit", "Flow rules"),
        ("/budgets/abc/lift", "Budgets"),
    ] {
        browser.visit(&server, link).await;
        browser.follow("main .buttons a").await;
        assert_eq!(browser.text("h1").await, heading, "{link}");
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn back_shows_an_untouched_form_as_it_is_now_and_keeps_a_pasted_import() {
    let server = Server::start().await;
    server.put("callers/a", json!({"priority": 1})).await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/callers/a/edit").await;
    browser.follow("nav a[href='/import']").await;
    server.put("callers/a", json!({"priority": 2})).await;
    browser.script("history.back()").await;
    browser.until_text("#priority", "2").await;

    // Back after a save is how people take a slip back.
    browser.submit(&[("priority", "9")]).await;
    browser.script("history.back()").await;
    browser.until_text("#priority", "9").await;
    browser.submit(&[("priority", "2")]).await;
    assert_eq!(server.read("callers/a").await.json()["priority"], 2);

    browser.follow("nav a[href='/import']").await;
    browser.submit(&[("text", r#"[{"resource": "mail", "count": 5}]"#)]).await;
    browser.follow("nav a[href='/callers']").await;
    browser.script("history.back()").await;
    browser.until_text("#text", "mail").await;
}
