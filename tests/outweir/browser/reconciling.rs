//! From a pasted ID to a call's page, and from an unknown call to its resolution.

use crate::{
    journal::{acquirer, configure},
    records::{TRACE_ID, traceparent},
    support::*,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn search(browser: &Browser, server: &Api, text: &str) -> Value {
    browser.visit(server, "/calls").await;
    browser.fill(&[("q", text)]).await;
    browser.follow("form[role=search] button").await;
    browser.script("return location.pathname").await
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn any_id_opens_its_calls_page_which_says_why() {
    let (mock, server) = (acquirer().await, Server::start().await);
    configure(&server, &mock, json!({})).await;
    server.rate(1, "2s", "10s").await;
    let browser = Browser::logged_in(&server).await;
    server.pay("/up/status/429", "first").await;
    let payment = server.payment("/up/pay", "key-17").header("x-order", MARKUP);
    let paid = payment.header("traceparent", traceparent("01")).reply().await.is(201);
    server.rate(1, "1h", "0s").await;
    let refused = server.get("/up/").await.own(429, "refused");

    let padded = format!(" {} ", paid.request_id());
    for id in
        [&padded, paid.header("outweir-id"), paid.header("request-id"), "key-17", TRACE_ID, MARKUP]
    {
        assert_eq!(
            search(&browser, &server, id).await,
            format!("/calls/{}", paid.request_id()),
            "{id}"
        );
    }
    assert_has(&browser.text("#result").await, "Answered by the vendor with 201");
    assert_has(&browser.text("[data-limit]").await, "rate. 1 of 1 were in use");
    assert_has(&browser.text("#headers").await, MARKUP);
    let widest = "const bars = [...document.querySelectorAll('.waterfall li')];
        const width = (bar) => bar.querySelector('rect').getBoundingClientRect().width;
        return bars.sort((a, b) => width(b) - width(a))[0].firstChild.textContent";
    assert_eq!(browser.script(widest).await, "Wait for rate");
    browser.follow("#upstream").await;
    let chart = "return [...document.querySelectorAll('[data-chart]')].flatMap((it) => JSON.parse(it.dataset.chart).series)
        .filter((it) => /429|4xx/.test(it.name)).map((it) => it.calls.reduce((a, b) => a + b))";
    eventually("the chart tells the 429 apart", async || {
        browser.script(chart).await == json!([1, 0])
    })
    .await;

    search(&browser, &server, refused.request_id()).await;
    assert_has(&browser.text("#cause").await, "Rule rate limits calls to 1 per 1h");
    browser.follow("[data-limit] a").await;
    assert_eq!(browser.script("return location.pathname").await, "/flow-rules/rate/edit");
    assert_eq!(browser.errors().await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn a_journal_is_turned_on_and_an_unknown_call_is_found_and_resolved() {
    let (mock, server) = (acquirer().await, Server::start().await);
    server.put("upstreams/up", json!({"url": mock.url(), "record_headers": ["X-Order"]})).await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/journal").await;
    assert_has(&browser.text("#entries").await, "No upstream has a journal");
    browser.visit(&server, "/upstreams/up/edit").await;
    browser.script("document.querySelector('#item details').open = true").await;
    browser.click("#journal").await;
    browser.submit(&[("journal.keep", "90d")]).await;
    assert_eq!(server.read("upstreams/up").await.json()["journal"]["keep"], "90d");

    server.pay("/up/pay", "paid").await.is(201);
    server.payment("/up/reset", MARKUP).header("x-order", "A-17").reply().await.own(502, "unknown");
    server.until_alert("unresolved_calls").await;
    let server = server.restart().await;
    server.until_alert("unresolved_calls").await;
    // The answered call's record is gone, and its entry is found instead.
    assert_has(search(&browser, &server, "paid").await.as_str().unwrap(), "/journal/owr_");
    browser.follow(".alerts .alert").await;
    assert_has(&browser.text("[data-state=unknown][aria-current]").await, "1");
    browser.fill(&[("q", "A-17")]).await;
    browser.follow("form[role=search] button").await;
    assert_has(&browser.text("#entries").await, MARKUP);
    let download = browser
        .script("return fetch(document.querySelector('#download').href).then((it) => it.text())")
        .await;
    assert_eq!(download.as_str().unwrap().lines().count(), 2);

    browser.follow("[data-resolve]").await;
    browser.click("[name=executed][value=false]").await;
    browser.submit(&[("note", MARKUP)]).await;
    let result = browser.text("#result").await;
    assert!(
        result.contains("it was not executed") && result.matches(MARKUP).count() == 2,
        "{result}"
    );
    server.pay("/up/pay", MARKUP).await.is(201);

    browser.visit(&server, "/upstreams/up/edit").await;
    browser.script("document.querySelector('#item details').open = true").await;
    browser.click("#journal").await;
    browser.submit(&[]).await;
    assert_eq!(server.read("upstreams/up").await.json().get("journal"), None);
}
