//! Running out of descriptors or disk gives errors and then recovery, never a spin or a crash.
#![cfg(target_os = "linux")]

use std::collections::HashSet;

use rlimit::Resource;
use tempfile::TempDir;

use crate::support::*;

/// Lowers a running server's soft limit, or with `None` lifts it.
fn limit(server: &Process, resource: Resource, soft: Option<u64>) {
    let id = server.id() as i32;
    let mut old = (0, 0);
    rlimit::prlimit(id, resource, None, Some((&mut old.0, &mut old.1))).unwrap();
    rlimit::prlimit(id, resource, Some((soft.unwrap_or(old.1), old.1)), None).unwrap();
}

async fn assert_rests(server: &Process) {
    let before = server.cpu_time();
    pause(2000).await;
    let used = server.cpu_time() - before;
    assert!(used < Duration::from_millis(300), "it spins: {used:?} of CPU in 2 s");
}

#[tokio::test]
async fn with_no_descriptor_left_calls_are_not_sent_and_new_clients_wait() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    server.cap(&mock, json!({"max_connections": 1})).await;
    server.put("allocators/a", json!({})).await;
    // Opens the client's connection to the gateway, but none to the mock.
    assert_eq!(server.draw("a").await, 1);

    limit(&server, Resource::NOFILE, Some(3));
    let mut late = server.raw("GET /up/ HTTP/1.1\r\n\r\n").await;
    let _late_admin = Peer::connect(&server.admin).await;
    for _ in 0..3 {
        server.get("/up/").await.own(502, "not-sent");
    }
    server.put("callers/still-saved", json!({})).await;
    server.metrics().await;
    assert_rests(&server).await;

    limit(&server, Resource::NOFILE, None);
    assert_eq!((late.status().await, mock.count()), (200, 1));
    assert_has(&server.stop().await, "could not accept a connection");
}

#[tokio::test]
async fn under_a_low_limit_on_descriptors_a_crowd_is_turned_away_and_the_admin_port_serves() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let script =
        ["-c", "ulimit -n 128; exec \"$0\" serve --threads 2", env!("CARGO_BIN_EXE_outweir")];
    let server = Process::start(&mut outweir_by("sh", folder.path(), &script)).await;
    server.upstream(&mock).await;
    let mut crowd = Vec::new();
    for _ in 0..120 {
        crowd.push(server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await);
    }
    assert_rests(&server).await;
    server.put("callers/still-saved", json!({})).await;

    mock.release();
    let mut served = 0;
    for mut caller in crowd {
        // One that is turned away before its request arrives may get only a reset.
        match caller.message().await.as_ref().map(|reply| reply.second_word()) {
            Some("200") => served += 1,
            other => assert!(matches!(other, None | Some("502" | "503")), "{other:?}"),
        }
    }
    assert!((1..120).contains(&served) && served == mock.count(), "{served} were served");
    eventually("it serves again", async || {
        server.call(Method::GET, "/up/").send().await.is_ok_and(|reply| reply.status() == 200)
    })
    .await;
    server.stop().await;
}

#[tokio::test]
async fn more_threads_than_there_are_descriptors_for_is_an_error_that_says_so() {
    let folder = TempDir::new().unwrap();
    let script =
        ["-c", "ulimit -n 128; exec \"$0\" serve --threads 100", env!("CARGO_BIN_EXE_outweir")];
    let error = run(&mut outweir_by("sh", folder.path(), &script), "").await.unwrap_err();
    assert_has(&error, "cannot start the gateway's threads: Too many open files");
}

#[tokio::test]
async fn with_the_disk_full_only_what_needs_it_fails_and_nothing_is_lost() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let server = Process::serve_with_file_limits(folder.path(), "").await;
    server.upstream(&mock).await;
    server.put("allocators/a", json!({"block_size": 5, "max": 1000})).await;
    let quota = format!("{}/quota", mock.url());
    server.rule("quota", json!({"match": quota, "type": "rate", "limit": 100, "per": "1h"})).await;
    let mut ids = HashSet::from([server.draw("a").await]);

    limit(&server, Resource::FSIZE, Some(0));
    server.try_put("callers/refused", json!({})).await.is(503);
    let draw_all = async {
        loop {
            let reply = server.post("/_/ids/a").await;
            if reply.status != 200 {
                break reply.own(503, "refused");
            }
            assert!(ids.insert(reply.json()["value"].as_u64().unwrap()) && ids.len() <= 10);
        }
    };
    let (_, needs_a_grant, ()) =
        tokio::join!(draw_all, server.get("/up/quota"), assert_rests(&server));
    needs_a_grant.own(503, "refused");
    server.get("/up/").await.is(200);
    assert_rests(&server).await;
    let troubles = async || server.read("nodes").await.json()["items"][0]["troubles"].take();
    assert_eq!(troubles().await, json!(["no database"]));
    let alerts = server.page(Method::GET, "/alerts").bearer_auth(TOKEN).reply().await;
    assert_has(&alerts.text, "SQLite cannot write");

    limit(&server, Resource::FSIZE, None);
    eventually("the trouble ends", async || troubles().await == json!([])).await;
    server.put("callers/saved", json!({})).await;
    server.get("/up/quota").await.is(200);
    assert!(ids.insert(server.draw("a").await));
    server.kill().await;
    let server = Process::serve(folder.path()).await;
    server.read("callers/saved").await.is(200);
    server.read("callers/refused").await.is(404);
    assert!(server.draw("a").await > ids.into_iter().max().unwrap());
}
