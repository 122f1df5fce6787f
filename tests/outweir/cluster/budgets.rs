//! Vendor budgets, with no rule written, spent by three nodes at once.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::*;
use crate::vendors::mock::{Scale, Scheme, Tally, Vendor, crowd};

async fn crowd_on(cluster: &Cluster, scheme: Scheme, scale: Scale) -> Tally {
    let (vendor, name) = (Vendor::start(scheme, scale).await, format!("{scheme:?}"));
    cluster[0].put(&format!("upstreams/{name}"), json!({"url": vendor.url})).await;
    let bases = cluster.gateways().into_iter().map(|at| format!("http://{at}/{name}"));
    let bases: Vec<_> = bases.collect();
    // One reply shows each node whose scheme it is, so that a slow start cannot blur the counts.
    for base in &bases {
        let call = || crowd::call(scheme, &cluster[0].http, base, 1).reply();
        eventually("the node has the upstream", async || call().await.status == 200).await;
    }
    crowd::measure(scheme, &vendor, &Vec::from_iter(bases.iter().map(String::as_str))).await
}

/// `docs/cluster.md` has the figures of a longer run.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn forty_callers_on_three_nodes_stay_within_each_vendor_s_limits() {
    let scale = match std::env::var_os("OUTWEIR_LONG_CROWDS") {
        Some(_) => Scale { span: 60.0, window: 5.0, saved: 1.0 },
        None => Scale { span: 9.0, window: 3.0, saved: 0.05 },
    };
    let cluster = Cluster::start().await;
    let tallies = join_all(Scheme::ALL.map(|scheme| crowd_on(&cluster, scheme, scale))).await;
    for (scheme, tally) in Scheme::ALL.iter().zip(&tallies) {
        println!("{scheme:?}: {:.1}% used, {:?}", 100.0 * tally.least_used(), tally.later);
    }
    for tally in tallies {
        assert!(tally.least_used() >= 0.5, "{tally:?}");
        assert!(tally.later.over <= 2 + tally.later.received / 100, "{tally:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_node_that_has_been_idle_sends_only_what_the_others_left_and_needs_no_redis_to_go_on() {
    let (cluster, sent) = (Cluster::start().await, Arc::new(AtomicU64::new(0)));
    let counter = sent.clone();
    let mock = Mock::with(move |mut socket| {
        let sent = counter.clone();
        async move {
            while socket.request().await.is_some() {
                let left = 29u64.saturating_sub(sent.fetch_add(1, Relaxed) % 1000);
                tokio::time::sleep(Duration::from_millis(50)).await;
                let told = format!("ratelimit: limit=30, remaining={left}, reset=600\r\n");
                socket.reply(200, &told, "").await;
            }
        }
    })
    .await;
    cluster[0].put("upstreams/up", json!({"url": mock.url(), "budget_wait": "3s"})).await;
    cluster.until_agreed().await;
    for node in [0, 1].into_iter().chain([2; 23]) {
        cluster[node].get("/up/").await.is(200);
    }
    eventually("any node shows what is left", async || {
        let budget = cluster[0].read("budgets").await.json()["items"][0].clone();
        budget["limits"][0]["remaining"] == 5 && budget["callers"][0]["calls"] == 25
    })
    .await;
    join_all([0, 1].map(|node| cluster[node].burst(20, "/up/"))).await;
    assert_eq!(sent.load(Relaxed), 30);

    sent.store(1000, Relaxed);
    let other_key = |node: usize| cluster[node].get_with("/up/", "authorization", "Bearer other");
    other_key(1).await.is(200);
    eventually("another node lists it", async || {
        cluster[2].read("budgets").await.json()["items"].as_array().unwrap().len() == 2
    })
    .await;
    cluster.nodes[1].redis.cut();
    for _ in 0..10 {
        other_key(1).await.is(200);
    }
}
