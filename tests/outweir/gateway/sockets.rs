//! The cap, the queue, and the life of a socket.

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::support::*;

#[tokio::test]
async fn the_cap_holds_through_slow_handshakes_short_lifetimes_and_edits() {
    let (mock, server) = Pki::pair(|_| 20).await;
    let rule = |idle: u32| json!({"max_connections": 10, "max_wait": "25s", "max_lifetime": "40ms", "idle_timeout": format!("{idle}s")});
    server.cap(&mock, rule(1)).await;
    let edits = async {
        for idle in 2..12 {
            server.cap(&mock, rule(idle)).await;
            pause(20).await;
        }
    };
    let callers = join_all((0..200).map(|_| async {
        for _ in 0..4 {
            server.post("/up/").await.is(200);
        }
    }));
    tokio::join!(callers, edits);
    assert_eq!((mock.most_open(), mock.count()), (10, 800));
    assert!(mock.accepted() > 20, "sockets were never replaced");
}

#[tokio::test]
async fn with_no_rule_two_thousand_streams_to_one_vendor_are_all_served() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        socket.start_stream().await;
        socket.hold().await;
        socket.write_chunk("done").await;
        socket.write_chunk("").await;
    })
    .await;
    assert!(rlimit::increase_nofile_limit(1 << 16).unwrap() >= 8192, "too few files may be open");
    let folder = tempfile::TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    let mut callers = Vec::new();
    for _ in 0..20 {
        // In batches, so that the mock's short backlog drops no connection.
        let batch = join_all((0..100).map(|_| async {
            let mut caller = server.raw("GET /up/ HTTP/1.1\r\n\r\n").await;
            assert_eq!(caller.head().await.unwrap().second_word(), "200");
            caller
        }));
        callers.extend(batch.await);
    }
    assert_eq!(mock.open(), 2000);
    mock.release();
    for mut caller in callers {
        assert_eq!(caller.chunk().await.unwrap(), b"done");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn with_no_rule_a_hung_vendor_leaves_files_and_connections_for_the_others() {
    let hung = Mock::start().await;
    let healthy = Mock::start().await;
    let folder = tempfile::TempDir::new().unwrap();
    let script =
        ["-c", "ulimit -n 512; exec \"$0\" serve --threads 2", env!("CARGO_BIN_EXE_outweir")];
    let server = Process::start(&mut outweir_by("sh", folder.path(), &script)).await;
    server.upstream(&hung).await;
    server.put("upstreams/healthy", json!({"url": healthy.url()})).await;
    let mut callers = Vec::new();
    for _ in 0..128 + 64 {
        callers.push(server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await);
    }
    hung.until_count(128).await;
    assert_has(&server.get("/up/hold").await.own(503, "refused").text, "limit on open files");
    assert_eq!(server.burst(40, "/healthy/").await, [200; 40]);
    assert_eq!(hung.most_open(), 128);

    server.cap(&hung, json!({"max_connections": 1000})).await;
    server.get("/up/").await.is(200);
}

#[tokio::test]
async fn a_closing_socket_counts_until_the_peer_lets_go() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        socket.reply(200, "", "ok").await;
        socket.until_closed().await;
        pause(30).await;
    })
    .await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "max_lifetime": "0s"})).await;
    assert_eq!(server.burst(5, "/up/").await, [200; 5]);
    assert_eq!((mock.most_open(), mock.accepted()), (1, 5));
}

#[tokio::test]
async fn a_peer_that_never_closes_does_not_count_under_the_cap_for_ever() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        socket.reply(200, "connection: close\r\n", "ok").await;
        std::future::pending().await
    })
    .await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1})).await;
    assert_eq!(server.burst(2, "/up/").await, [200; 2]);
}

#[tokio::test]
async fn lowering_a_cap_cuts_no_call_and_dials_nothing() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let lower = async {
        mock.until_count(6).await;
        server.cap(&mock, json!({"max_connections": 2, "max_wait": "20s"})).await;
        let release = async {
            server.until_waiting(4).await;
            mock.release();
        };
        tokio::join!(server.burst(4, "/up/"), release).0
    };
    assert_eq!(tokio::join!(server.burst(6, "/up/hold"), lower), (vec![200; 6], vec![200; 4]));
    mock.until_open(2).await;
    assert_eq!(mock.accepted(), 6);
}

#[tokio::test]
async fn the_queue_is_bounded_in_length_and_in_time() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "max_queue": 1, "max_wait": "1h"})).await;
    let _holder = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
    mock.until_count(1).await;
    let _waiter = server.raw("GET /up/ HTTP/1.1\r\n\r\n").await;
    server.until_waiting(1).await;
    assert_has(&server.get("/up/").await.own(503, "refused").text, "queue is full");
    server.cap(&mock, json!({"max_connections": 1, "max_wait": "50ms"})).await;
    let late = server.get("/up/").await.own(503, "refused");
    assert_eq!(
        (late.header("outweir-rule"), late.header("retry-after"), mock.count()),
        ("cap", "1", 1)
    );
}

#[tokio::test]
async fn a_path_cap_leaves_the_origins_other_sockets_to_other_calls() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    for (name, path, most) in [("reports", "/hold", 2), ("longer", "/hold/{id}/big", 1)] {
        let rule = json!({"match": format!("{}{path}", mock.url()), "max_connections": most, "max_wait": "20s"});
        server.put(&format!("connection-rules/{name}"), rule).await;
    }
    let others = async {
        server.until_waiting(5).await;
        mock.until_count(3).await;
        server.get("/up/fast").await.is(200);
        mock.release();
    };
    let (short, long, ()) =
        tokio::join!(server.burst(5, "/up/hold/1"), server.burst(3, "/up/hold/1/big"), others);
    assert_eq!((short, long, mock.most_open()), (vec![200; 5], vec![200; 3], 4));
}

#[tokio::test]
async fn a_caller_that_leaves_the_queue_is_never_sent_however_large_its_body() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "max_wait": "20s"})).await;
    let mut holder = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
    mock.until_count(1).await;
    let mut queued = Vec::new();
    for size in [0, 10, 40_000] {
        queued.push(
            server
                .raw(&format!(
                    "POST /up/left HTTP/1.1\r\ncontent-length: {size}\r\n\r\n{}",
                    "x".repeat(size)
                ))
                .await,
        );
    }
    server.until_waiting(3).await;
    drop(queued);
    eventually("the small ones leave", async || {
        server.metric("outweir_calls_waiting", "").await <= 1.0
    })
    .await;
    mock.release();
    assert_eq!(holder.status().await, 200);
    server.get("/up/next").await.is(200);
    assert_eq!(mock.targets(), ["/hold", "/next"]);
    server.until_metric("outweir_calls_total", "aborted", 3).await;
}

#[tokio::test]
async fn leaving_while_dialling_or_in_the_handshake_frees_the_socket_and_the_quota() {
    let (mock, server) = Pki::pair(|socket| if socket == 0 { 60_000 } else { 0 }).await;
    server.dns.set("silent.test", &[]);
    server.put("upstreams/silent", json!({"url": "http://silent.test"})).await;
    server
        .put(
            "connection-rules/one",
            json!({"match": "*", "max_connections": 1, "connect_timeout": "1h"}),
        )
        .await;
    server
        .put("flow-rules/once", json!({"match": "*", "type": "rate", "limit": 1, "per": "1h"}))
        .await;
    for (upstream, sockets_at_the_mock) in [("silent", 0), ("up", 1)] {
        let caller = server.raw(&format!("GET /{upstream}/left HTTP/1.1\r\n\r\n")).await;
        server.until_metric("outweir_connections", "dialling", 1).await;
        mock.until_open(sockets_at_the_mock).await;
        drop(caller);
        server.until_metric("outweir_calls_in_flight", "", 0).await;
    }
    server.get("/up/next").await.is(200);
    assert_eq!(mock.targets(), ["/next"]);
}

#[tokio::test]
async fn random_hang_ups_and_timeouts_leak_no_slot() {
    let mock = Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            match request.second_word()[1..].parse() {
                Ok(ms) => pause(ms).await,
                Err(_) => drop(socket.hold().await),
            }
            socket.reply(200, "", "ok").await;
        }
    })
    .await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": mock.url(), "response_timeout": "15ms"})).await;
    server.cap(&mock, json!({"max_connections": 4, "max_wait": "30ms"})).await;
    server
        .put(
            "flow-rules/five",
            json!({"match": "up", "type": "concurrency", "limit": 5, "max_wait": "30ms"}),
        )
        .await;
    let caller = async |seed| {
        let mut random = StdRng::seed_from_u64(seed);
        for _ in 0..40 {
            let call = server.call(Method::POST, &format!("/up/{}", random.random_range(0..25)));
            let _ = call.timeout(Duration::from_millis(random.random_range(1..60))).send().await;
        }
    };
    join_all((0..16).map(caller)).await;
    server.until_metric("outweir_calls_in_flight", "", 0).await;
    server.until_waiting(0).await;

    server.upstream(&mock).await;
    server.cap(&mock, json!({"max_connections": 4, "max_wait": "0s"})).await;
    let all_four = async {
        eventually("four are held", async || {
            mock.targets().iter().filter(|t| *t == "/hold").count() == 4
        })
        .await;
        mock.release();
    };
    assert_eq!(tokio::join!(server.burst(4, "/up/hold"), all_four).0, [200; 4]);
    assert_eq!(mock.most_open(), 4);
}

#[tokio::test]
async fn traffic_follows_a_name_and_passes_over_a_dead_address() {
    let old = Mock::start().await;
    let new = Mock::start().await;
    // Bound and not listening, so that it refuses and nobody else can take it.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = Server::start().await;
    server.dns.set("api.test", &[old.address]);
    server.put("upstreams/up", json!({"url": "http://api.test"})).await;
    server
        .put(
            "connection-rules/c",
            json!({"match": "http://api.test", "max_connections": 4, "max_lifetime": "200ms"}),
        )
        .await;
    assert_eq!(server.burst(8, "/up/").await, [200; 8]);
    server.dns.set("api.test", &[dead.local_addr().unwrap(), new.address]);
    eventually("the old address is left", async || {
        assert_eq!(server.burst(8, "/up/").await, [200; 8]);
        old.open() == 0 && new.count() > 0
    })
    .await;
    assert_eq!(new.last().header("host"), Some("api.test"));
}

#[tokio::test]
async fn an_idle_socket_is_closed_in_time_and_one_that_the_peer_closed_is_not_used() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        socket.reply(200, "", "ok").await;
        if socket.number > 0 {
            socket.until_closed().await;
        }
    })
    .await;
    let server = Server::before(&mock).await;
    server.post("/up/").await.is(200);
    server.until_metric("outweir_connections", "", 0).await;
    server.cap(&mock, json!({"max_connections": 1, "idle_timeout": "100ms"})).await;
    server.post("/up/").await.is(200);
    mock.until_open(0).await;
}

#[tokio::test]
async fn a_socket_that_is_reused_stays_open_until_it_has_been_idle_for_the_whole_timeout() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "idle_timeout": "1h"})).await;
    server.get("/up/").await.is(200);
    // The shorter timeout must replace the timer that is running.
    server.cap(&mock, json!({"max_connections": 1, "idle_timeout": "1s"})).await;
    for _ in 0..8 {
        pause(200).await;
        server.get("/up/").await.is(200);
    }
    let last_call = mock.last().at;
    mock.until_open(0).await;
    assert!(last_call.elapsed() >= Duration::from_secs(1));
    assert_eq!(mock.accepted(), 1);
}

#[tokio::test]
async fn a_socket_that_is_busy_when_its_idle_timer_fires_is_closed_later() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "idle_timeout": "500ms"})).await;
    server.get("/up/").await.is(200);
    let mut held = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
    pause(700).await;
    mock.release();
    assert_eq!(held.status().await, 200);
    mock.until_open(0).await;
}
