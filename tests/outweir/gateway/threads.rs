//! Clients on different threads share an origin's sockets.

use crate::support::*;

const POST: &str = "POST /up/ HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi";

/// A new connection goes to the thread with the fewest, so of three, one is apart from another.
async fn clients_on_both_threads(server: &Server) -> [Peer; 3] {
    let mut clients = Vec::new();
    for _ in 0..3 {
        let mut client = server.raw(POST).await;
        assert_eq!(client.status().await, 200);
        clients.push(client);
    }
    clients.try_into().ok().unwrap()
}

#[tokio::test]
async fn one_socket_serves_the_clients_of_every_thread_in_turn() {
    let plain = Mock::start().await;
    let before_plain = Server::before(&plain).await;
    for (mock, server) in [(plain, before_plain), Pki::pair(|_| 0).await] {
        server.cap(&mock, json!({"max_connections": 1, "max_wait": "20s"})).await;
        let calls = async |mut client: Peer| {
            for _ in 0..100 {
                client.write(POST).await;
                assert_eq!(client.status().await, 200);
            }
        };
        join_all(clients_on_both_threads(&server).await.map(calls)).await;
        assert_eq!((mock.accepted(), mock.count()), (1, 303));
        assert!(mock.requests().iter().all(|request| request.body == b"hi"));
    }
}

#[tokio::test]
async fn a_socket_that_has_moved_is_seen_to_close_while_idle() {
    let mock = Mock::with(|mut socket| async move {
        for _ in 0..3 {
            socket.request().await;
            socket.reply(200, "", "ok").await;
        }
        socket.hold().await;
    })
    .await;
    let server = Server::before(&mock).await;
    let [mut client, ..] = clients_on_both_threads(&server).await;
    server.until_metric("outweir_connections", "idle", 1).await;
    mock.release();
    server.until_metric("outweir_connections", "idle", 0).await;
    client.write(POST).await;
    assert_eq!((client.status().await, mock.accepted(), mock.count()), (200, 2, 4));
}

#[tokio::test]
async fn a_call_on_a_socket_that_has_moved_is_broken_off_when_the_drain_ends() {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.drain_timeout = Duration::ZERO).await;
    server.upstream(&mock).await;
    let [mut client, ..] = clients_on_both_threads(&server).await;
    client.write("POST /up/hold HTTP/1.1\r\n\r\n").await;
    mock.until_count(4).await;
    let (reply, ()) = tokio::join!(client.message(), server.stop());
    assert_eq!((reply.unwrap().header("outweir-outcome"), mock.accepted()), (Some("unknown"), 1));
}

#[tokio::test]
async fn a_call_that_gets_its_socket_after_the_drain_ends_is_not_written_in_silence() {
    let pki = Pki::new();
    let mock = Mock::listen(Some((pki.acceptor(false), |_| 400)), Socket::answer_all).await;
    let server = Server::with(|settings| settings.drain_timeout = Duration::ZERO).await;
    server.set_secret("CA", pki.ca_pem());
    server.put("upstreams/up", json!({"url": mock.url(), "tls": {"ca": "CA"}})).await;
    let mut client = server.raw("POST /up/hold HTTP/1.1\r\n\r\n").await;
    mock.until_open(1).await;
    let (reply, ()) = tokio::join!(client.message(), server.stop());
    let is_warned = reply.is_some_and(|reply| reply.header("outweir-outcome") == Some("unknown"));
    assert_eq!(mock.count(), usize::from(is_warned));
}
