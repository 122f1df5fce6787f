use super::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_dead_node_s_part_comes_back_within_ten_seconds() {
    let mut cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    let _load = vendors.load(&cluster.gateways());
    vendors.until_used(90).await;
    cluster.nodes[2].kill().await;
    let killed = Instant::now();
    eventually("its sockets close", async || vendors.capped.open() < 9).await;
    vendors.capped.until_open(10).await;
    println!("back after {:?}", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(10));
    vendors.until_used(90).await;
    cluster.until_troubles(vec!["", "", "silent"]).await;
    cluster.nodes[2].start().await;
    vendors.until_used(90).await;
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn limits_hold_while_redis_is_away_and_when_it_returns_empty() {
    let mut cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    let gateways = cluster.gateways();
    let mut alerts = cluster[0].events("topics=alerts").await;

    // The first node holds nearly all when the others, without Redis, get calls too.
    let first = vendors.load(&gateways[..1]);
    vendors.until_used(90).await;
    for node in &cluster.nodes {
        node.redis.stall();
    }
    let others = vendors.load(&gateways[1..]);
    assert_eq!(alerts.next("alert").await["kind"], "redis_away");
    vendors.until_used(90).await;
    for node in &cluster.nodes {
        node.redis.mend();
    }
    cluster.until_troubles(vec![""; 3]).await;

    cluster.redis.restart().await;
    vendors.until_used(90).await;
    assert_eq!(*others.failures.lock(), [0; 0]);
    drop(others);
    vendors.until_used(90).await;
    assert_eq!(*first.failures.lock(), [0; 0]);
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_node_cut_off_from_redis_passes_no_limit_and_fails_no_call() {
    let (cluster, daily) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&daily).await;
    cluster[0].rule("daily", json!({"type": "rate", "limit": 200, "per": "1d"})).await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    let load = vendors.load(&cluster.gateways());
    assert_eq!(cluster[2].burst(50, "/up/").await, [200; 50]);
    vendors.until_used(90).await;
    cluster.nodes[2].redis.cut();
    pause(5000).await;
    join_all((0..3).map(|node| cluster[node].burst(100, "/up/"))).await;
    assert_eq!(daily.count(), 200);
    vendors.until_used(90).await;
    cluster.nodes[2].redis.mend();
    vendors.until_used(90).await;
    assert_eq!(*load.failures.lock(), [0; 0]);
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_frozen_node_keeps_its_share_and_raises_an_alert() {
    let cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    let _load = vendors.load(&cluster.gateways());
    vendors.until_used(90).await;
    let mut alerts = cluster[0].events("topics=alerts").await;
    cluster[2].signal("STOP").await;
    assert_eq!(alerts.next("alert").await["kind"], "node_stalled");
    // This is longer than it takes to find a node dead.
    vendors.until_used(50).await;
    cluster[2].signal("CONT").await;
    vendors.until_used(90).await;
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn unused_limits_work_without_redis_and_a_refusal_for_a_fault_names_it() {
    let (cluster, mock) = (Cluster::start().await, Mock::start().await);
    for (name, per, key) in
        [("long", "1m", None), ("keyed", "1m", Some("origin")), ("short", "10s", None)]
    {
        cluster[0].put(&format!("upstreams/{name}"), json!({"url": mock.url()})).await;
        let rule = json!({"match": name, "type": "rate", "limit": 600, "per": per, "key": key});
        cluster[0].rule(name, rule).await;
    }
    cluster[0].put("upstreams/free", json!({"url": mock.url()})).await;
    cluster.until_agreed().await;
    for node in &cluster.nodes {
        node.redis.cut();
    }
    for path in ["/long/", "/keyed/", "/short/"] {
        let statuses = join_all((0..3).map(|node| cluster[node].burst(50, path))).await;
        assert_eq!(statuses, [[200; 50]; 3], "{path}");
    }

    cluster.database.cut();
    pause(2500).await;
    let (long, short) = tokio::join!(cluster[0].get("/long/"), cluster[0].get("/short/"));
    assert_has(&long.own(503, "refused").text, "the database is slow or unavailable");
    assert_has(&short.own(503, "refused").text, "Redis is slow or unavailable");
    cluster[0].get("/free/").await.is(200);
    cluster.database.mend();
    eventually("it recovers", async || cluster[0].get("/short/").await.status == 200).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn what_a_stopped_node_sent_still_counts_after_redis_is_emptied() {
    let (mut cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    cluster[0].rate(100, "12s", "0s").await;
    cluster.until_agreed().await;
    let began = Instant::now();
    assert_eq!(cluster[2].burst(100, "/up/").await, [200; 100]);
    cluster.nodes[2].process.take().unwrap().stop().await;
    cluster.redis.restart().await;
    eventually("the period ends", async || cluster[0].get("/up/").await.status == 200).await;
    assert!(mock.last().at >= began + Duration::from_secs(12));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn calls_wait_for_the_sockets_of_a_node_that_has_died_and_are_served() {
    let (mut cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    cluster[0].cap(&mock, json!({"max_connections": 4})).await;
    cluster.until_agreed().await;
    let request = "GET /up/hold HTTP/1.1\r\n\r\n";
    let _callers = join_all((0..4).map(|_| cluster[2].raw(request))).await;
    mock.until_count(4).await;
    cluster.nodes[2].kill().await;
    assert_eq!(join_all([0, 1].map(|node| cluster[node].burst(4, "/up/"))).await, [[200; 4]; 2]);
    assert_eq!(mock.most_open(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn the_share_of_a_node_that_dies_together_with_redis_passes_to_the_others() {
    let (mut cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    cluster[0].cap(&mock, json!({"max_connections": 4})).await;
    cluster.until_agreed().await;
    let request = "GET /up/hold HTTP/1.1\r\n\r\n";
    let _callers = join_all((0..4).map(|_| cluster[2].raw(request))).await;
    mock.until_count(4).await;
    // The last node to join names its voters at its second request to the witness.
    pause(1000).await;
    for node in &cluster.nodes {
        node.redis.cut();
    }
    cluster.nodes[2].kill().await;
    assert_eq!(join_all([0, 1].map(|node| cluster[node].burst(4, "/up/"))).await, [[200; 4]; 2]);
    assert_eq!(mock.most_open(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn without_postgresql_calls_go_on_and_ids_last_as_long_as_their_blocks() {
    let cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    cluster[0].put("allocators/few", json!({"block_size": 5, "max": 400})).await;
    let mut drawn = vec![cluster[0].draw("few").await];
    let load = vendors.load(&cluster.gateways());
    vendors.until_used(90).await;

    cluster.database.cut();
    cluster[1].try_put("callers/c", json!({})).await.is(503);
    cluster.until_troubles(vec!["no database"; 3]).await;
    loop {
        let reply = cluster[0].post("/_/ids/few").await;
        match reply.status {
            200 => drawn.push(reply.json()["value"].as_u64().unwrap()),
            _ => break drop(reply.is(503)),
        }
    }
    vendors.until_used(90).await;
    cluster.database.mend();
    cluster.until_troubles(vec![""; 3]).await;
    assert!(drawn.len() >= 5 && cluster[1].draw("few").await > *drawn.last().unwrap());
    assert_eq!(*load.failures.lock(), [0; 0]);
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_share_given_up_without_redis_reaches_others_when_it_is_back() {
    let (cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    cluster[0].rate(5, "1s", "0s").await;
    cluster.until_agreed().await;
    cluster[0].burst(20, "/up/").await;
    for node in &cluster.nodes {
        node.redis.cut();
    }
    pause(7000).await;
    for node in &cluster.nodes {
        node.redis.mend();
    }
    cluster.until_troubles(vec![""; 3]).await;
    eventually("another gets it all", async || {
        pause(1100).await;
        cluster[1].burst(5, "/up/").await == [200; 5]
    })
    .await;
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn a_node_with_another_redis_does_not_start() {
    let (postgres, redis) = (Postgres::start().await, Redis::start().await);
    let folders = [(); 2].map(|()| tempfile::TempDir::new().unwrap());
    let node = |number: usize| {
        let (database, redis) = (postgres.url(), format!("{}/{number}", redis.url()));
        outweir(folders[number].path(), &["serve", "--database", &database, "--redis", &redis])
    };
    let _first = Process::start(&mut node(0)).await;
    assert_has(&run(&mut node(1), "").await.unwrap_err(), "not in the Redis of --redis");
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn a_node_does_not_start_beside_those_of_an_earlier_release() {
    let (postgres, redis) = (Postgres::start().await, Redis::start().await);
    let folder = tempfile::TempDir::new().unwrap();
    let mut earlier = postgres.connect().await;
    // This is the lock that they hold.
    sqlx::query("SELECT pg_advisory_lock_shared(1870069763, 0)")
        .execute(&mut earlier)
        .await
        .unwrap();
    let mut serve =
        outweir(folder.path(), &["serve", "--database", &postgres.url(), "--redis", &redis.url()]);
    assert_has(&run(&mut serve, "").await.unwrap_err(), "stop them all first");
    let tables = sqlx::query("SELECT FROM pg_tables WHERE tablename = 'nodes'");
    assert!(tables.fetch_optional(&mut earlier).await.unwrap().is_none(), "nothing is migrated");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql, redis-server and faketime"]
async fn a_brief_jump_of_the_database_s_clock_frees_no_quota_and_loses_none() {
    let clock = FakeClock::new();
    let (cluster, daily) = (Cluster::on(Postgres::with_clock(&clock)).await, Mock::start().await);
    cluster[0].upstream(&daily).await;
    cluster[0].rule("daily", json!({"type": "rate", "limit": 5, "per": "1d"})).await;
    cluster.until_agreed().await;
    assert_eq!(cluster[0].burst(3, "/up/").await, [200; 3]);
    // Calls that are reported during the jump would be dated by it.
    pause(2500).await;

    clock.set_offset("+365d");
    let jump_ends = async {
        pause(1500).await;
        clock.set_offset("+0");
    };
    tokio::join!(cluster[1].burst(5, "/up/"), jump_ends);
    eventually("the rest of the quota is used", async || {
        join_all((0..3).map(|node| cluster[node].burst(5, "/up/"))).await;
        daily.count() >= 5
    })
    .await;
    assert_eq!(daily.count(), 5);
}
