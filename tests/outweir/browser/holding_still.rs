//! Live pages: what is focused or pointed at stays what it was, and nothing old passes for present.

use crate::{support::*, vendors::scripted::*};

async fn press_enter(browser: &Browser) {
    for kind in ["keyDown", "keyUp"] {
        let key = json!({"type": kind, "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13});
        browser.devtools("Input.dispatchKeyEvent", key).await;
    }
}

async fn mouse(browser: &Browser, kind: &str, place: &Value) {
    let (button, buttons) = if kind == "mouseMoved" { ("none", 0) } else { ("left", 1) };
    let event = json!({"type": kind, "x": place[0], "y": place[1], "button": button, "buttons": buttons, "clickCount": 1});
    browser.devtools("Input.dispatchMouseEvent", event).await;
}

async fn centre_of(browser: &Browser, css: &str) -> Value {
    let script = format!(
        "const box = document.querySelector({}).getBoundingClientRect();
         return [box.x + box.width / 2, box.y + box.height / 2]",
        json!(css)
    );
    browser.script(&script).await
}

async fn pause_path(server: &Server, path: &str) {
    server.get_with(path, "x-reply", "429|retry-after: 600").await.is(429);
}

async fn paused(server: &Server) -> Vec<String> {
    let budgets = budgets(server).await;
    let paused = budgets.iter().filter(|budget| !budget["paused_until"].is_null());
    paused
        .map(|budget| budget["bucket"].as_str().unwrap().rsplit('/').next().unwrap().into())
        .collect()
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn enter_lifts_the_focused_pause_after_rows_have_come_before_it() {
    let (_mock, server) = scripted().await;
    pause_path(&server, "/up/middle").await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/budgets").await;
    browser.script("document.querySelector('#items button').focus()").await;
    pause_path(&server, "/up/first").await;
    browser.until_text("#items tbody tr", "first").await;
    press_enter(&browser).await;
    browser.until_text("#notice", "Lifted the pause").await;
    assert_eq!(paused(&server).await, ["first"]);

    // The second click of a double click comes after the first has loaded this page.
    let place = centre_of(&browser, "#items button").await;
    for kind in ["mousePressed", "mouseReleased"] {
        let event =
            json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 2});
        browser.devtools("Input.dispatchMouseEvent", event).await;
    }
    pause(1000).await;
    assert_eq!(paused(&server).await, ["first"]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_click_lands_on_the_row_that_was_pointed_at_however_the_list_changes() {
    let server = Server::start().await;
    for name in ["b", "m"] {
        server.put(&format!("callers/{name}"), json!({})).await;
    }
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/callers").await;
    let place = centre_of(&browser, "[aria-label='Delete m']").await;
    mouse(&browser, "mouseMoved", &place).await;
    server.delete("callers/b").await.is(204);
    for name in ["c", "d"] {
        server.put(&format!("callers/{name}"), json!({})).await;
    }
    browser.until_text("#items", "3 callers").await;
    assert_has(&browser.text("#liveness").await, "fixed order");

    mouse(&browser, "mousePressed", &place).await;
    server.put("callers/a", json!({})).await;
    pause(1500).await;
    mouse(&browser, "mouseReleased", &place).await;
    browser.until_text("h1", "Delete caller m?").await;

    browser.visit(&server, "/callers").await;
    mouse(&browser, "mouseMoved", &centre_of(&browser, "[aria-label='Delete m']").await).await;
    server.put("callers/b", json!({})).await;
    browser.until_text("#items", "5 callers").await;
    mouse(&browser, "mouseMoved", &centre_of(&browser, "h1").await).await;
    let order = "return [...document.querySelectorAll('#items tbody tr')].map(row => row.dataset.key).join('')";
    eventually("the rows are in order", async || browser.script(order).await == "abcdm").await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn alerts_reach_a_form_cover_and_move_nothing_and_can_be_dismissed() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    let report = async |name: &str| {
        let report = server.api(Method::PUT, &format!("subscribers/{name}"));
        report.json(&json!({"error": "long ".repeat(200)})).reply().await.is(200);
    };
    browser.visit(&server, "/callers/new").await;
    let before = centre_of(&browser, "main .primary").await;
    for name in ["a", "b", "c", "d"] {
        report(name).await;
    }
    browser.until_text("#alerts", "4 alerts").await;
    assert_eq!(centre_of(&browser, "main .primary").await, before);
    let is_clear = "const strip = document.getElementById('alerts');
        const bottom = Math.max(...[...strip.children].map(it => it.getBoundingClientRect().bottom));
        return bottom <= document.querySelector('h1').getBoundingClientRect().top
            && document.documentElement.scrollWidth <= innerWidth";
    assert_eq!(browser.script(is_clear).await, true);

    browser.click("[data-dismiss]").await;
    browser.visit(&server, "/callers").await;
    assert_eq!(browser.text("#alerts").await, "4 alerts");
    report("newer").await;
    browser.until_text("#alerts", "Subscriber newer").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_window_without_the_stream_learns_of_changes_and_outages_however_seldom_it_is_fetched() {
    let server = Server::start().await;
    server.put("callers/a", json!({})).await;
    let revision = server.read("config").await.json()["revision"].take();
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, &format!("/history/{}", revision.as_str().unwrap())).await;
    browser.until_text("#liveness", "Live").await;
    assert_has(&browser.text("#revisions").await, "In force");
    // Another window takes the stream in this way.
    browser.script("new BroadcastChannel('outweir-stream').postMessage(Date.now())").await;
    server.until_metric("outweir_subscribers", "sse", 0).await;

    server.put("callers/a", json!({"priority": 1})).await;
    eventually("it is no longer in force", async || {
        !browser.text("#revisions").await.contains("In force")
    })
    .await;
    server.stop().await;
    browser.until_text("#liveness", "Stale").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_rehearsal_says_when_its_draft_has_changed() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/flow-rules/new?name=a&match=*&type=rate&limit=1").await;
    browser.follow("[name=rehearse]").await;
    assert!(!browser.text("#rehearsal").await.contains("has changed"));
    browser.fill(&[("limit", "2")]).await;
    browser.until_text("#rehearsal", "The rule has changed since this rehearsal").await;
}
