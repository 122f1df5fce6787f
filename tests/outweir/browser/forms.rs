//! Setting things up.

use crate::support::*;

async fn create(browser: &Browser, kind: &str, fields: &[(&str, &str)]) {
    browser.follow(&format!("nav a[href='/{kind}']")).await;
    browser.follow(&format!("a[href='/{kind}/new']")).await;
    browser.submit(fields).await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_newcomer_sets_everything_up_and_sees_refusals_appear_without_a_reload() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    assert_has(&browser.text("#first-step").await, &format!("curl -i http://{}/", server.gateway));
    create(&browser, "upstreams", &[("name", "up"), ("url", &mock.url())]).await;
    create(
        &browser,
        "connection-rules",
        &[("name", "cap"), ("match", &mock.url()), ("max_connections", "2")],
    )
    .await;
    create(&browser, "allocators", &[("name", "orders"), ("start", "100")]).await;

    create(
        &browser,
        "flow-rules",
        &[("name", "rate"), ("match", "up"), ("limit", "1.5"), ("per", "1h")],
    )
    .await;
    assert_has(&browser.text("#limit-notes .error").await, "3 per 2h");
    assert_eq!([browser.text("#limit").await, browser.text("#per").await], ["1.5", "1h"]);
    browser.submit(&[("limit", "5")]).await;
    assert_has(&browser.text("#items").await, "5 calls per 1h");

    browser.follow("nav a[href='/']").await;
    browser.script("window.sameLoad = true").await;
    browser.until_text("#liveness", "Live").await;
    server.burst(12, "/up/items").await;
    browser.until_text("[data-refused]", "7").await;
    let drawn = browser
        .script(
            "return window.sameLoad && document.querySelector('path.warn').getBBox().height > 20",
        )
        .await;
    assert_eq!((drawn, mock.count(), server.draw("orders").await), (json!(true), 5, 100));
    assert!(mock.most_open() <= 2);

    browser.follow(".user button").await;
    browser.open(&format!("http://{}/callers", server.admin)).await;
    browser.submit(&[("token", TOKEN)]).await;
    assert_eq!(browser.text("h1").await, "Callers");
    assert_eq!(browser.errors().await, [] as [Value; 0]);
    server.stop().await;
    browser.until_text("#liveness", "Stale").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn markup_stays_text_and_saving_an_untouched_form_changes_nothing() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    let markup = "</textarea><img src=x>\"'";
    let document = json!({
           "upstreams": [{"name": "up", "url": mock.url(), "resources": ["/a/{b}", "/c"], "anonymous": true, "headers": {"X-A": markup}},
                         {"name": "tls", "url": "https://a.test", "read_timeout": "3s", "tls": {"ca": "A", "cert": "B", "key": "C"},
                          "headers": {"A": {"secret": "K", "prefix": "Bearer "}}}],
           "connection_rules": [{"name": "path", "match": "https://a.test/\"><img>", "max_connections": 2, "idle_timeout": "1s"}],
           "flow_rules": [{"name": "rate", "match": "https://a.test/x", "exact": true, "type": "rate", "limit": 0, "per": "1d"},
                          {"name": "every", "match": "GET:https://a.test/{t}", "type": "rate", "algorithm": "bucket", "limit": 2, "burst": 9, "warm_up": "1m", "key": "path:t",
             "overrides": {markup: 3, "a=b": 0}, "counts": "POST:https://a.test/{t}", "callers": ["a"], "except_callers": ["b"], "mode": "shadow",
             "expires_at": "2999-01-01T00:00:00Z", "fallback": {"status": 200, "headers": {"X-A": "${A}"}, "body": format!("\n{markup}\n ")}},
            {"name": "slow", "match": "x", "type": "breaker", "trip": "slow_ratio", "threshold": 0.25, "slow_after": "1s", "error_statuses": []},
            {"name": "errors", "match": "x", "type": "breaker", "trip": "error_count", "threshold": 3, "error_statuses": [429, "500-599"]},
            {"name": "who", "match": "x", "type": "access", "deny": ["a", "b"]},
            {"name": "few", "match": "up", "type": "concurrency", "limit": 2, "max_wait": "1s"}],
           "allocators": [{"name": "ids", "start": 9007199254740991u64, "block_size": 1},
    {"name": "daily", "strategy": "hilo", "min": 0, "width": 4, "prefix": "<img>", "reset": {"zone": "Asia/Tokyo"}, "callers": ["office"]}],
           "callers": [{"name": "office", "networks": ["10.0.0.0/8", "fd00::/8"]}],
       });
    server.api(Method::POST, "config").json(&document).reply().await.is(200);
    let before = server.read("config").await.text;
    let browser = Browser::logged_in(&server).await;
    server.get("/up/%3Cimg%3E%22").await.is(200);
    browser.until_text("#resources", "/<img>\"").await;
    for (list, items) in document.as_object().unwrap() {
        for item in items.as_array().unwrap() {
            let no_image = "return document.querySelector('main img')";
            assert_eq!(browser.script(no_image).await, Value::Null);
            let kind = list.replace('_', "-");
            let name = item["name"].as_str().unwrap();
            browser.open(&format!("http://{}/{kind}/{name}/edit", server.admin)).await;
            assert_eq!(browser.script(no_image).await, Value::Null);
            browser.submit(&[]).await;
            assert_has(&browser.text(".notice").await, name);
        }
    }
    assert_eq!(server.read("config").await.text, before);
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_allocator_is_previewed_as_it_is_typed_then_watched_and_advanced() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    browser.open(&format!("http://{}/allocators/new", server.admin)).await;
    browser.fill(&[("width", "3"), ("prefix", "T"), ("start", "98")]).await;
    browser
        .until_text("#preview", "The next IDs: T098, T099, T100. After T999, draws get 409.")
        .await;
    browser.submit(&[("name", "trace")]).await;
    server.draw("trace").await;
    browser.until_text("#items", "T099").await;
    browser.until_text("#items", "Runs out in").await;
    browser.follow("a[href$='/advance']").await;
    browser.submit(&[("next", "5")]).await;
    assert_has(&browser.text(".error").await, "give 99 or more");
    browser.submit(&[("next", "501")]).await;
    assert_has(&browser.text("#items").await, "50.1%");
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_rule_form_shows_the_chosen_type_says_it_back_and_the_list_shows_it_open() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let browser = Browser::logged_in(&server).await;
    browser.open(&format!("http://{}/flow-rules/new", server.admin)).await;
    browser.fill(&[("name", "b"), ("match", "up"), ("limit", "5")]).await;
    browser.until_text("#preview", "Calls to up are held to 5 calls per 1s.").await;
    let shown = "return ['limit', 'burst', 'trip', 'slow_after', 'allow'].filter(id => document.getElementById(id).checkVisibility())";
    assert_eq!(browser.script(shown).await, json!(["limit"]));
    browser.click("[value=breaker]").await;
    assert_eq!(browser.script(shown).await, json!(["trip"]));
    browser.fill(&[("threshold", "0.5"), ("min_calls", "1")]).await;
    browser
        .until_text(
            "#preview",
            "Calls to up are refused for 10s once over 50% of at least 1 call in 10s fail.",
        )
        .await;
    browser.submit(&[("expires_at", "1h")]).await;
    browser.until_text("#items", "Closed").await;
    server.get("/up/status/500").await;
    browser.until_text("#items .error", "Open").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_review_of_an_import_has_each_heading_over_its_column() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    browser.follow("nav a[href='/import']").await;
    browser.submit(&[("text", r#"[{"resource": "pay", "count": 5}]"#)]).await;
    let edges = "return [...document.querySelectorAll('main tr')]
        .map(row => [...row.cells].map(cell => cell.getBoundingClientRect().left))";
    let edges = browser.script(edges).await;
    assert!(edges[0].is_array());
    assert_eq!(edges[0], edges[1]);
}
