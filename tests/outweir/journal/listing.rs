//! Searching, exporting and pruning, on both databases.

use super::*;

fn keys(entries: &[Value]) -> Vec<&str> {
    entries.iter().map(|entry| entry["key"].as_str().unwrap()).collect()
}

async fn entries_are_found_paged_and_exported(server: &Api) {
    let mock = acquirer().await;
    configure(server, &mock, json!({})).await;
    server.put("upstreams/other", upstream_fields(&mock, json!({}))).await;
    let trace_id = "7c".repeat(16);
    let first = server.payment("/up/pay", "=cmd|' /C calc'!A0").header("x-order", "+1, \"rush\"");
    let first =
        first.header("traceparent", format!("00-{trace_id}-{}-01", "1".repeat(16))).reply().await;
    let lost =
        server.payment("/up/reset", "lost").header("x-order", "é17".as_bytes()).reply().await;
    pause(5).await;
    let between = jiff::Timestamp::now();
    pause(5).await;
    server.pay("/other/pay", "lost").await;
    let formula = "=cmd|' /C calc'!A0";
    for (query, expected) in [
        (String::new(), vec!["lost", "lost", formula]),
        ("upstream=UP&key=+lost+".into(), vec!["lost"]),
        ("state=Unknown&upstream=up".into(), vec!["lost"]),
        ("state=answered&upstream=up".into(), vec![formula]),
        (format!("id={}", first.header("outweir-id")), vec![formula]),
        (format!("q={}", first.header("outweir-id")), vec![formula]),
        (format!("q={}", first.header("request-id")), vec![formula]),
        (format!("q={}", lost.request_id().to_uppercase()), vec!["lost"]),
        (format!("q={trace_id}"), vec![formula]),
        ("q=é17".into(), vec!["lost"]),
        ("q=lost&state=answered".into(), vec!["lost"]),
        ("q=los".into(), vec![]),
        (format!("from={between}"), vec!["lost"]),
        (format!("to={}", between.as_millisecond()), vec!["lost", formula]),
        (format!("to={}", between.strftime("%Y-%m-%d")), vec!["lost", "lost", formula]),
        ("from=2020-01-01T00:00:00+02:00&to=2020-01-02".into(), vec![]),
    ] {
        assert_eq!(keys(&server.entries(&query).await), expected, "{query}");
    }
    for wrong in [
        "state=paid",
        "from=yesterday",
        "from=1800000000",
        "to=2030-01-01T10:00",
        "next=x",
        "limit=0",
        "q=%00",
        "format=xml",
    ] {
        let reply = server.read(&format!("journal?{wrong}")).await.is(422);
        assert_eq!(reply.json()["errors"][0]["field"], wrong.split('=').next().unwrap());
    }

    for batch in 0..22 {
        join_all(
            (0..50).map(async |n| server.pay("/other/pay", &format!("{batch}-{n}")).await.is(201)),
        )
        .await;
    }
    let mut paged = Vec::new();
    let mut next = Some(String::new());
    while let Some(after) = next {
        let page = server.read(&format!("journal?limit=400&next={after}")).await.json();
        paged.extend(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["request_id"].as_str().unwrap().to_owned()),
        );
        next = page["next"].as_str().map(Into::into);
    }
    assert!(paged.len() == 1103 && paged.is_sorted_by(|a, b| a > b));
    let csv = server.read("journal?format=csv").await.is(200).text;
    assert!(
        csv.starts_with("request_id,key,id,state,status,") && csv.contains(",headers,x-order\r\n")
    );
    assert_eq!(
        Vec::from_iter(csv.lines().skip(1).map(|line| line.split(',').next().unwrap())),
        paged
    );
    let oldest = csv.lines().last().unwrap();
    assert_has(oldest, &format!(",'{formula},T000000001,answered,201,up,anonymous,"));
    assert!(oldest.ends_with(",\"'+1, \"\"rush\"\"\""), "{oldest}");
}

async fn only_settled_entries_are_pruned_and_only_after_their_time(server: &Api) {
    let mock = acquirer().await;
    configure(server, &mock, json!({"keep": "1h"})).await;
    server.put("upstreams/other", upstream_fields(&mock, json!({}))).await;
    let lost = server.pay("/up/reset", "lost").await;
    server.pay("/other/pay", "kept").await;
    for batch in 0..5 {
        join_all((0..50).map(async |n| server.pay("/up/pay", &format!("{batch}-{n}")).await)).await;
    }
    pause(2500).await;
    assert_eq!(server.entries("limit=1000").await.len(), 252);
    configure(server, &mock, json!({"keep": "2s"})).await;
    eventually("they are pruned", async || keys(&server.entries("").await) == ["kept", "lost"])
        .await;
    assert_eq!(server.pay("/up/pay", "0-0").await.is(201).header("idempotent-replayed"), "");
    // A resolved entry is kept from its resolution on.
    server.resolve(lost.request_id(), json!({"executed": true})).await.is(200);
    let resolved = Instant::now();
    server.delete("upstreams/up").await.is(204);
    eventually("it is pruned", async || server.states("lost").await.is_empty()).await;
    assert!(resolved.elapsed() > Duration::from_millis(1900));
}

async fn on_postgres(postgres: &Postgres) -> Server {
    let server = Server::with(|settings| settings.database = Some(postgres.url())).await;
    server.set_secret("journal-key", "the same on every node");
    server
}

#[tokio::test]
async fn sqlite_finds_pages_and_exports_entries() {
    entries_are_found_paged_and_exported(&*Server::start().await).await;
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn postgresql_finds_pages_and_exports_entries() {
    let postgres = Postgres::start().await;
    entries_are_found_paged_and_exported(&*on_postgres(&postgres).await).await;
}

#[tokio::test]
async fn sqlite_prunes_entries() {
    only_settled_entries_are_pruned_and_only_after_their_time(&*Server::start().await).await;
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn postgresql_prunes_entries() {
    let postgres = Postgres::start().await;
    only_settled_entries_are_pruned_and_only_after_their_time(&*on_postgres(&postgres).await).await;
}
