use std::path::Path;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

fn lines(file: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[tokio::test]
async fn each_call_is_one_line_across_a_rotation_and_up_to_the_stop() {
    let (mock, folder) = (Mock::start().await, TempDir::new().unwrap());
    let (log, rotated) = (folder.path().join("access.log"), folder.path().join("access.log.1"));
    let server =
        Process::start(&mut outweir(folder.path(), &["serve", "--access-log", "access.log"])).await;
    server.put("upstreams/up", json!({"url": mock.url(), "record_headers": ["x-order"]})).await;
    let first = server.get_with("/up/", "x-order", "\"}\\n{\"forged\": 1").await;
    let refused = server.get("/nowhere").await;
    eventually("they are written", async || lines(&log).len() == 2).await;
    assert_eq!(lines(&log), [server.record(&first).await, server.record(&refused).await]);

    std::fs::rename(&log, &rotated).unwrap();
    let (_, ()) = tokio::join!(server.burst(100, "/up/"), server.signal("HUP"));
    eventually("it is reopened", async || log.exists()).await;
    let last = server.get("/up/").await;
    server.stop().await;
    assert_eq!(lines(&rotated).len() + lines(&log).len(), 103);
    assert_eq!(lines(&log).last().unwrap()["request_id"], last.request_id());
}

#[tokio::test]
async fn a_file_that_cannot_be_opened_stops_the_start() {
    let folder = TempDir::new().unwrap();
    let error =
        run(&mut outweir(folder.path(), &["serve", "--access-log", "no/such/log"]), "").await;
    assert_has(&error.unwrap_err(), "cannot open --access-log no/such/log");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn lines_that_a_full_disk_drops_are_counted_and_raise_an_alert() {
    let (mock, folder) = (Mock::start().await, TempDir::new().unwrap());
    let server = Process::serve_with_file_limits(folder.path(), "--access-log access.log").await;
    server.upstream(&mock).await;
    server.limit_file_size(Some(100));
    assert_eq!(server.burst(20, "/up/").await, [200; 20]);
    server.until_metric("outweir_output_dropped_total", "access_log", 20).await;
    server.until_alert("output_lost").await;
    server.limit_file_size(None);
    let last = server.get("/up/").await;
    server.stop().await;
    let lines = lines(&folder.path().join("access.log"));
    assert_eq!(Vec::from_iter(lines.iter().map(|it| &it["request_id"])), [last.request_id()]);
}

#[tokio::test]
async fn standard_output_holds_only_lines_and_a_reader_that_stalls_holds_up_no_call() {
    let (mock, folder) = (Mock::start().await, TempDir::new().unwrap());
    let mut child = outweir(folder.path(), &["serve", "--access-log", "-"]).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let serving: Value = serde_json::from_str(&log.next_line().await.unwrap().unwrap()).unwrap();
    let [gateway, admin] = ["gateway", "admin"].map(|port| serving[port].as_str().unwrap());
    let server = Api::new(gateway, admin);
    server.upstream(&mock).await;
    // These lines are several times what a pipe holds.
    for _ in 0..10 {
        assert_eq!(server.burst(60, "/up/").await, [200; 60]);
    }
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    for _ in 0..600 {
        let line = output.next_line().await.unwrap().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["status"], 200);
    }
}
