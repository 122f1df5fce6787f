use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_clock_that_is_briefly_a_year_ahead_resets_and_deletes_nothing() {
    let folder = TempDir::new().unwrap();
    let clock = FakeClock::new();
    let server = Process::start(outweir(folder.path(), &["serve"]).envs(clock.variables())).await;

    let now = jiff::Timestamp::now();
    let later = now + Duration::from_secs(6 * 3600);
    server.put("allocators/a", json!({"reset": {"at": later.strftime("%H:%M").to_string()}})).await;
    let rule = json!({"match": "*", "type": "rate", "limit": 5, "expires_at": later});
    server.put("flow-rules/brief", rule).await;
    let cookie = server.log_in(TOKEN).await;
    let mut database = database_in(folder.path()).await;
    let yesterday_ms = now.as_millisecond() - 86_400_000;
    let insert = sqlx::query("INSERT INTO minutes VALUES ($1, x'00')").bind(yesterday_ms);
    insert.execute(&mut database).await.unwrap();
    assert_eq!(server.draw("a").await, 1);
    let resets_at = async || server.read("allocators/a/state").await.json()["resets_at"].take();
    let next_reset = resets_at().await;
    assert!(next_reset.is_string());

    clock.set_offset("+365d");
    assert_eq!(server.draw("a").await, 2);
    // A login deletes those that have expired, and the background tasks run every second.
    server.log_in(TOKEN).await;
    pause(2500).await;
    clock.set_offset("+0");
    pause(1200).await;

    assert_eq!(server.draw("a").await, 3);
    assert_eq!(resets_at().await, next_reset);
    server.read("flow-rules/brief").await.is(200);
    server.page(Method::GET, "/api/v1/config").header("cookie", cookie).reply().await.is(200);
    assert_has(&server.stop().await, "clock has jumped");
    let oldest = sqlx::query_scalar::<_, i64>("SELECT min(start_ms) FROM minutes");
    assert_eq!(oldest.fetch_one(&mut database).await.unwrap(), yesterday_ms);
}
