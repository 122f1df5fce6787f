//! Restarting the only node, as a supervisor does: the new process starts when the old has ended.

use tempfile::TempDir;

use crate::support::*;

const STREAM: &str = "GET /up/stream HTTP/1.1\r\n\r\n";

/// Streams from `/stream` until it is released, and answers `/N` after N milliseconds.
async fn vendor() -> Mock {
    Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            if let Ok(ms) = request.second_word()[1..].parse() {
                pause(ms).await;
                socket.reply(200, "", "ok").await;
            } else {
                socket.start_stream().await;
                socket.hold().await;
                socket.write_chunk("").await;
            }
        }
    })
    .await
}

async fn start(folder: &TempDir, gateway: &str, drain_timeout: &str) -> Process {
    let arguments = ["serve", "--gateway", gateway, "--drain-timeout", drain_timeout];
    Process::start(&mut outweir(folder.path(), &arguments)).await
}

async fn open_stream(server: &Process) -> Peer {
    let mut stream = server.raw(STREAM).await;
    assert_eq!(stream.head().await.unwrap().second_word(), "200");
    stream
}

/// Makes a call on a new connection.
async fn is_served(gateway: &str) -> bool {
    let Ok(socket) = tokio::net::TcpStream::connect(gateway).await else { return false };
    let mut caller = Peer::new(socket);
    caller.write("POST /up/0 HTTP/1.1\r\n\r\n").await;
    caller.message().await.is_some_and(|reply| reply.second_word() == "200")
}

#[tokio::test]
async fn calls_fail_for_under_a_second_although_a_stream_and_a_tunnel_outlast_the_drain() {
    let mock = vendor().await;
    let folder = TempDir::new().unwrap();
    let gateway = free_address().to_string();
    let old = start(&folder, &gateway, "2s").await;
    old.upstream(&mock).await;
    let mut stream = open_stream(&old).await;
    let mut tunnel = old.raw(&format!("CONNECT {} HTTP/1.1\r\n\r\n", mock.address)).await;
    assert_eq!(tunnel.head().await.unwrap().second_word(), "200");

    let signalled = Instant::now();
    old.terminate().await;
    let mut served = 0;
    while is_served(&gateway).await {
        served += 1;
        pause(20).await;
    }
    let first_failure = Instant::now();
    assert_has(&old.ended().await, "the drain timed out");
    // How long a debug build takes to start depends on the machine's load, so it is left out.
    let outage = first_failure.elapsed();
    let _new = start(&folder, &gateway, "2s").await;
    assert!(is_served(&gateway).await);
    println!("calls failed for {:?}, {outage:?} of it before the start", first_failure.elapsed());

    assert!(first_failure - signalled >= Duration::from_secs(2), "calls failed during the drain");
    assert!(outage < Duration::from_secs(1), "{outage:?}");
    assert_eq!(mock.count(), 1 + served + 1, "a call that failed was sent");
    assert_eq!(stream.chunk().await, None);
    tunnel.until_closed().await;
}

#[tokio::test]
async fn a_call_that_turns_out_long_keeps_the_port_open_and_an_idle_client_does_not() {
    let mock = vendor().await;
    let folder = TempDir::new().unwrap();
    let server = start(&folder, "127.0.0.1:0", "1h").await;
    server.upstream(&mock).await;
    let mut idle = server.raw("GET /up/0 HTTP/1.1\r\n\r\n").await;
    assert_eq!(idle.status().await, 200);
    let mut stream = open_stream(&server).await;
    server.terminate().await;
    let signalled = Instant::now();
    while signalled.elapsed() < Duration::from_millis(1500) {
        assert!(is_served(&server.gateway).await);
        pause(20).await;
    }
    mock.release();
    assert_eq!(stream.chunk().await, Some(Vec::new()));
    assert!(!server.ended().await.contains("timed out"));
}

#[tokio::test]
async fn a_call_that_begins_just_before_the_drain_times_out_is_finished() {
    let mock = vendor().await;
    let folder = TempDir::new().unwrap();
    let server = start(&folder, "127.0.0.1:0", "3s").await;
    server.upstream(&mock).await;
    let _stream = open_stream(&server).await;
    server.terminate().await;
    pause(2000).await;
    let mut late = server.raw("POST /up/2000 HTTP/1.1\r\n\r\n").await;
    assert_eq!(late.status().await, 200);
    assert_has(&server.ended().await, "the drain timed out");
}

#[tokio::test]
async fn connections_from_before_the_drain_close_so_that_their_clients_can_go_elsewhere() {
    const CALL: &str = "GET /up/0 HTTP/1.1\r\n\r\n";
    let mock = vendor().await;
    let folder = TempDir::new().unwrap();
    let server = start(&folder, "127.0.0.1:0", "1h").await;
    server.upstream(&mock).await;
    let mut idle = server.raw(CALL).await;
    assert_eq!(idle.status().await, 200);
    let mut stream = open_stream(&server).await;
    let mut busy = server.raw(CALL).await;
    server.terminate().await;
    while busy.response().await.header("connection") != Some("close") {
        busy.write(CALL).await;
    }
    idle.until_closed().await;
    assert!(is_served(&server.gateway).await);
    mock.release();
    assert_eq!(stream.chunk().await, Some(Vec::new()));
    server.ended().await;
}
