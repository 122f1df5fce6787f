//! The Subscribers page, while its rows change.

use crate::support::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn forget_stays_with_its_follower_while_rows_reorder_and_says_what_it_did() {
    let server = Server::start().await;
    let applied = server.revision().await;
    let last = "z".repeat(64);
    let counts = json!({"resources": [{"resource": "r".repeat(200), "passed": 1}]});
    for name in ["edge", &last] {
        server
            .put(&format!("subscribers/{name}"), json!({"applied": applied, "counts": counts}))
            .await;
    }
    let browser = Browser::logged_in(&server).await;
    browser.follow("nav a[href='/subscribers']").await;
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", phone).await;
    browser.script("document.querySelector('[aria-label=\"Forget edge\"]').focus()").await;

    server.put(&format!("subscribers/{last}"), json!({"error": "no disk"})).await;
    browser.until_text("#followers tbody tr", "Failing").await;
    let is_in_view = "return [...document.querySelectorAll('#followers button')]
        .every(button => button.getBoundingClientRect().right <= innerWidth)";
    assert_eq!(browser.script(is_in_view).await, true);
    browser.follow(":focus").await;
    browser.until_text("#notice", "Forgot subscriber edge").await;
    let left = server.read("subscribers").await.json()["items"].take();
    assert_eq!((&left[0]["name"], left.get(1)), (&json!(last), None));
}

#[tokio::test]
async fn only_an_admin_is_offered_forget_and_one_who_comes_second_is_not_turned_away() {
    let server = Server::start().await;
    server.put("subscribers/edge", json!({"error": "no disk"})).await;
    let forget = |token| server.page(Method::POST, "/subscribers/edge/forget").bearer_auth(token);
    for role in ["viewer", "operator"] {
        let token = server.token(role, json!({"role": role})).await;
        let page = server.page(Method::GET, "/subscribers").bearer_auth(&token).reply().await;
        assert!(!page.is(200).text.contains("Forget"), "{role}");
        forget(token).reply().await.is(403);
    }
    for _ in 0..2 {
        forget(TOKEN.into()).reply().await.is(303);
    }
}
