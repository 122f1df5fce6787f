//! Running an incident, and the four blends of push and pull.

use tokio::task::JoinSet;

use crate::support::*;

/// Calls as `caller` at a steady rate, until dropped.
fn traffic(api: &Api, caller: &'static str, path: &'static str, every_ms: u64) -> JoinSet<()> {
    let api = api.clone();
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        let mut calls = JoinSet::new();
        loop {
            calls.spawn(api.call(Method::GET, path).header("outweir-caller", caller).send());
            pause(every_ms).await;
            while calls.try_join_next().is_some() {}
        }
    });
    tasks
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn at_three_in_the_morning_four_clicks_find_the_hog_rehearse_a_limit_and_apply_it_for_an_hour()
 {
    let mock = Mock::with(async |mut socket: Socket| {
        while socket.request().await.is_some() {
            pause(150).await;
            socket.reply(200, "", "ok").await;
        }
    })
    .await;
    let server = Server::before(&mock).await;
    let _load = [
        traffic(&server, "batch", "/up/export/4711", 25),
        traffic(&server, "checkout", "/up/pay", 300),
    ];
    let browser = Browser::logged_in(&server).await;
    eventually("the hog is at work", async || mock.count() > 100).await;

    browser.follow("#places [data-row=up] th a").await;
    assert_has(&browser.text("#callers tbody tr:first-child").await, "batch");
    browser.follow("#callers tbody tr:first-child [data-limit]").await;
    assert_has(&browser.text("#preview").await, "Calls to up from batch are held to");
    browser.follow("[name=rehearse]").await;
    let row = browser.text("#rehearsal tbody").await;
    let refused: u32 = row.split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!(row.starts_with("batch") && refused > 0 && !row.contains("checkout"), "{row}");
    assert_has(&browser.text("#rehearsal").await, "It cannot know");
    assert_eq!(server.read("flow-rules").await.json()["items"], json!([]));
    browser.follow("main form button.primary").await;

    assert_eq!(browser.text("h1").await, "up");
    browser.until_text("#rules", "limit-batch-up").await;
    eventually("refusals show", async || {
        browser.text("[data-row=batch] [data-refused]").await != "0"
    })
    .await;
    eventually("the change is marked", async || {
        browser
            .script("return document.querySelector('#charts').dataset.marks")
            .await
            .to_string()
            .contains("limit-batch-up")
    })
    .await;
    assert_eq!(browser.text("[data-row=checkout] [data-refused]").await, "0");
    let ends: jiff::Timestamp = server.read("flow-rules/limit-batch-up").await.json()["expires_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((55..=60).contains(&jiff::Timestamp::now().duration_until(ends).as_mins()));

    browser.follow("[data-row=batch] th a").await;
    assert_has(&browser.text(".legend").await, "Limit of limit-batch-up");
    assert_has(&browser.text("#calls").await, "/export/{id}");
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_alert_is_pushed_and_leads_to_a_page_that_subscribes_to_just_its_subject() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("b", json!({"type": "breaker", "trip": "error_count", "threshold": 0, "min_calls": 1, "open_for": "1h"})).await;
    let browser = Browser::logged_in(&server).await;
    let note_streams = "EventSource = class extends EventSource { constructor(url) { super(url); window.stream = url; } }";
    browser
        .devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": note_streams}))
        .await;
    browser.follow("nav a[href='/callers']").await;

    server.get("/up/status/500").await;
    browser.until_text("#alerts", "Breaker b has opened").await;
    browser.follow("#alerts a").await;
    assert_eq!(browser.text("h1").await, "up");
    browser.until_text("#rules .error", "Open").await;
    assert_has(browser.script("return window.stream").await.as_str().unwrap(), "&match=up");
    server.burst(3, "/up/").await;
    browser.until_text("[data-row=anonymous] [data-refused]", "3").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_live_view_is_frozen_a_moment_picked_its_calls_fetched_and_the_view_resumed() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let browser = Browser::logged_in(&server).await;
    server.get("/up/spike").await;
    browser.until_text("#resources", "/spike").await;
    browser.follow("#freeze").await;
    server.get("/up/later").await;
    server.until_metric("outweir_subscribers", "sse", 0).await;

    // From the right-hand edge, back to the second that had the call.
    let edge = browser
        .script("return document.querySelector('.plot').clientWidth / 2 - 2")
        .await
        .as_f64()
        .unwrap() as i32;
    let mut x = edge;
    loop {
        browser.point(".plot", x, false).await;
        if browser.text(".readout").await.contains("2xx and 3xx: 1 calls/s") {
            break;
        }
        x -= 2;
        assert!(x > 0, "the read-out never showed the call");
    }
    browser.point(".plot", x, true).await;
    browser.until_text("#calls h2", "Calls that ended from").await;
    let calls = browser.text("#calls").await;
    assert!(calls.contains("/spike") && !calls.contains("/later"), "{calls}");

    browser.follow("#resume").await;
    browser.until_text("#liveness", "Live").await;
    browser.until_text("#resources", "/later").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_search_keeps_receiving_new_matches() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.get("/up/refunds/old").await;
    let browser = Browser::logged_in(&server).await;
    browser.follow("nav a[href='/calls']").await;
    browser.fill(&[("q", "REFUNDS")]).await;
    browser.follow("[role=search] button").await;
    browser.script("window.sameLoad = true").await;
    server.get("/up/charges").await;
    server.get("/up/refunds/new").await;
    browser.until_text("#calls", "/refunds/new").await;
    let calls = browser.text("#calls").await;
    assert!(calls.contains("/refunds/old") && !calls.contains("/charges"));
    assert_eq!(browser.script("return window.sameLoad").await, true);
}
