use std::path::Path;

use tempfile::TempDir;

use crate::support::*;

async fn command(folder: &Path, name: &str, file: &Path) -> Result<String, String> {
    run(&mut outweir(folder, &[name, file.to_str().unwrap()]), "").await
}

/// A server that has issued 1 of `plain` and 8 of `wraps`, and a backup of it at that moment.
async fn backed_up() -> (TempDir, Process, std::path::PathBuf) {
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.put("allocators/plain", json!({"block_size": 2})).await;
    server.put("allocators/wraps", json!({"max": 9, "start": 8, "cycle": true})).await;
    assert_eq!([server.draw("plain").await, server.draw("wraps").await], [1, 8]);
    let file = folder.path().join("backup");
    command(folder.path(), "backup", &file).await.unwrap();
    (folder, server, file)
}

#[tokio::test]
async fn over_its_own_database_a_restore_keeps_later_marks_quota_and_tokens() {
    let mock = Mock::start().await;
    let (folder, server, file) = backed_up().await;
    server.upstream(&mock).await;
    server.rate(1, "1h", "0s").await;
    let revoked = server.token("revoked", json!({"role": "admin"})).await;
    command(folder.path(), "backup", &file).await.unwrap();
    let revision = server.read("config").await.json()["revision"].take();

    server.get("/up/").await.is(200);
    server.delete("tokens/revoked").await.is(204);
    let newer = server.caller_token("newer").await;
    for _ in 0..5 {
        tokio::join!(server.draw("plain"), server.draw("wraps"));
    }
    assert_has(
        &command(folder.path(), "restore", &file).await.unwrap_err(),
        "in use by another Outweir",
    );
    server.stop().await;
    assert!(!command(folder.path(), "restore", &file).await.unwrap().contains("503"));

    let server = Process::serve(folder.path()).await;
    assert_eq!([server.draw("plain").await, server.draw("wraps").await], [7, 5]);
    server
        .call(Method::GET, "/up/")
        .header("outweir-token", newer)
        .reply()
        .await
        .own(429, "refused");
    server.page(Method::GET, "/api/v1/config").bearer_auth(revoked).reply().await.is(401);
    server.read("callers/newer").await.is(404);
    assert_ne!(server.read("config").await.json()["revision"], revision);
    server.put("callers/edits-still-work", json!({})).await;
}

#[tokio::test]
async fn over_any_other_database_allocators_wait_to_be_advanced() {
    let (_folder, _server, file) = backed_up().await;
    for present in ["none", "new", "damaged"] {
        let other = TempDir::new().unwrap();
        match present {
            "new" => drop(Process::serve(other.path()).await.stop().await),
            "damaged" => std::fs::write(other.path().join("outweir.db"), [7; 8192]).unwrap(),
            _ => {}
        }
        // The second restore must not take the first one's database for the backup's own.
        for next in [500, 600] {
            assert_has(
                &command(other.path(), "restore", &file).await.unwrap(),
                "  plain\n  wraps\n",
            );
            let server = Process::serve(other.path()).await;
            assert_has(&server.post("/_/ids/plain").await.own(503, "refused").text, "advanced");
            server.post("/_/ids/plain/block?size=2").await.own(503, "refused");
            server.advance("plain", 1).await.is(422);
            server.advance("plain", next).await.is(200);
            server.post("/_/ids/wraps").await.own(503, "refused");
            server.advance("wraps", 3).await.is(200);
            assert_eq!([server.draw("plain").await, server.draw("wraps").await], [next, 3]);
            server.stop().await;
        }
    }
}

#[tokio::test]
async fn a_damaged_or_foreign_file_is_refused_before_anything_is_replaced() {
    let (folder, server, file) = backed_up().await;
    server.stop().await;
    let database = folder.path().join("outweir.db");
    let good = std::fs::read(&file).unwrap();
    let before = std::fs::read(&database).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (bytes, cause) in [
        (&flipped[..], "is damaged"),
        (&good[..good.len() / 2], "cut short"),
        (&before[..], "was not made by outweir backup"),
        (b"", "was not made by outweir backup"),
    ] {
        std::fs::write(&file, bytes).unwrap();
        assert_has(&command(folder.path(), "restore", &file).await.unwrap_err(), cause);
    }
    assert_has(
        &command(folder.path(), "backup", &database).await.unwrap_err(),
        "belongs to the server",
    );
    assert_eq!(std::fs::read(&database).unwrap(), before);
    assert_has(
        &command(TempDir::new().unwrap().path(), "backup", &file).await.unwrap_err(),
        "there is no database",
    );
}

#[tokio::test]
async fn a_restored_cycle_never_returns_to_a_callers_block_and_a_locked_database_is_left_alone() {
    let (folder, server, file) = backed_up().await;
    server.put("allocators/wraps", json!({"max": 1000})).await;
    server.post("/_/ids/wraps/block?size=100").await.is(200);
    server.stop().await;

    let mut lock = database_in(folder.path()).await;
    sqlx::raw_sql("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        .execute(&mut lock)
        .await
        .unwrap();
    assert_has(&command(folder.path(), "restore", &file).await.unwrap_err(), "locked");
    sqlx::Connection::close(lock).await.unwrap();
    command(folder.path(), "restore", &file).await.unwrap();
    Process::serve(folder.path()).await.post("/_/ids/wraps").await.own(409, "refused");
}
