use tokio::{net::TcpStream, process::Command};

use super::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn limits_hold_and_are_used_wherever_the_load_is_and_through_edits() {
    let cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    let gateways = cluster.gateways();
    for loaded in [&gateways[..], &gateways[..1], &gateways[2..]] {
        let load = vendors.load(loaded);
        vendors.until_used(90).await;
        assert_eq!(*load.failures.lock(), [0; 0]);
    }
    let _load = vendors.load(&gateways);
    for (turn, (cap, rate)) in [(10, 100), (3, 30), (10, 100), (9, 99)].repeat(3).iter().enumerate()
    {
        vendors.save_limits(&cluster[turn % 3], *cap, *rate, &format!("{}s", 20 + turn)).await;
        pause(300).await;
    }
    vendors.save_limits(&cluster[0], 10, 100, "20s").await;
    vendors.until_used(90).await;
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_limit_smaller_than_the_cluster_serves_every_node() {
    let cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 1, 2).await;
    let slow = Mock::start().await;
    cluster[0].upstream(&slow).await;
    cluster[0].rule("one", json!({"type": "concurrency", "limit": 1, "max_wait": "20s"})).await;
    cluster.until_agreed().await;
    let cluster = &cluster;
    let calls = |path| join_all((0..9).map(move |turn| cluster[turn % 3].get(path)));
    let held = async {
        slow.until_count(1).await;
        pause(1500).await;
        assert_eq!(slow.count(), 1);
        slow.release();
    };
    let (capped, rated, slots, ()) =
        tokio::join!(calls("/capped/"), calls("/rated/"), calls("/up/hold"), held);
    for reply in [capped, rated, slots].into_iter().flatten() {
        reply.is(200);
    }
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_daily_quota_is_spent_once_whichever_nodes_die() {
    let (mut cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    cluster[0].rate(300, "24h", "1s").await;
    cluster.until_agreed().await;
    for node in 0..3 {
        assert_eq!(cluster[node].burst(40, "/up/").await, [200; 40]);
    }
    cluster.nodes[0].kill().await;
    cluster.nodes[0].start().await;
    cluster.nodes[1].restart().await;
    cluster.redis.restart().await;
    eventually("the rest is spent", async || {
        join_all((0..3).map(|node| cluster[node].burst(20, "/up/"))).await;
        mock.count() >= 280
    })
    .await;
    // A newcomer without Redis must not take the spent quota for new.
    cluster.nodes[2].restart().await;
    for node in &cluster.nodes {
        node.redis.cut();
    }
    pause(3000).await;
    cluster[2].burst(20, "/up/").await;
    for node in &cluster.nodes {
        node.redis.mend();
    }
    // Nor may the others, when Redis is emptied together with a node.
    cluster.nodes[0].kill().await;
    cluster.redis.restart().await;
    for _ in 0..20 {
        join_all((1..3).map(|node| cluster[node].burst(20, "/up/"))).await;
        pause(100).await;
    }
    assert!(mock.count() <= 300, "{}", mock.count());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql, redis-server and haproxy"]
async fn a_rolling_restart_behind_haproxy_fails_no_call() {
    let mut cluster = Cluster::start().await;
    let vendors = Vendors::behind(&cluster, 10, 100).await;
    let (front, folder) = (free_address(), tempfile::TempDir::new().unwrap());
    let shipped = include_str!("../../../deploy/haproxy.cfg");
    let mut config =
        format!("{}listen gateway\n bind {front}\n", shipped.split("listen").next().unwrap());
    for (name, node) in cluster.nodes.iter().enumerate() {
        config +=
            &format!(" server {name} {} port {} inter 200ms\n", node.gateway, node.admin.port());
    }
    std::fs::write(folder.path().join("haproxy.cfg"), config).unwrap();
    let mut haproxy = Command::new("haproxy");
    haproxy.args(["-q", "-db", "-f", "haproxy.cfg"]).current_dir(folder.path());
    let _haproxy = haproxy.kill_on_drop(true).spawn().unwrap();
    eventually("HAProxy listens", async || TcpStream::connect(front).await.is_ok()).await;

    let load = vendors.load(&[front; 3]);
    for node in &mut cluster.nodes {
        pause(1500).await;
        node.restart().await;
    }
    vendors.until_used(90).await;
    assert_eq!(*load.failures.lock(), [0; 0]);
    vendors.assert_limits_held();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn costs_above_an_even_part_take_turns_and_a_bucket_stays_spent_as_load_moves() {
    let (cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    let costly = json!({"type": "rate", "limit": 100, "cost": "header:x-cost", "max_wait": "15s"});
    cluster[0].rule("rate", costly).await;
    cluster.until_agreed().await;
    let calls = (0..3).map(|node| cluster[node].get_with("/up/", "x-cost", "60"));
    for reply in join_all(calls).await {
        reply.is(200);
    }
    assert_eq!(mock.most_in_a_second(), 1);

    cluster[0].delete("flow-rules/rate").await.is(204);
    let bucket = json!({"type": "rate", "algorithm": "bucket", "limit": 10, "burst": 100});
    cluster[0].rule("bucket", bucket).await;
    cluster.until_agreed().await;
    let start = Instant::now();
    for node in 0..3 {
        while start.elapsed().as_secs() < 3 * (node as u64 + 1) {
            cluster[node].burst(20, "/up/").await;
            pause(50).await;
        }
    }
    let (sent, allowed) = (mock.count() - 3, 100 + start.elapsed().as_millis() as usize / 100);
    assert!((100..=allowed).contains(&sent), "{sent} of {allowed}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_rule_that_is_deleted_leaves_no_share_behind() {
    let (cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    for node in 0..2 {
        cluster[0].rate(20, "30s", "0s").await;
        cluster.until_agreed().await;
        assert_eq!(cluster[node].burst(20, "/up/").await, [200; 20]);
        cluster[0].delete("flow-rules/rate").await.is(204);
        cluster.until_agreed().await;
    }
}
