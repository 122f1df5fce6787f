//! Finding and choosing a host's address.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::support::*;

/// A listener whose backlog is full, so that it answers no further dial.
struct Silent {
    address: SocketAddr,
    _listener: TcpListener,
    _backlog: Vec<TcpStream>,
}

impl Silent {
    /// It is on IPv6, unless this host has none.
    async fn start() -> Self {
        let bind = |socket: TcpSocket, address: &str| {
            socket.bind(address.parse().unwrap())?;
            socket.listen(1)
        };
        let listener = TcpSocket::new_v6().and_then(|socket| bind(socket, "[::1]:0"));
        let listener = listener.or_else(|_| bind(TcpSocket::new_v4()?, "127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let mut backlog = Vec::new();
        let wait = Duration::from_millis(200);
        while let Ok(stream) = tokio::time::timeout(wait, TcpStream::connect(address)).await {
            backlog.push(stream.unwrap());
        }
        Self { address, _listener: listener, _backlog: backlog }
    }
}

async fn server_for(addresses: &[SocketAddr], max_connections: u32) -> Server {
    let server = Server::start().await;
    server.dns.set("api.test", addresses);
    server.put("upstreams/up", json!({"url": "http://api.test"})).await;
    // A call that gave each address a share of this time would outlast the test's timeout.
    let rule = json!({"match": "*", "max_connections": max_connections, "connect_timeout": "1h"});
    server.put("connection-rules/all", rule).await;
    server
}

#[tokio::test]
async fn silent_addresses_do_not_hold_up_a_good_one_whatever_the_cap() {
    let (first, second, mock) = tokio::join!(Silent::start(), Silent::start(), Mock::start());
    for cap in [1, 2, 100] {
        let server = server_for(&[first.address, second.address, mock.address], cap).await;
        server.post("/up/").await.is(200);
    }
    assert_eq!((mock.accepted(), mock.count()), (3, 3));
}

#[tokio::test]
async fn the_last_good_answer_serves_while_the_resolver_is_silent_or_failing() {
    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        socket.reply(200, "connection: close\r\n", "ok").await;
    })
    .await;
    let server = server_for(&[mock.address], 10).await;
    server.post("/up/").await.is(200);
    server.dns.fail("api.test");
    server.post("/up/").await.is(200);
    server.dns.set("api.test", &[]);
    server.post("/up/").await.is(200);
    assert_eq!(mock.accepted(), 3);
}

#[tokio::test]
async fn the_last_good_answer_is_checked_like_any_other() {
    let mock = Mock::start().await;
    let server = server_for(&[mock.address], 10).await;
    server.get("/up/").await.is(200);
    server.delete("upstreams/up").await;
    server.dns.fail("api.test");
    server.proxy().get("http://api.test/").reply().await.own(403, "refused");
    assert_eq!(mock.count(), 1);
}
