//! No restore, migration or recovery lets a key be sent again.

use std::path::Path;

use tempfile::TempDir;

use super::*;

async fn command(folder: &Path, arguments: &[&str]) -> String {
    run(&mut outweir(folder, arguments), "").await.unwrap()
}

async fn acknowledge(server: &Api, token: &str) -> Reply {
    server.page(Method::POST, "/api/v1/journal/acknowledge").bearer_auth(token).reply().await
}

#[tokio::test]
async fn a_restore_over_the_same_database_keeps_the_present_journal_and_its_setting() {
    let (mock, folder) = (acquirer().await, TempDir::new().unwrap());
    let folder = folder.path();
    let server = Process::serve(folder).await;
    server.upstream(&mock).await;
    command(folder, &["backup", "before"]).await;
    configure(&server, &mock, json!({})).await;
    let lost = server.pay("/up/reset", "lost").await;
    command(folder, &["backup", "between"]).await;
    server.resolve(lost.request_id(), json!({"executed": true})).await.is(200);
    let paid = server.payment("/up/pay", "a").header("x-order", "17").reply().await.is(201);
    server.kill().await;
    for backup in ["between", "before"] {
        assert!(!command(folder, &["restore", backup]).await.contains("503"));
        let server = Process::serve(folder).await;
        assert_replayed(&server.pay("/up/pay", "a").await, &paid);
        server.pay("/up/reset", "lost").await.own(409, "refused");
        assert_eq!(server.entries("q=17").await.len(), 1);
        server.stop().await;
    }
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn a_restore_sends_no_key_again_for_a_deleted_upstream_or_a_callers_lost_name() {
    let (mock, folder) = (acquirer().await, TempDir::new().unwrap());
    let folder = folder.path();
    let server = Process::serve(folder).await;
    server.upstream(&mock).await;
    command(folder, &["backup", "before"]).await;
    configure(&server, &mock, json!({})).await;
    let paid = server.pay("/up/pay", "a").await.is(201);
    server.delete("upstreams/up").await.is(204);
    server.stop().await;
    command(folder, &["restore", "before"]).await;
    let server = Process::serve(folder).await;
    assert_replayed(&server.pay("/up/pay", "a").await, &paid);

    server.put("callers/billing", json!({"networks": ["127.0.0.0/8"]})).await;
    server.pay("/up/pay", "b").await.is(201);
    server.stop().await;
    assert_has(&command(folder, &["restore", "before"]).await, "until an admin acknowledges");
    Process::serve(folder).await.pay("/up/pay", "b").await.own(503, "refused");
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn after_a_restore_over_another_database_calls_wait_for_an_admin() {
    let (mock, old, new) = (acquirer().await, TempDir::new().unwrap(), TempDir::new().unwrap());
    let server = Process::serve(old.path()).await;
    server.put("upstreams/up", json!({"url": mock.url(), "journal": {}})).await;
    server.pay("/up/pay", "before").await.is(201);
    let backup = old.path().join("backup");
    command(old.path(), &["backup", "backup"]).await;
    let backed_up = jiff::Timestamp::now();
    server.pay("/up/pay", "after").await.is(201);
    server.stop().await;

    let restore = ["restore", backup.to_str().unwrap()];
    assert_has(&command(new.path(), &restore).await, "until an admin acknowledges");
    // Neither a restart nor a restore of the database's own backup ends the wait.
    command(new.path(), &["backup", "own"]).await;
    assert_has(&command(new.path(), &["restore", "own"]).await, "until an admin acknowledges");
    let server = Process::serve(new.path()).await;
    assert_has(&server.pay("/up/pay", "after").await.own(503, "refused").text, "restored");
    server.get("/_/journal/up/after").await.own(503, "refused");
    server.get("/up/pay").await.is(201);
    server.until_alert("journal_gap").await;
    assert_has(&server.read("explain?url=/up/pay&method=POST").await.text, "must acknowledge");
    let gap = server.read("journal").await.json()["gap"].take();
    let [from, to] =
        ["from", "to"].map(|end| gap[end].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(from < backed_up && backed_up < to && backed_up.duration_since(from).as_secs() < 60);

    acknowledge(&server, &server.token("ann", json!({"role": "operator"})).await).await.is(403);
    assert_eq!(acknowledge(&server, TOKEN).await.is(200).json(), gap);
    acknowledge(&server, TOKEN).await.is(409);
    server.pay("/up/pay", "new").await.is(201);
    // The key is known, although its reply was encrypted under the old folder's secret.
    server.pay("/up/pay", "before").await.own(409, "refused");
    assert_eq!(mock.count(), 4);
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn the_journal_moves_to_postgresql_and_waits_for_an_admin_after_a_recovery() {
    let (mock, folder, postgres) =
        (acquirer().await, TempDir::new().unwrap(), Postgres::start().await);
    let folder = folder.path();
    let server = Process::serve(folder).await;
    server.put("upstreams/up", json!({"url": mock.url(), "journal": {}})).await;
    let paid = server.pay("/up/pay", "a").await.is(201);
    let _caller = server
        .raw("POST /up/hold HTTP/1.1\r\nidempotency-key: cut\r\ncontent-length: 8\r\n\r\namount=5")
        .await;
    mock.until_count(2).await;
    server.kill().await;
    let relay = Relay::to(postgres.address).await;
    let url = postgres.url_at(relay.address);
    command(folder, &["migrate", "--database", &url]).await;

    let serve = async || Process::start(&mut outweir(folder, &["serve", "--database", &url])).await;
    let server = serve().await;
    assert_replayed(&server.pay("/up/pay", "a").await, &paid);
    server.pay("/up/hold", "cut").await.own(502, "unknown");
    assert_has(server.entries("key=cut").await[0]["cause"].as_str().unwrap(), "Outweir stopped");
    assert_eq!(server.entries(&format!("q={}", paid.header("request-id"))).await.len(), 1);

    // Without the secret, keys are still found, and none is made that other nodes would lack.
    let secret = folder.join("secrets/journal-key");
    std::fs::rename(&secret, folder.join("moved")).unwrap();
    server.pay("/up/pay", "a").await.own(409, "refused");
    assert_has(
        &server.pay("/up/pay", "b").await.own(503, "refused").text,
        "OUTWEIR_SECRET_JOURNAL_KEY",
    );
    server.until_alert("journal_unavailable").await;
    std::fs::rename(folder.join("moved"), &secret).unwrap();

    relay.cut();
    server.pay("/up/pay", "b").await.own(503, "refused");
    server.post("/up/pay").await.own(503, "refused");
    server.get("/up/pay").await.is(201);
    relay.mend();
    eventually("it is back", async || server.pay("/up/pay", "b").await.status == 201).await;
    server.stop().await;

    assert_has(
        &command(folder, &["recover", "--database", &url]).await,
        "until an admin acknowledges",
    );
    let server = serve().await;
    server.pay("/up/pay", "c").await.own(503, "refused");
    acknowledge(&server, TOKEN).await.is(200);
    server.pay("/up/pay", "c").await.is(201);
    assert_eq!(mock.count(), 5);
}
