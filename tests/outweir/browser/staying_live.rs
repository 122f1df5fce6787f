use crate::support::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn ten_windows_all_load_and_a_form_saves() {
    let server = Server::start().await;
    let browser = Browser::logged_in(&server).await;
    for _ in 1..10 {
        browser.switch_to_new_window().await;
        browser.open(&format!("http://{}/callers", server.admin)).await;
        browser.until_text("#liveness", "Live").await;
    }
    server.until_metric("outweir_subscribers", "sse", 1).await;
    browser.follow("a[href='/callers/new']").await;
    browser.submit(&[("name", "checkout")]).await;
    server.read("callers/checkout").await.is(200);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_page_says_it_is_stale_recovers_after_a_restart_and_asks_to_log_in_when_the_login_ends() {
    let folder = tempfile::TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    let admin = server.admin.clone();
    let token = server.token("night", json!({"role": "viewer"})).await;
    let browser = Browser::start().await;
    browser.open(&format!("http://{admin}/callers")).await;
    browser.submit(&[("token", &token)]).await;
    browser.until_text("#liveness", "Live").await;

    server.kill().await;
    browser.until_text("#liveness", "Stale").await;
    let server = Process::start(&mut outweir(folder.path(), &["serve", "--admin", &admin])).await;
    server.put("callers/after-the-restart", json!({})).await;
    browser.until_text("#items", "after-the-restart").await;
    browser.until_text("#liveness", "Live").await;

    server.delete("tokens/night").await.is(204);
    eventually("the page asks to log in", async || {
        browser.text("label[for=token]").await == "Token"
    })
    .await;
}
