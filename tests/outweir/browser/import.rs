//! The Import page, from an upload to its notice.

use tempfile::TempDir;

use crate::support::*;

/// On the Import page, with a file of these rules chosen.
async fn uploading(server: &Server, name: &str, rules: &str) -> (Browser, TempDir) {
    let browser = Browser::logged_in(server).await;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, rules).unwrap();
    browser.follow("nav a[href='/import']").await;
    browser.fill(&[("files", path.to_str().unwrap())]).await;
    (browser, folder)
}

const PAY: &str = r#"[{"resource": "GET:https://a.test/pay", "count": 5}]"#;
const PAY_RULE: &str = "flow-rules/a.test-get-pay-rate";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_upload_survives_refusals_and_changed_options_are_reviewed_before_they_apply() {
    let server = Server::start().await;
    let (browser, folder) = uploading(&server, "flow.json", PAY).await;
    browser.click("[name=shadow]").await;
    browser.submit(&[("instances", "three")]).await;
    browser.until_text("[role=alert]", "Instances must be a whole number").await;
    drop(folder);
    browser.click("#source [value=dotnet]").await;
    browser.submit(&[("instances", "3")]).await;
    browser.until_text("[role=alert]", "choose Sentinel under From").await;
    browser.click("#source [value=sentinel]").await;
    browser.follow("#review").await;
    browser.until_text("#difference", "15 calls per 1s").await;

    browser.fill(&[("instances", "4")]).await;
    browser.follow("#apply").await;
    browser.until_text("[role=alert]", "you changed the form").await;
    browser.until_text("#difference", "20 calls per 1s").await;
    server.read(PAY_RULE).await.is(404);

    browser.script("const b = document.querySelector('#apply'); b.click(); b.click()").await;
    eventually("it is applied", async || server.read(PAY_RULE).await.status == 200).await;
    browser.until_text("#notice", "changed 2 items. 1 rule is only counting, as a shadow").await;
    assert_eq!(server.read(PAY_RULE).await.json()["limit"], 20);
    assert_eq!(server.read("revisions").await.json()["items"].as_array().unwrap().len(), 1);
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_colleagues_edit_after_the_review_is_shown_before_it_is_overwritten() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    browser.follow("nav a[href='/import']").await;
    browser.submit(&[("text", &format!("\n{}\n", PAY.replace(", ", ",\n")))]).await;
    let theirs = json!({"match": "https://a.test", "type": "rate", "limit": 77});
    server.put(PAY_RULE, theirs).await;
    browser.follow("#apply").await;
    browser.until_text("[role=alert]", "the configuration changed after the review").await;
    browser.until_text("#difference", "limit: 77 → 5").await;
    assert_eq!(server.read(PAY_RULE).await.json()["limit"], 77);
    browser.follow("#apply").await;
    browser.until_text("#notice", "Applied").await;
    assert_eq!(server.read(PAY_RULE).await.json()["limit"], 5);
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver, and axe-core from `npm ci --prefix .ci`"]
async fn each_near_miss_is_mended_or_left_out_on_a_phone_and_the_rest_is_imported() {
    let server = Server::start().await;
    server.put("upstreams/github", json!({"url": "https://api.github.com"})).await;
    server.put("callers/checkout", json!({})).await;
    let long = "x".repeat(64);
    let rules = json!([
        {"resource": "GitHub", "count": 1},
        {"resource": "api.github.com", "count": 2},
        {"resource": "githbu", "count": 3},
        {"resource": long, "limitApp": "Checkout", "count": 4},
        {"resource": "reports", "count": 5},
    ]);
    let (browser, _folder) = uploading(&server, &format!("{long}.json"), &rules.to_string()).await;
    browser.follow("#review").await;
    browser.until_text("#near-misses", "write github").await;
    browser.until_text("#notes", "o upstream is named reports").await;
    browser.until_text("#difference", "Apply 1 change").await;

    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", phone).await;
    for choice in ["likely GitHub-rate'", "resource api.github.com-rate'", "likely xxx'"] {
        browser.click(&format!("option[value^='{choice}]")).await;
    }
    browser.follow("#near-misses button").await;
    browser.script(&std::fs::read_to_string(super::finish::AXE).unwrap()).await;
    let faults = "return axe.run().then(({violations}) => violations
        .filter(({impact}) => ['serious', 'critical'].includes(impact)).map(({id}) => id)
        .concat([...document.querySelectorAll('html, .scroll')]
            .filter(e => e.scrollWidth > e.clientWidth).map(e => `${e.tagName} is too wide`)))";
    assert_eq!(browser.script(faults).await, json!([]));
    browser.follow("#apply").await;
    browser.until_text("#notice", "changed 4 items").await;

    let mut stored = server.read("config").await.json()["flow_rules"].take();
    let stored = stored.as_array_mut().unwrap();
    stored.sort_by_key(|rule| rule["limit"].as_u64());
    let matches: Value = stored.iter().map(|rule| rule["match"].clone()).collect();
    assert_eq!(matches, json!(["github", "resource:api.github.com", long, "reports"]));
    assert_eq!(stored[2]["callers"], json!(["checkout"]));
}
