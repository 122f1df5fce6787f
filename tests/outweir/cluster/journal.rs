//! The journal, call records and the webhook on three nodes.

use sqlx::Connection;

use super::*;
use crate::journal::{acquirer, assert_replayed, configure, kills};

impl kills::Nodes for Cluster {
    fn apis(&self) -> Vec<Api> {
        self.nodes.iter().map(|node| Api::new(node.gateway, node.admin)).collect()
    }

    async fn kill(&mut self, node: usize) {
        self.nodes[node].kill().await;
    }

    async fn start(&mut self, node: usize) {
        self.nodes[node].start().await;
    }

    async fn lock_database(&self) -> impl Connection + use<> {
        let mut database = self.postgres.connect().await;
        sqlx::raw_sql("BEGIN; LOCK journal IN SHARE MODE").execute(&mut database).await.unwrap();
        database
    }
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn on_three_nodes_no_key_is_charged_twice_whatever_is_killed() {
    kills::run(&mut Cluster::start().await, 10).await;
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn a_key_that_reaches_every_node_at_once_is_sent_and_resent_by_one() {
    let (cluster, mock) = (Cluster::start().await, acquirer().await);
    configure(&cluster[0], &mock, json!({"resend_unknown": true})).await;
    cluster.until_agreed().await;
    for key in 0..30 {
        let key = key.to_string();
        let mut replies = join_all((0..6).map(|node| cluster[node % 3].pay("/up/pay", &key))).await;
        replies.sort_by_key(|reply| reply.headers.contains_key("idempotent-replayed"));
        for again in &replies[1..] {
            assert_replayed(again, &replies[0]);
        }
    }
    assert_eq!(mock.count(), 30);

    let mut cluster = cluster;
    let head =
        "POST /up/hold HTTP/1.1\r\nidempotency-key: cut\r\ncontent-length: 8\r\n\r\namount=5";
    let _caller = cluster[2].raw(head).await;
    mock.until_count(31).await;
    // An entry stays pending for as long as its node lives.
    pause(3000).await;
    assert_eq!(cluster[0].states("cut").await, ["pending"]);
    cluster.nodes[2].kill().await;
    eventually("it is unknown", async || cluster[0].states("cut").await == ["unknown"]).await;
    let release = async {
        pause(1000).await;
        mock.release();
    };
    let (replies, ()) = tokio::join!(
        join_all((0..4).map(|node| cluster[node % 2].pay("/up/hold", "cut"))),
        release
    );
    assert_eq!(mock.count(), 32);
    for reply in replies {
        assert_eq!(Some(reply.is(201).header("outweir-id")), mock.requests()[30].header("x-trace"));
    }
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn any_node_finds_a_record_and_only_one_posts_an_alert() {
    let (mut cluster, mock, chat) =
        (Cluster::start().await, Mock::start().await, Mock::start().await);
    for node in &mut cluster.nodes {
        node.options = vec!["--alert-webhook".into(), chat.url()];
    }
    join_all(cluster.nodes.iter_mut().map(|node| node.restart())).await;
    cluster[0].put("upstreams/up", json!({"url": mock.url(), "journal": {}})).await;
    cluster.until_agreed().await;
    cluster.until_troubles(vec![""; 3]).await;
    // These are more than a heartbeat carries.
    let replies = join_all((0..600).map(|_| cluster[2].get("/up/"))).await;
    for reply in replies.iter().step_by(60) {
        assert_eq!(cluster[0].record(reply).await["request_id"], reply.request_id());
    }
    cluster[1].post("/up/status/500").await.is(500);
    let posts = || {
        chat.requests()
            .iter()
            .filter(|it| String::from_utf8_lossy(&it.body).contains("unresolved_calls"))
            .count()
    };
    eventually("the alert is posted", async || posts() > 0).await;
    pause(3000).await;
    assert_eq!(posts(), 1);
}
