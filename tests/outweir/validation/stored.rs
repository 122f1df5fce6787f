//! What 0.1.0 stored, and would now be refused or stored otherwise.

use sqlx::Connection;
use tempfile::TempDir;

use super::*;

async fn rewrite(folder: &std::path::Path, statements: &'static str) {
    let mut database = database_in(folder).await;
    sqlx::raw_sql(statements).execute(&mut database).await.unwrap();
    database.close().await.unwrap();
}

#[tokio::test]
async fn stored_near_misses_act_as_before_are_flagged_and_block_nothing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("cased", json!({"match": "OLD", "type": "rate", "limit": 0})).await;
    server.rule("listed", json!({"type": "access", "deny": ["LIST"]})).await;
    let stored_at = server.read("config").await.json()["revision"].take();
    let folder = server.data_dir();
    let as_0_1_0_took_them = "
        UPDATE items SET body = replace(replace(body, 'OLD', 'UP'), 'LIST', 'web, <b>');
        UPDATE changes SET new_body = replace(replace(new_body, 'OLD', 'UP'), 'LIST', 'web, <b>')";
    let (server, ()) = server.away_during(rewrite(&folder, as_0_1_0_took_them)).await;

    server.get_with("/up/", "outweir-caller", "web").await.is(200);
    server.get_with("/up/", "outweir-caller", "web, <b>").await.is(403);
    server.get_with("/up/", "outweir-resource", "UP").await.is(429);
    let list = page(&server, "/flow-rules?flagged=true").await;
    assert_has(&list, "No upstream is named UP; write up");
    assert_has(&list, "is not a caller&#39;s name");
    assert!(!list.contains("<b>"));

    let tag = server.read("flow-rules/listed").await.header("etag").replace('"', "");
    let typed = format!("tag={tag}&match=up&type=access&deny=web,+<b>%0D%0Aone,+two");
    let form = server.page(Method::POST, "/flow-rules/listed/edit").bearer_auth(TOKEN);
    form.body(typed).reply().await.is(303);
    let deny = server.read("flow-rules/listed").await.json()["deny"].take();
    assert_eq!(deny, json!(["web, <b>", "one", "two"]));
    server.rule("listed", json!({"type": "access", "deny": ["web, <b>"]})).await;

    server.put("callers/other", json!({})).await;
    server.rule("cased", json!({"match": "UP", "type": "rate", "limit": 0, "mode": "off"})).await;
    server.try_put("flow-rules/copy", rate("UP")).await.is(422);
    command(&server, &["export"], "").await;
    let exported = std::fs::read_to_string(folder.join("a.toml")).unwrap();
    let (code, _, warnings) = command(&server, &["apply", "--prune"], &exported).await;
    assert_eq!((code, warnings.matches("warning:").count()), (0, 2));

    server.delete("flow-rules/cased").await.is(204);
    server.delete("flow-rules/listed").await.is(204);
    let deleted_at = server.read("config").await.json()["revision"].take();
    for (revision, action) in [(deleted_at, "revert"), (stored_at, "rollback")] {
        let path = format!("revisions/{}/{action}", revision.as_str().unwrap());
        let done = server.api(Method::POST, &path).reply().await.is(200).json();
        assert_eq!(done["warnings"].as_array().unwrap().len(), 1);
    }
    assert_eq!(server.read("flow-rules").await.json()["items"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn an_upgrade_keeps_stored_defaults_and_does_not_apply_an_unchanged_config_file_again() {
    let folder = TempDir::new().unwrap();
    Process::serve(folder.path()).await.stop().await;
    let file = "[[flow_rules]]\nname = \"b\"\nmatch = \"*\"\ntype = \"rate\"\nalgorithm = \"bucket\"\n\
                limit = 100\n\n[[allocators]]\nname = \"a\"\nwidth = 6\n";
    std::fs::write(folder.path().join("c.toml"), file).unwrap();
    // What 0.1.0 stores for that file, after the limit was lowered in the console.
    let stored = r#"INSERT INTO facts VALUES ('config_file', '4a794f7d1be8a41698ea');
        INSERT INTO items VALUES ('flow-rules', 'b',
            '{"name":"b","match":"*","type":"rate","limit":7,"algorithm":"bucket","burst":100}')"#;
    rewrite(folder.path(), stored).await;
    let server =
        Process::start(&mut outweir(folder.path(), &["serve", "--config", "c.toml"])).await;
    let rule = server.read("flow-rules/b").await.json();
    assert_eq!((&rule["limit"], &rule["burst"]), (&json!(7), &json!(100)));
}
