use super::*;

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn calls_go_on_while_the_database_is_away() {
    let redis = Redis::start().await;
    let postgres = Postgres::start().await;
    let mock = Mock::start().await;
    for fault in [Relay::cut, Relay::stall] {
        let relay = Relay::to(postgres.address).await;
        let server = node(postgres.url_at(relay.address), &redis).await;
        let other = node(postgres.url(), &redis).await;
        server.upstream(&mock).await;
        server.put("allocators/n", json!({})).await;
        let first = server.draw("n").await;
        let mut alerts = server.events("topics=alerts").await;

        fault(&relay);
        let start = Instant::now();
        for refused in join_all((0..10).map(|_| server.try_put("callers/c", json!({})))).await {
            refused.is(503);
        }
        assert!(start.elapsed() < Duration::from_secs(12));
        server.get("/up/").await.is(200);
        assert_eq!(server.draw("n").await, first + 1);
        assert_eq!(alerts.next("alert").await["kind"], "database_away");
        other.put(&format!("callers/missed{first}"), json!({})).await;
        let revision = other.revision().await;
        server.read(&format!("config?after={revision}")).await.is(503);

        relay.mend();
        eventually("it catches up", async || server.revision().await == revision).await;
        server.put("callers/c", json!({})).await;
    }
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn a_node_cut_off_in_a_transaction_holds_others_up_only_briefly() {
    let redis = Redis::start().await;
    let postgres = Postgres::start().await;
    let relay = Relay::to(postgres.address).await;
    let cut_off = node(postgres.url_at(relay.address), &redis).await;
    let other = node(postgres.url(), &redis).await;
    // A locked table keeps the commit, which by then has the write lock, from going on.
    let mut database = postgres.connect().await;
    sqlx::raw_sql("BEGIN; LOCK items IN SHARE MODE").execute(&mut database).await.unwrap();
    let interrupt = async {
        eventually("the commit waits", async || {
            let waiting = sqlx::query("SELECT 1 FROM pg_locks WHERE NOT granted");
            waiting.fetch_optional(&mut database).await.unwrap().is_some()
        })
        .await;
        relay.stall();
        sqlx::raw_sql("ROLLBACK").execute(&mut database).await.unwrap();
        other.put("callers/kept", json!({})).await;
    };
    tokio::join!(cut_off.try_put("callers/lost", json!({})), interrupt).0.is(503);
    other.read("callers/lost").await.is(404);
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn a_lone_node_takes_its_lock_again_or_gives_way() {
    let postgres = Postgres::start().await;
    let mock = Mock::start().await;
    let relay = Relay::to(postgres.address).await;
    let first = alone(postgres.url_at(relay.address)).await;
    let mut database = postgres.connect().await;
    first.upstream(&mock).await;
    let mut until_locked = async |wanted: bool| {
        eventually("the lock changes hands", async || {
            let held = sqlx::query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'");
            held.fetch_optional(&mut database).await.unwrap().is_some() == wanted
        })
        .await
    };
    relay.cut();
    until_locked(false).await;
    relay.mend();
    until_locked(true).await;
    first.get("/up/").await.is(200);

    relay.cut();
    let second = alone(postgres.url()).await;
    relay.mend();
    tokio::time::timeout(TEST_TIMEOUT, first.app.displaced()).await.unwrap();
    eventually("it refuses calls", async || first.get("/up/").await.status == 503).await;
    first.stop().await;
    second.get("/up/").await.is(200);
}
