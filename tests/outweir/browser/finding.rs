//! Finding one rule or change among hundreds, in each role.

use crate::support::*;

async fn search(browser: &Browser, text: &str) {
    browser.fill(&[("q", text)]).await;
    browser.follow("[role=search] button").await;
}

async fn with_rules() -> Server {
    let server = Server::start().await;
    let rule = |n| json!({"name": format!("rule-{n:03}"), "match": format!("https://v{n}.test"), "type": "rate", "limit": 1});
    let long = "W".repeat(64);
    let mut rules = Vec::from_iter((0..300).map(rule));
    rules.push(json!({"name": "z", "match": "github", "type": "rate", "limit": 1}));
    rules.push(json!({"name": long, "match": long, "type": "access", "deny": [long]}));
    let document = json!({
        "upstreams": [{"name": "github", "url": "https://api.github.com"}, {"name": long, "url": "https://a.test"}],
        "connection_rules": [{"name": long, "match": "*", "max_connections": 1}],
        "flow_rules": rules, "allocators": [{"name": long}], "callers": [{"name": long}],
    });
    server.api(Method::POST, "config").json(&document).reply().await.is(200);
    server
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_search_covers_what_rows_show_and_a_save_returns_to_the_place() {
    let server = with_rules().await;
    let browser = Browser::logged_in(&server).await;
    browser.visit(&server, "/flow-rules").await;
    search(&browser, "GitHub").await;
    assert_has(&browser.text("#items").await, "1 of 302 flow rules");
    browser.follow("[aria-label='Edit z']").await;
    browser.submit(&[("limit", "9")]).await;
    assert_eq!(browser.text("[name=q]").await, "GitHub");
    assert_has(&browser.text("#items").await, "9 calls per 1s");

    browser.visit(&server, "/flow-rules/rule-250/edit").await;
    browser.submit(&[]).await;
    assert_has(&browser.text("#items").await, "Page 3 of 4");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_finds_one_bad_change_and_undoes_it_among_later_good_ones() {
    let server = with_rules().await;
    let rule = |limit, body: &str| json!({"match": "github", "type": "rate", "limit": limit, "fallback": {"body": "x".repeat(2000) + body}});
    server.rule("z", rule(50, "good")).await;
    server.rule("z", rule(0, "wrong")).await;
    for number in 0..25 {
        server.put(&format!("callers/later-{number}"), json!({})).await;
    }
    let token = server.token("night", json!({"role": "operator"})).await;
    let browser = Browser::start().await;
    browser.visit(&server, "/history").await;
    browser.submit(&[("token", &token)]).await;
    search(&browser, "Z").await;
    assert_has(&browser.text("#revision-3").await, "xwrong");
    // Both would touch what an operator may not change, or what has changed since.
    let offered = "return [...document.querySelectorAll('.byline .last a')].map(a => a.ariaLabel)";
    assert_eq!(browser.script(offered).await, json!(["Undo this change: revision 3"]));
    browser.follow("#revision-3 [data-key=undo]").await;
    browser.submit(&[]).await;
    assert_has(&browser.text("#notice").await, "Undone: revision 29 changed 1 item.");
    assert_eq!(server.read("flow-rules/z").await.json()["limit"], 50);
    server.read("callers/later-24").await.is(200);

    search(&browser, "rule-").await;
    browser.follow("#revision-1 > p a").await;
    browser.follow("[aria-label=Pages] a").await;
    assert_has(&browser.text("#revisions").await, "rule-299");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn on_a_phone_every_action_is_in_view_and_no_role_is_offered_what_it_may_not_use() {
    let server = with_rules().await;
    server.rule("z", json!({"match": "github", "type": "rate", "limit": 2})).await;
    server.put("callers/later", json!({})).await;
    server.get("/unknown/").await;
    let browser = Browser::start().await;
    let phone = json!({"width": 360, "height": 800, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", phone).await;
    for role in ["admin", "operator", "viewer"] {
        let token = server.token(role, json!({"role": role})).await;
        browser.visit(&server, "/login").await;
        browser.submit(&[("token", &token)]).await;
        let menu = browser
            .script("return [...document.querySelectorAll('#sections a')].map(a => a.pathname)")
            .await;
        for page in menu.as_array().unwrap().iter().map(|path| path.as_str().unwrap()) {
            browser.visit(&server, page).await;
            let faults = "const links = [...document.querySelectorAll('main a[href], main button')];
                const hidden = links.filter(it => it.getBoundingClientRect().right > innerWidth);
                const paths = new Map(links.filter(it => it.href).map(it => [it.pathname.replace(/rule-\\d+/, ''), it.href]));
                const statuses = [...paths.values(), location.href].map(async url => [url, (await fetch(url)).status]);
                return Promise.all(statuses).then(all => [...hidden.map(it => it.outerHTML), ...all.filter(([, status]) => status != 200)])";
            assert_eq!(browser.script(faults).await, json!([]), "{role} on {page}");
        }
    }
}
