//! Searching, paging and downloading single calls.

use crate::{support::*, totals::page::Page};

async fn found(server: &Api, query: &str, field: &str) -> Vec<Value> {
    let list = server.read(&format!("calls?{query}")).await.is(200).json();
    list["items"].as_array().unwrap().iter().map(|call| call[field].clone()).collect()
}

async fn stamping(mock: &Mock, allocator: Value) -> Server {
    let server = Server::start().await;
    server.put("allocators/t", allocator).await;
    let stamp = json!({"allocator": "t", "header": "X-T"});
    server.put("upstreams/up", json!({"url": mock.url(), "stamp": stamp})).await;
    server
}

#[tokio::test]
async fn a_search_covers_all_that_a_row_shows_in_any_letter_case() {
    let mock = Mock::start().await;
    let server = stamping(&mock, json!({"prefix": "Tx"})).await;
    server.rule("Shut", json!({"callers": ["batch"], "type": "rate", "limit": 0})).await;
    for (path, caller) in [
        ("/up/Orders", "web"),
        ("/up/status/418", "Mail"),
        ("/up/caf%C3%A9", "mail"),
        ("/up/", "batch"),
    ] {
        server.get_with(path, "outweir-caller", caller).await;
    }
    for (query, callers) in [
        ("caller=Web", vec!["web"]),
        ("caller=Mail", vec!["Mail"]),
        ("caller=MAIL", vec!["mail", "Mail"]),
        ("q=get+/UP/orders", vec!["web"]),
        ("q=4XX", vec!["Mail"]),
        ("q=Refused", vec!["batch"]),
        ("q=shut", vec!["batch"]),
        ("rule=shut&upstream=UP", vec!["batch"]),
        ("id=TX1", vec!["web"]),
        ("caller=we", vec![]),
    ] {
        assert_eq!(found(&server, query, "caller").await, callers, "{query}");
    }
    assert!(found(&server, "q=418", "caller").await.contains(&json!("Mail")));
}

#[tokio::test]
async fn the_call_with_the_very_id_comes_first_and_on_no_later_page() {
    let mock = Mock::start().await;
    for (allocator, id) in [(json!({}), "2"), (json!({"prefix": "T", "width": 4}), "T0002")] {
        let server = stamping(&mock, allocator).await;
        for _ in 0..25 {
            server.get("/up/v2").await.is(200);
        }
        let first = server.read("calls?q=2&limit=1").await.json();
        assert_eq!(first["items"][0]["id"], id);
        let cursor = first["next_cursor"].as_str().unwrap();
        let rest = found(&server, &format!("q=2&cursor={cursor}"), "id").await;
        assert!(rest.len() == 24 && !rest.contains(&json!(id)));
    }
}

#[tokio::test]
async fn a_cursor_holds_its_place_while_calls_arrive_and_across_a_restart() {
    let mock = Mock::with(async |mut socket: Socket| drop(socket.request().await)).await;
    let server = stamping(&mock, json!({})).await;
    for _ in 0..4 {
        server.post("/up/pay").await.own(502, "unknown");
    }
    let first = server.read("calls?limit=2").await.json();
    let cursor = first["next_cursor"].as_str().unwrap();
    let server = server.restart().await;
    server.post("/up/pay").await.own(502, "unknown");
    assert_eq!(found(&server, &format!("cursor={cursor}"), "id").await, ["2", "1"]);
    for bad in ["x", "0-1-1", "100-1-1-0", "0-1-1-0-1"] {
        assert_has(&server.read(&format!("calls?cursor={bad}")).await.is(422).text, "cursor");
    }
}

#[tokio::test]
async fn downloads_have_every_id_and_keep_text_as_text() {
    let mock = Mock::start().await;
    let server = stamping(&mock, json!({"prefix": "T"})).await;
    for caller in ["=1+1", "a,\"b\""] {
        server.get_with("/up/pay", "outweir-caller", caller).await.is(200);
    }
    let csv = server.read("calls?format=csv").await.is(200).text;
    let lines: Vec<_> = csv.lines().map(|line| line.split_once(',').unwrap().1).collect();
    assert!(lines.len() == 3 && lines[0].starts_with("id,outcome,status,caller,upstream,"));
    assert!(lines[1].starts_with(r#"T2,2xx,200,"a,""b""",up,GET:"#), "{csv}");
    assert!(lines[2].starts_with("T1,2xx,200,'=1+1,up,GET:"), "{csv}");
    let jsonl = server.read("calls?format=jsonl&q=t1").await.text;
    assert_eq!(serde_json::from_str::<Value>(&jsonl).unwrap()["id"], "T1");
}

#[tokio::test]
async fn a_call_whose_caller_leaves_is_filed_when_it_left_with_its_wait_or_its_duration() {
    let mock = Mock::start().await;
    let server = stamping(&mock, json!({})).await;
    server.cap(&mock, json!({"max_connections": 1, "max_wait": "1m"})).await;
    let holder = server.raw("GET /up/hold HTTP/1.1\r\noutweir-caller: holder\r\n\r\n").await;
    mock.until_count(1).await;
    let waiter = server.raw("GET /up/x HTTP/1.1\r\noutweir-caller: waiter\r\n\r\n").await;
    server.until_waiting(1).await;
    pause(2100).await;
    drop(waiter);
    server.until_waiting(0).await;
    drop(holder);
    eventually("both are counted", async || Page::open(&server, "/").await.tile("calls") == 2)
        .await;

    for (caller, time, sent) in [("waiter", "wait_ms", 0), ("holder", "duration_ms", 1)] {
        let call = &server.read(&format!("calls?caller={caller}")).await.json()["items"][0];
        assert!(call["outcome"] == "aborted" && call[time].as_f64().unwrap() >= 2000.0, "{call}");
        let view = format!("/?caller={caller}&moment={}", call["ended_ms"]);
        let page = Page::open(&server, &view).await;
        assert_eq!((page.tiles(), page.tile("unsent")), ([1, sent, 0, 1, 0], 1 - sent));
        assert_eq!((page.cut().as_str(), page.calls().len()), ("1 call.", 1));
        let chart = page.chart();
        let step =
            (call["ended_ms"].as_u64().unwrap() - chart["start_ms"].as_u64().unwrap()) / 1000;
        assert_eq!(chart["series"][3]["calls"][step as usize], 1);
    }
    assert_eq!(found(&server, "outcome=to-reconcile", "caller").await, ["holder"]);
}

#[tokio::test]
async fn later_pages_read_a_name_as_the_first_did() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    for _ in 0..3 {
        server.get_with("/up/", "outweir-caller", "batch").await;
    }
    let first = server.read("calls?caller=Batch&limit=1").await.json();
    server.get_with("/up/", "outweir-caller", "Batch").await;
    let query = format!("caller=Batch&cursor={}", first["next_cursor"].as_str().unwrap());
    assert_eq!(found(&server, &query, "caller").await, ["batch", "batch"]);
}

#[tokio::test]
async fn match_takes_a_route_and_proxy_calls_are_named_by_their_upstreams_templates() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    let url = format!("{}/v1", mock.url());
    server.put("upstreams/pay", json!({"url": url, "resources": ["/users/{name}"]})).await;
    server.post("/pay/charges").await.is(200);
    server.get("/pay/users/ada").await.is(200);
    server.proxy().get(format!("{url}/users/bob")).reply().await.is(200);
    let charges = format!("POST:{url}/charges");
    let users = format!("GET:{url}/users/{{name}}");
    for (route, resources) in [
        ("/pay/charges", vec![&*charges]),
        ("POST+/pay", vec![&*charges]),
        ("GET+/pay/users/{name}", vec![&*users, &*users]),
        ("/pay/refunds", vec![]),
    ] {
        assert_eq!(found(&server, &format!("match={route}"), "resource").await, resources);
    }
    assert_has(&server.read("calls?match=/nowhere/x").await.is(422).text, "upstream's name");
    assert_has(&Page::open(&server, "/calls?match=/pay/charges").await.html, "data-match=\"\"");
}

#[tokio::test]
async fn a_caller_without_a_token_is_counted_under_the_upstream_that_turned_it_away() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    server.set_secret("KEY", "held");
    let headers = json!({"x-key": {"secret": "KEY"}});
    server.put("upstreams/pay", json!({"url": mock.url(), "headers": headers})).await;
    for path in ["/pay/a", "/pay/b"] {
        server.get_with(path, "outweir-caller", "web").await.is(403);
    }
    for query in ["upstream=pay&caller=web&outcome=refused", "match=pay"] {
        assert_eq!(found(&server, query, "resource").await, ["none", "none"]);
    }
    assert_eq!(server.read("calls?format=jsonl").await.text, "");
    let page = Page::open(&server, "/calls").await;
    assert_has(&page.html, "Turned away from pay");
    assert_has(&Page::open(&server, &page.link("data-why").unwrap()).await.html, "token");
}

#[tokio::test]
async fn a_refused_call_leads_to_explain_and_to_its_rule_while_that_exists() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("shut", json!({"callers": ["batch"], "type": "rate", "limit": 0})).await;
    server.get_with("/up/items", "outweir-caller", "batch").await.own(429, "refused");
    let page = Page::open(&server, "/calls").await;
    assert_eq!(page.link("data-rule").unwrap(), "/flow-rules/shut/edit");
    let why = page.link("data-why").unwrap();
    assert!(why.starts_with("/explain?url=GET") && why.ends_with("items&caller=batch"), "{why}");
    assert_has(&Page::open(&server, &why).await.html, "shut");

    server.delete("flow-rules/shut").await;
    server.get("/up/items").await.is(200);
    let page = Page::open(&server, "/calls").await;
    assert_eq!((page.link("data-rule"), page.html.matches("data-why").count()), (None, 1));
    assert!(!page.html.contains("vendor's budget"));
}

#[tokio::test]
async fn a_list_of_other_resources_leads_to_the_calls_that_it_cannot_show() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    // Nothing but a stored minute gives up these resources, and only because of their length.
    let long = ["long-word-that-is-no-id-at-all"; 10].join("/");
    for number in 0..400 {
        server.get(&format!("/up/a{}/b{}/{long}", number / 20, number % 20)).await.is(200);
    }
    let server = server.restart().await;
    let view = "/?upstream=up&resource=other&range=6h";
    eventually("the minute shows", async || Page::open(&server, view).await.tile("calls") > 0)
        .await;
    let page = Page::open(&server, view).await;
    assert_has(&page.cut(), "None can be listed here: single calls keep their own resource");
    assert!(page.link("data-wider").unwrap().starts_with("/calls?upstream=up&from_ms="));
}
