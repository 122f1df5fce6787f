//! Limits that are too small, or too slow, to be divided into parts.

use super::*;

/// Each node's callers call without rest for this long.
async fn overload(cluster: &Cluster, path: &str, time: Duration) {
    let began = Instant::now();
    let caller = async |number: usize| {
        while began.elapsed() < time {
            cluster[number % 3].get(path).await.is(200);
        }
    };
    join_all((0..9).map(caller)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_pace_keeps_its_gap_between_nodes_and_refuses_nothing_under_its_limit() {
    let (cluster, mock) = (Cluster::start().await, Mock::start().await);
    cluster[0].upstream(&mock).await;
    let pace = |limit, max_wait| json!({"type": "rate", "algorithm": "pace", "limit": limit, "max_wait": max_wait});
    cluster[0].rule("pace", pace(4, "20s")).await;
    cluster.until_agreed().await;
    overload(&cluster, "/up/", Duration::from_secs(3)).await;
    let times = Vec::from_iter(mock.requests().iter().map(|call| call.at));
    let mut gaps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()));
    gaps.sort();
    // A busy mock notes some calls late, which shortens the gap after them.
    assert!(gaps[0] >= 150 && (248..278).contains(&gaps[gaps.len() / 2]), "{gaps:?}");
    assert!(gaps.iter().sum::<u128>() >= 245 * gaps.len() as u128, "{gaps:?}");

    for limit in [10, 50] {
        cluster[0].rule("pace", pace(limit, "0s")).await;
        cluster.until_agreed().await;
        for call in 0..12 {
            pause(2500 / limit).await;
            cluster[call % 3].get("/up/").await.is(200);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and redis-server"]
async fn a_path_cap_under_an_origin_cap_is_used_and_a_limit_of_one_adds_little_delay() {
    let slow = Mock::with(async |mut socket: Socket| {
        while socket.request().await.is_some() {
            pause(200).await;
            socket.reply(200, "", "ok").await;
        }
    });
    let (cluster, slow, quick) = (Cluster::start().await, slow.await, Mock::start().await);
    cluster[0].put("upstreams/slow", json!({"url": slow.url()})).await;
    cluster[0].cap(&slow, json!({"max_connections": 4, "max_wait": "20s"})).await;
    let path =
        json!({"match": format!("{}/narrow", slow.url()), "max_connections": 2, "max_wait": "20s"});
    cluster[0].put("connection-rules/narrow", path).await;
    cluster[0].upstream(&quick).await;
    cluster[0].rule("one", json!({"type": "concurrency", "limit": 1})).await;
    cluster.until_agreed().await;

    // Two calls of 200 ms at a time make 40 in 4 s.
    let lately = || slow.requests().iter().filter(|call| call.at.elapsed().as_secs() < 4).count();
    tokio::select! {
        () = overload(&cluster, "/slow/narrow", TEST_TIMEOUT) => panic!("{} in 4 s", lately()),
        () = eventually("90% is used", async || lately() >= 36) => {}
    }
    let times = Vec::from_iter(slow.requests().iter().map(|call| call.at));
    assert!(times.windows(3).all(|three| three[2] - three[0] >= Duration::from_millis(200)));
    assert!(slow.most_open() <= 4);

    let mut times = Vec::new();
    for call in 0..21 {
        pause(50).await;
        let sent = Instant::now();
        cluster[call % 3].get("/up/").await.is(200);
        times.push(sent.elapsed());
    }
    times.sort();
    assert!(times[10] < Duration::from_millis(50), "{times:?}");
}
