//! What a released version stored opens whole.

use std::{fs, path::Path};

use sqlx::Connection;
use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn a_folder_of_0_1_0_opens_whole() {
    let old = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/folder-0.1.0");
    let folder = TempDir::new().unwrap();
    let mock = Mock::start().await;
    fs::copy(old.join("outweir.db"), folder.path().join("outweir.db")).unwrap();
    let expected: Value =
        serde_json::from_slice(&fs::read(old.join("expected.json")).unwrap()).unwrap();
    // Its two calls have long left their window, so they are moved to now.
    let mut database = database_in(folder.path()).await;
    let renew =
        "UPDATE quotas SET ends_ms = unixepoch() * 1000 + 60000, spent = json_replace(spent,
        '$[0][0]', unixepoch() * 1000000000, '$[1][0]', unixepoch() * 1000000000)";
    sqlx::query(renew).execute(&mut database).await.unwrap();
    database.close().await.unwrap();

    let server = Process::serve(folder.path()).await;
    for (path, answer) in expected["answers"].as_object().unwrap() {
        assert_holds(&server.read(path).await.is(200).json(), answer);
    }
    let viewer = expected["token"].as_str().unwrap();
    server.page(Method::GET, "/api/v1/config").bearer_auth(viewer).reply().await.is(200);
    server.put("allocators/deleted", json!({})).await;
    for (allocator, issued) in [("orders", 3), ("trace", 2), ("deleted", 1)] {
        assert!(server.draw(allocator).await > issued);
    }
    server.upstream(&mock).await;
    assert_has(&server.get("/up/").await.own(429, "refused").text, "monthly");
}

/// Later versions may add fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value) {
    match (now, then) {
        (_, Value::Object(then)) => {
            for (key, it) in then {
                assert_holds(&now[key], it);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (now, then) in now.iter().zip(then) {
                assert_holds(now, then);
            }
        }
        _ => assert_eq!(now, then),
    }
}
