use super::*;
use crate::totals::{
    checks::{RANGES, check_list, check_view, until_counted},
    page::Page,
    traffic::Traffic,
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn each_console_adds_up_all_nodes_and_lists_every_unknown_call_through_an_outage_and_a_restart()
 {
    let mut cluster = Cluster::start().await;
    let mut traffic = Traffic::set_up(&cluster[0], 3).await;
    cluster.until_agreed().await;
    cluster.until_troubles(vec![""; 3]).await;
    traffic.send(&[&cluster[0], &cluster[1], &cluster[2]], 1200).await;
    // The others hear nothing of these calls, and must find them in the database.
    cluster.nodes[2].redis.cut();
    traffic.send(&[&cluster[2]], 300).await;
    pause(1200).await;
    cluster.nodes[2].redis.mend();
    cluster.nodes[2].restart().await;
    cluster.until_troubles(vec![""; 3]).await;
    traffic.send(&[&cluster[0], &cluster[1], &cluster[2]], 300).await;

    let calls = &traffic.calls;
    let end_ms = until_counted(&cluster[0], calls).await;
    for node in 0..2 {
        until_counted(&cluster[node], calls).await;
    }
    // The new node has the others' first calls only once they have stored the minute.
    let minute_end_ms = (end_ms + 1).next_multiple_of(60_000);
    while Page::open(&cluster[2], "/?range=1h").await.tile("calls") < calls.len() as u64 {
        assert!((jiff::Timestamp::now().as_millisecond() as u64) < minute_end_ms + 30_000);
        pause(500).await;
    }
    for (range, node) in RANGES.into_iter().zip([0, 2, 1, 2, 0, 1]) {
        let view = format!("/?range={range}&at={end_ms}");
        check_view(&cluster[node], &view, calls.iter().collect()).await;
    }
    for node in 0..3 {
        let unknown: Vec<_> = calls.iter().filter(|call| call.outcome == "unknown").collect();
        eventually("all are listed", async || {
            cluster[node].read("calls?outcome=unknown").await.json()["total"] == unknown.len()
        })
        .await;
        check_list(&cluster[node], "outcome=unknown", unknown).await;
    }
}
