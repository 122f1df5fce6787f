//! Revisions and rollback.

use crate::support::*;

#[tokio::test]
async fn a_rollback_is_a_new_revision_that_undoes_all_later_ones() {
    let server = Server::start().await;
    server.rate(1, "1s", "0s").await;
    server.put("callers/kept", json!({})).await;
    let good = server.revision().await;
    let mut document = server.read("config").await.json();
    server.rate(2, "1s", "0s").await;
    server.rate(3, "1s", "0s").await;
    server.delete("callers/kept").await.is(204);
    server.put("callers/extra", json!({})).await;

    let done = server.roll_back(&good).await.is(200).json();
    document["revision"] = done["revision"].clone();
    assert_eq!(server.read("config").await.json(), document);
    assert_eq!(server.roll_back(&good).await.is(200).json()["changes"], json!([]));
    let page = server.read("revisions?limit=5").await.json();
    assert_eq!(page["items"][0]["changes"].as_array().unwrap().len(), 3);
    let rest =
        server.read(&format!("revisions?before={}", page["next"].as_str().unwrap())).await.json();
    assert_eq!((&rest["items"][0]["revision"], rest.get("next")), (&json!(good), None));
}

#[tokio::test]
async fn revisions_older_than_the_memory_are_listed_and_restored_but_not_replayed() {
    let server = Server::start().await;
    server.rate(1, "1s", "0s").await;
    let first = server.revision().await;
    server.rate(2, "1s", "0s").await;
    server.put("callers/extra", json!({})).await;
    let fill = "WITH RECURSIVE n(i) AS (SELECT 4 UNION ALL SELECT i + 1 FROM n WHERE i < 1100) \
                INSERT INTO revisions SELECT i, 'filler', 0 FROM n";
    sqlx::query(fill).execute(&mut server.database().await).await.unwrap();
    let server = server.restart().await;
    server.changes_after(&first).await.next("reset").await;
    let next = server.read("revisions?limit=1000").await.json()["next"].take();
    let oldest = server.read(&format!("revisions?before={}", next.as_str().unwrap())).await.json();
    assert_eq!(oldest["items"][99]["revision"], first);
    server.roll_back(&first).await.is(200);
    assert_eq!(server.read("flow-rules/rate").await.json()["limit"], 1);
    server.read("callers/extra").await.is(404);
}

#[tokio::test]
async fn roles_apply_to_each_kind_that_a_rollback_changes() {
    let server = Server::start().await;
    let empty = server.revision().await;
    server.put("callers/a", json!({})).await;
    let with_caller = server.revision().await;
    server.rate(1, "1s", "0s").await;
    for (role, revision, status) in
        [("viewer", &with_caller, 403), ("operator", &empty, 403), ("operator", &with_caller, 200)]
    {
        let token = server.token(&format!("{role}{status}"), json!({"role": role})).await;
        server
            .page(Method::POST, &format!("/api/v1/revisions/{revision}/rollback"))
            .bearer_auth(token)
            .reply()
            .await
            .is(status);
    }
}

#[tokio::test]
async fn an_expired_rule_stays_gone() {
    let server = Server::start().await;
    let soon = jiff::Timestamp::now() + Duration::from_secs(2);
    server.rule("brief", json!({"type": "rate", "limit": 1, "expires_at": soon})).await;
    let with_rule = server.revision().await;
    eventually("it expires", async || server.read("flow-rules/brief").await.status == 404).await;
    assert_eq!(server.roll_back(&with_rule).await.is(200).json()["changes"], json!([]));
}

#[tokio::test]
async fn no_rollback_brings_a_number_back() {
    let server = Server::start().await;
    let mut revisions = vec![server.revision().await];
    for fields in
        [json!({"strategy": "hilo", "block_size": 100}), json!({"start": 500, "block_size": 3})]
    {
        server.put("allocators/a", fields).await;
        revisions.push(server.revision().await);
    }
    let mut last = server.draw("a").await;
    for index in [1, 2, 0, 1, 0, 2] {
        server.roll_back(&revisions[index]).await.is(200);
        if index > 0 {
            let drawn = server.draw("a").await;
            assert!(drawn > last, "{drawn} came after {last}");
            last = drawn;
        }
    }
}

#[tokio::test]
async fn after_a_restore_history_is_listed_under_new_names_and_old_ones_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let server = Process::serve(folder.path()).await;
    server.rate(1, "1s", "0s").await;
    let old = server.revision().await;
    server.rate(2, "1s", "0s").await;
    run(&mut outweir(folder.path(), &["backup", "copy"]), "").await.unwrap();
    server.stop().await;
    run(&mut outweir(folder.path(), &["restore", "copy"]), "").await.unwrap();

    let server = Process::serve(folder.path()).await;
    assert_has(&server.roll_back(&old).await.is(422).text, "before a restore");
    server.changes_after(&old).await.next("reset").await;
    assert!(server.put("subscribers/a", json!({"applied": old})).await["behind"].is_null());
    let listed = server.read("revisions").await.json();
    server.roll_back(listed["items"][1]["revision"].as_str().unwrap()).await.is(200);
    assert_eq!(server.read("flow-rules/rate").await.json()["limit"], 1);
}

#[tokio::test]
async fn the_console_rolls_back_only_what_it_has_shown() {
    let server = Server::start().await;
    server.rate(1, "1s", "0s").await;
    let path = format!("/history/{}/rollback", server.revision().await);
    server.rule("rate", json!({"type": "rate", "limit": 2, "fallback": {"body": "<b>"}})).await;
    let page = |method, path: &str| server.page(method, path).bearer_auth(TOKEN);
    let history = page(Method::GET, "/history").reply().await.is(200).text;
    assert!(
        history.contains(&path) && history.contains("<del>1</del>") && !history.contains("<b>")
    );
    assert_has(&page(Method::GET, &path).reply().await.is(200).text, "<ins>1</ins>");

    let shown = server.revision().await;
    server.put("callers/late", json!({})).await;
    let submit = |latest| page(Method::POST, &path).body(format!("latest={latest}")).reply();
    assert_has(&submit(shown).await.is(412).text, "<strong>late</strong>");
    submit(server.revision().await).await.is(303);
    assert_eq!(server.read("flow-rules/rate").await.json()["limit"], 1);
}
