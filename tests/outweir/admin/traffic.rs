//! Recent calls, series and alerts.

use crate::support::*;

async fn page(server: &Api, path: &str) -> String {
    server.page(Method::GET, path).bearer_auth(TOKEN).reply().await.is(200).text
}

async fn found(server: &Api, query: &str) -> Vec<Value> {
    server.read(&format!("calls?{query}")).await.is(200).json()["items"].as_array().unwrap().clone()
}

#[tokio::test]
async fn recent_calls_are_filtered_hide_values_and_replay_as_they_happened() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    server.put("allocators/t", json!({"prefix": "T", "width": 3})).await;
    server
        .put(
            "upstreams/up",
            json!({"url": mock.url(), "stamp": {"allocator": "t", "header": "X-T"}}),
        )
        .await;
    server.rate(2, "1h", "0s").await;
    for (path, name) in
        [("/up/cards/4111111111111111?cvc=123", "a"), ("/up/status/503", "b"), ("/up/cards/2", "b")]
    {
        server.get_with(path, "outweir-caller", name).await;
    }
    let all = found(&server, "").await;
    let fields = |call: &Value| {
        ["caller", "outcome", "status", "rule", "id"].map(|field| call[field].clone())
    };
    assert_eq!(
        json!(all.iter().map(fields).collect::<Vec<_>>()),
        json!([
            ["b", "refused", null, "rate", null],
            ["b", "5xx", 503, null, "T002"],
            ["a", "2xx", 200, null, "T001"]
        ])
    );
    assert!(!json!(all).to_string().contains("4111111") && !json!(all).to_string().contains("cvc"));
    let cards = format!("match={}/cards", mock.url());
    for (query, count) in [
        ("caller=b", 2),
        ("id=T001", 1),
        ("q=t00", 2),
        ("rule=rate", 1),
        ("outcome=5xx&caller=a", 0),
        (&cards, 2),
        ("match=up&limit=1", 1),
        ("to_ms=5", 0),
    ] {
        assert_eq!(found(&server, query).await.len(), count, "{query}");
    }
    for (query, status, named) in [
        ("outcome=good", 422, "outcome"),
        ("match=a+b", 422, "match"),
        ("limit=0", 422, "limit"),
        ("from_ms=x", 400, "from_ms"),
        ("calller=a", 400, "calller"),
    ] {
        assert_has(&server.read(&format!("calls?{query}")).await.is(status).text, named);
    }

    std::fs::write(server.data_dir().join("rules.json"), server.read("config").await.text).unwrap();
    let mut replay = outweir(&server.data_dir(), &["replay", "--config", "rules.json", "-"]);
    let decisions = run(&mut replay, server.read("calls?format=jsonl").await.text).await.unwrap();
    assert_eq!(
        decisions.lines().map(|line| line.contains("pass")).collect::<Vec<_>>(),
        [true, true, false]
    );
}

#[tokio::test]
async fn an_unknown_outcome_is_found_by_its_id_after_a_kill() {
    let mock = Mock::with(async |mut socket: Socket| drop(socket.request().await)).await;
    let folder = tempfile::TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.put("allocators/t", json!({"start": 77})).await;
    server
        .put(
            "upstreams/up",
            json!({"url": mock.url(), "stamp": {"allocator": "t", "header": "X-T"}}),
        )
        .await;
    server.post("/up/pay").await.own(502, "unknown");
    let mut database = database_in(folder.path()).await;
    eventually("it is stored", async || {
        sqlx::query("SELECT 1 FROM unknown_calls")
            .fetch_optional(&mut database)
            .await
            .unwrap()
            .is_some()
    })
    .await;
    server.kill().await;
    assert_eq!(
        found(&*Process::serve(folder.path()).await, "id=77").await[0]["outcome"],
        "unknown"
    );
}

#[tokio::test]
async fn minutes_survive_a_restart_and_can_still_be_drilled_into() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(3, "1h", "0s").await;
    join_all((0..10).map(|_| server.get_with("/up/items", "outweir-caller", "batch"))).await;
    let server = server.restart().await;
    for range in ["2m", "1h", "6h", "7d"] {
        let view = format!("/?upstream=up&caller=batch&range={range}");
        eventually("the stored minute shows", async || {
            page(&server, &view).await.contains("class=\"rising warn\">7<")
        })
        .await;
    }
    assert!(!page(&server, "/?caller=other-job&range=7d").await.contains("/items"));
}

#[tokio::test]
async fn a_full_queue_and_an_allocator_near_its_end_raise_alerts() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "max_queue": 0})).await;
    server.put("allocators/ending", json!({"max": 100, "start": 95})).await;
    server.put("allocators/wrapping", json!({"max": 100, "start": 95, "cycle": true})).await;
    let _held = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
    mock.until_count(1).await;
    server.burst(5, "/up/").await;
    eventually("both are raised", async || {
        page(&server, "/alerts").await.contains("Allocator ending has 6 IDs left")
    })
    .await;
    let alerts = page(&server, "/alerts").await;
    // The banner above the list has the active ones again.
    let (_, list) = alerts.split_once("id=\"items\"").unwrap();
    assert_eq!(
        [list.matches("the queue is full").count(), alerts.matches("wrapping").count()],
        [1, 0]
    );
}

#[tokio::test]
async fn the_explain_box_and_odd_views_answer_in_words() {
    let server = Server::start().await;
    server.rule("slow", json!({"match": "https://a.test/v1", "type": "rate", "limit": 5})).await;
    assert_has(
        &page(&server, "/explain?url=https://a.test/v1/x").await,
        "Calls under https://a.test/v1 are held to 5 calls per 1s.",
    );
    assert_has(
        &server.page(Method::GET, "/explain?url=a").bearer_auth(TOKEN).reply().await.is(422).text,
        "must be a URL",
    );
    for view in [
        "at=0",
        "at=0&range=7d&moment=9",
        "moment=18446744073709551615",
        "resource=%3Cimg%3E&range=1y",
    ] {
        assert!(!page(&server, &format!("/?{view}")).await.contains("<img>"));
    }
}
