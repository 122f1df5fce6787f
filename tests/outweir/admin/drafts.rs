//! Where "Limit this" and "Edit its limit" lead.

use std::collections::BTreeMap;

use crate::{support::*, totals::page::Page};

/// The overview, once it has counted this many calls.
async fn until_calls(server: &Api, calls: u64) -> Page {
    eventually("they are counted", async || Page::open(server, "/").await.tile("calls") == calls)
        .await;
    Page::open(server, "/").await
}

/// The fields of the draft that a link to `/limit` leads to.
async fn draft(server: &Api, link: &str) -> BTreeMap<String, String> {
    let reply = server.page(Method::GET, link).bearer_auth(TOKEN).reply().await.is(303);
    let query = reply.header("location").strip_prefix("/flow-rules/new?").unwrap();
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

#[tokio::test]
async fn a_folded_call_drafts_a_rule_for_its_own_path_and_its_page_says_that_it_lacks_calls() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    for number in 0..70 {
        server.get(&format!("/up/api/w{number}")).await.is(200);
    }
    server.get_with("/up/api/chat.post", "outweir-caller", "web").await.is(200);
    until_calls(&server, 71).await;
    let link = Page::open(&server, "/calls?q=chat").await.link("data-limit").unwrap();
    let draft = draft(&server, &link).await;
    let resource = format!("GET:{}/api/chat.post", mock.url());
    assert_eq!(draft["match"], resource);
    assert!(draft.contains_key("limit"));
    let page = Page::open(&server, &format!("/?upstream=up&resource={resource}")).await;
    assert_has(&page.html, "up to 7 more calls may belong here");

    server.rule("post", json!({"match": resource, "type": "rate", "limit": 99})).await;
    server.get("/up/api/chat.post").await.is(200);
    server.until_metric("outweir_calls_total", "/api/chat.post", 1).await;
}

#[tokio::test]
async fn only_a_rule_that_is_enforced_is_offered_for_editing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let rule = |mode| json!({"match": "up", "type": "rate", "limit": 0, "mode": mode});
    server.rule("limit-up", rule("enforce")).await;
    server.get("/up/").await.own(429, "refused");
    until_calls(&server, 1).await;
    for (mode, is_offered) in [("enforce", true), ("shadow", false), ("off", false)] {
        server.rule("limit-up", rule(mode)).await;
        for url in ["/?upstream=up", "/calls"] {
            let page = Page::open(&server, url).await;
            assert_eq!(page.html.contains("Edit its limit"), is_offered, "{mode} at {url}");
        }
    }
    assert_eq!(draft(&server, "/limit?upstream=up").await["name"], "limit-up-2");
}

#[tokio::test]
async fn a_draft_from_a_moment_halves_the_rate_of_that_step() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    join_all((0..40).map(|_| server.get_with("/up/items", "outweir-caller", "web"))).await;
    pause(2000).await;
    let chart = until_calls(&server, 40).await.chart();
    let steps = chart["series"][0]["calls"].as_array().unwrap().iter();
    let (calls, step) = steps.map(|calls| calls.as_u64().unwrap()).zip(0..).max().unwrap();
    let moment = chart["start_ms"].as_u64().unwrap() + step * 1000;
    let view = format!("/?upstream=up&at={}&moment={moment}", chart["end_ms"]);
    let page = Page::open(&server, &view).await;
    let (of_call, _) = page.calls()[0].1.split_once("</tr>").unwrap();
    let of_call = Page { url: view, html: of_call.into() }.link("data-limit");
    for link in [page.link("id=\"limit\""), page.link("data-limit"), of_call] {
        let draft = draft(&server, &link.unwrap()).await;
        let seconds = if draft["per"] == "1m" { 60.0 } else { 1.0 };
        let per_second = draft["limit"].parse::<f64>().unwrap() / seconds;
        assert!((per_second - calls as f64 / 2.0).abs() <= 0.5, "{per_second} for {calls}");
    }
}
