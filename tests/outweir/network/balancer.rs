//! The HAProxy configuration in `deploy/`, with only its addresses changed.

use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
#[ignore = "needs haproxy"]
async fn a_client_that_is_idle_between_calls_keeps_its_connection() {
    let folder = TempDir::new().unwrap();
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let front = free_address();
    let mut config = include_str!("../../../deploy/haproxy.cfg")
        .replace("bind :7480", &format!("bind {front}"))
        .replace("bind :7490", &format!("bind {}", free_address()))
        .replace("check port 7490", &format!("check port {}", server.app.admin.port()));
    for node in 1..=3 {
        config = config.replace(&format!("192.0.2.{node}:7480"), &server.gateway);
        config = config.replace(&format!("192.0.2.{node}:7490"), &server.admin);
    }
    assert!(!config.contains("192.0.2."));
    std::fs::write(folder.path().join("haproxy.cfg"), config).unwrap();
    let mut haproxy = tokio::process::Command::new("haproxy");
    haproxy.args(["-db", "-f", "haproxy.cfg"]).current_dir(folder.path());
    let _haproxy = haproxy.kill_on_drop(true).spawn().unwrap();
    eventually("HAProxy listens", async || tokio::net::TcpStream::connect(front).await.is_ok())
        .await;

    let mut client = Peer::connect(&front.to_string()).await;
    // The second wait is longer than the time that a request's headers may take.
    for idle_ms in [0, 11_000] {
        pause(idle_ms).await;
        client.write("GET /up/ HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
        assert_eq!(client.status().await, 200);
    }
}
