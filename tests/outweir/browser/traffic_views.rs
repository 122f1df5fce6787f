//! The traffic views and Calls, as a person uses them.

use std::collections::BTreeSet;

use crate::{support::*, totals::page::Page};

async fn open(browser: &Browser, server: &Api, path: &str) {
    browser.open(&format!("http://{}{path}", server.admin)).await;
}

async fn send(server: &Api, caller: &str, path: &str, calls: usize) {
    for _ in 0..calls {
        server.get_with(path, "outweir-caller", caller).await;
    }
}

async fn until_calls(server: &Api, calls: u64) {
    eventually("all are counted", async || Page::open(server, "/").await.tile("calls") == calls)
        .await;
}

async fn texts(browser: &Browser, css: &str) -> Vec<String> {
    let script =
        format!("return [...document.querySelectorAll({})].map(e => e.innerText)", json!(css));
    serde_json::from_value(browser.script(&script).await).unwrap()
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn after_a_restart_the_tiles_describe_the_range_and_the_first_steps_stay_done() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(3, "1h", "0s").await;
    let browser = Browser::logged_in(&server).await;
    server.get("/misspelt/").await.is(404);
    browser.until_text("[data-figure=refused]", "1").await;
    assert_has(&browser.text("#first-step").await, "Send a first call");
    send(&server, "web", "/up/items", 10).await;
    eventually("the steps go", async || browser.text("#first-step").await.trim().is_empty()).await;

    let (server, ()) = server.away_during(async {}).await;
    for range in ["2m", "1h", "24h"] {
        open(&browser, &server, &format!("/?upstream=up&range={range}")).await;
        browser.until_text("[data-figure=calls]", "10").await;
        assert_eq!(texts(&browser, "[data-figure=sent], [data-figure=refused]").await, ["3", "7"]);
        assert_has(&browser.text("#figures").await, &format!("in {range}"));
        let when = if range == "2m" { "In flight now" } else { "In flight at the end" };
        assert_has(&browser.text("#figures").await, when);
        assert_has(&browser.text("#cut").await, "10 calls. None can be listed");
        let drawn = "return document.querySelector('.plot .area.warn').getBBox().height";
        assert!(browser.script(drawn).await.as_f64().unwrap() > 5.0, "{range}");
    }
    // A week on, no minute shows a call any more.
    let mut database = server.database().await;
    let forget = async { sqlx::query("DELETE FROM minutes").execute(&mut database).await.unwrap() };
    let (server, _) = server.away_during(forget).await;
    open(&browser, &server, "/").await;
    assert_eq!(browser.text("[data-figure=calls]").await, "0");
    assert_eq!(browser.text("#first-step").await.trim(), "");
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_click_on_a_chart_that_moves_or_is_held_brings_its_calls_into_view() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let browser = Browser::logged_in(&server).await;
    let metrics = json!({"width": 1280, "height": 600, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
    send(&server, "web", "/up/items", 1).await;
    for (hold_ms, pixels) in [(0, 1), (2500, 0), (1200, -1)] {
        open(&browser, &server, "/").await;
        browser.until_text("#liveness", "Live").await;
        browser.point(".plot", 40, false).await;
        let note = "addEventListener('pointerdown', () => sessionStorage.pressed = document.querySelector('.readout strong').innerText)";
        browser.script(note).await;
        browser.press_and_hold(hold_ms, pixels).await;
        browser.until_text("#calls h2", "Calls that ended from").await;
        let pressed = browser.script("return sessionStorage.pressed").await;
        let pressed = pressed.as_str().unwrap();
        assert_has(&browser.text("#calls h2").await, &format!("from {pressed} to "));
        assert_eq!(browser.text("output").await, pressed);
        let is_in_view = "return document.querySelector('#calls h2').getBoundingClientRect().bottom < innerHeight";
        eventually("the calls are in view", async || browser.script(is_in_view).await == true)
            .await;
    }

    let before = browser.text("output").await;
    let slide = "const slider = document.querySelector('#moment'); slider.stepDown(3);
        slider.dispatchEvent(new Event('input')); return slider.getAttribute('aria-valuetext')";
    let spoken = browser.script(slide).await;
    assert!(spoken == browser.text("output").await && spoken != before, "{spoken}");
    browser.follow("#picker button").await;
    assert_has(&browser.text("#calls h2").await, &format!("from {} to ", spoken.as_str().unwrap()));
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn limit_this_halves_what_was_sent_in_the_range_or_edits_the_rule_that_exists() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let shut = json!({"match": format!("{}/shut", mock.url()), "type": "rate", "limit": 0});
    server.rule("shut", shut).await;
    send(&server, "batch", "/up/export", 200).await;
    send(&server, "batch", "/up/shut", 400).await;
    until_calls(&server, 600).await;
    // The row is quiet by the time that it is looked at.
    pause(4000).await;
    let browser = Browser::logged_in(&server).await;
    open(&browser, &server, "/?upstream=up").await;
    let chart = Page::open(&server, "/").await.chart();
    let seconds =
        chart["series"][0]["values"].as_array().unwrap().iter().filter(|it| !it.is_null());
    let half = 200.0 / seconds.count() as f64 / 2.0;
    let frozen = format!("/?upstream=up&at={}", chart["end_ms"]);

    let export = format!("{frozen}&resource=GET:{}/export", mock.url());
    for (view, link) in
        [(&export, "#calls [data-limit]"), (&frozen, "[data-row=batch] [data-limit]")]
    {
        open(&browser, &server, view).await;
        browser.follow(link).await;
        let limit: f64 = browser.text("[name=limit]").await.parse().unwrap();
        let per_second = limit / if browser.text("[name=per]").await == "1m" { 60.0 } else { 1.0 };
        assert!((per_second / half - 1.0).abs() <= 0.1, "{link}: {per_second} for {half}");
    }
    browser.follow("main form button.primary").await;

    open(&browser, &server, "/calls?outcome=refused").await;
    browser.follow("#calls [data-limit]").await;
    assert_eq!(browser.script("return location.pathname").await, "/flow-rules/shut/edit");
    for (view, link) in [
        ("/?upstream=up", "[data-row=batch] [data-limit]"),
        ("/", "[data-row=batch] [data-limit]"),
        ("/?upstream=up&caller=batch", "#limit"),
        ("/calls?outcome=2xx", "#calls [data-limit]"),
    ] {
        open(&browser, &server, view).await;
        assert_eq!(browser.text(link).await, "Edit its limit", "{view}");
        browser.follow(link).await;
        assert_eq!(
            browser.script("return location.pathname").await,
            "/flow-rules/limit-batch-up/edit"
        );
    }
    open(&browser, &server, "/").await;
    assert_eq!(browser.text("[data-row=up] [data-limit]").await, "Limit this");
    server.rule("whole", json!({"match": mock.url(), "type": "rate", "limit": 900})).await;
    browser.until_text("[data-row=up] [data-limit]", "Edit its limit").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn paging_through_the_calls_to_reconcile_shows_each_once_and_a_search_finds_one_first() {
    let mock = Mock::with(async |mut socket: Socket| {
        socket.request().await;
        pause(socket.number as u64 * 97 % 400).await;
    })
    .await;
    let server = Server::start().await;
    server.put("allocators/t", json!({})).await;
    let stamp = json!({"allocator": "t", "header": "X-T"});
    server.put("upstreams/up", json!({"url": mock.url(), "stamp": stamp})).await;
    let pay = || server.call(Method::POST, "/up/pay").header("outweir-caller", "web").reply();
    join_all((0..250).map(|_| pay())).await;
    let browser = Browser::logged_in(&server).await;
    open(&browser, &server, "/calls").await;
    browser.follow(".purpose a").await;

    let mut ids = Vec::new();
    for page in ["1 to 100 of 250", "101 to 200 of 250", "201 to 250 of 250"] {
        assert_has(&browser.text("#cut").await, page);
        ids.extend(texts(&browser, "[data-label=ID]").await);
        if ids.len() < 250 {
            browser.follow("[rel=next]").await;
        }
    }
    assert_eq!(ids.len(), 250);
    assert_eq!(BTreeSet::from_iter(ids), (1..=250).map(|id| id.to_string()).collect());
    let download = "return fetch(document.querySelector('#download').href).then(it => it.text())";
    assert_eq!(browser.script(download).await.as_str().unwrap().lines().count(), 251);

    browser.fill(&[("q", "2"), ("caller", "Web")]).await;
    browser.follow("[role=search] button").await;
    assert_eq!(texts(&browser, "[data-label=ID]").await[0], "2");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn long_names_leave_every_figure_and_action_in_view_and_no_origin_stands_for_an_upstream() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    let [upstream, caller, rule] = ["u", "c", "r"].map(|letter| letter.repeat(64));
    server.put(&format!("upstreams/{upstream}"), json!({"url": mock.url()})).await;
    server.cap(&mock, json!({"max_connections": 5})).await;
    server.rule(&rule, json!({"match": upstream, "type": "rate", "limit": 2, "per": "1h"})).await;
    let below = format!("GET:{}/organisations", mock.url());
    server.rule("below", json!({"match": below, "type": "concurrency", "limit": 9})).await;
    let path = "/organisations/memberships/invitations/pending/reminders/schedule";
    send(&server, &caller, &format!("/{upstream}{path}"), 3).await;
    server.proxy().get(format!("{}/proxied", mock.url())).reply().await.is(429);
    until_calls(&server, 4).await;
    let browser = Browser::logged_in(&server).await;
    assert_eq!(texts(&browser, "#places tbody th").await, [&*upstream]);
    assert_has(&browser.text("#rules").await, &format!("under /{upstream}/organisations are"));

    let out_of_view = "return [...document.querySelectorAll('main :is(tbody :is(th, td, a), dd, h1, h2, .button, .legend li)')]
        .filter(e => e.getBoundingClientRect().right > innerWidth || e.closest('.scroll')?.scrollWidth > e.closest('.scroll')?.clientWidth)
        .map(e => e.outerHTML).concat(document.documentElement.scrollWidth > innerWidth ? ['the page'] : [])";
    for width in [360, 800, 1200, 1440] {
        let metrics =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
        for view in [
            "/".to_owned(),
            format!("/?origin={}", mock.url()),
            format!("/?upstream={upstream}&caller={caller}&moment=1"),
            format!("/calls?origin={0}&upstream={upstream}&resource=GET:{0}{path}", mock.url()),
        ] {
            open(&browser, &server, &view).await;
            assert_eq!(browser.script(out_of_view).await, json!([]), "{view} at {width}");
            assert!(!browser.text("main").await.contains("127.0.0.1"), "{view}");
        }
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn no_link_on_a_traffic_page_leads_a_viewer_or_an_operator_to_forbidden() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 5})).await;
    server.rate(1, "1h", "0s").await;
    send(&server, "web", "/up/items", 2).await;
    until_calls(&server, 2).await;
    let browser = Browser::start().await;
    let follow_all = "return Promise.all([...document.querySelectorAll('main a')].map(async a => [a.innerText, (await fetch(a.href)).status]))";
    for role in ["viewer", "operator"] {
        let token = server.token(role, json!({"role": role})).await;
        browser.devtools("Network.clearBrowserCookies", json!({})).await;
        open(&browser, &server, "/login").await;
        browser.submit(&[("token", &token)]).await;
        for view in ["/", "/?upstream=up&caller=web", "/calls"] {
            open(&browser, &server, view).await;
            let links: Vec<(String, u16)> =
                serde_json::from_value(browser.script(follow_all).await).unwrap();
            assert!(links.len() > 3 && links.iter().all(|(_, status)| *status == 200), "{links:?}");
            assert_eq!(links.iter().any(|(text, _)| text == "Limit this"), role == "operator");
        }
    }
}
