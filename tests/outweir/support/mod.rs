mod api;
mod browser;
mod dns;
mod events;
mod fake_clock;
mod mock;
mod peer;
mod pki;
mod postgres;
mod process;
mod redis;
mod relay;
mod server;
#[cfg(target_os = "linux")]
mod tcp_table;

pub use std::time::{Duration, Instant};

pub use api::{Api, Reply, Send as _, TOKEN, client};
pub use browser::Browser;
pub use dns::Dns;
pub use events::Events;
pub use fake_clock::FakeClock;
pub use futures_util::future::join_all;
pub use mock::{Mock, Socket};
pub use peer::{Message, Peer};
pub use pki::Pki;
pub use postgres::{Postgres, unprivileged};
pub use process::{Process, outweir, outweir_by, run};
pub use redis::Redis;
pub use relay::Relay;
pub use reqwest::Method;
pub use serde_json::{Value, json};
pub use server::{Server, database_in};
#[cfg(target_os = "linux")]
pub use tcp_table::tcp_sockets;

/// Generous: it only ends a test that has already failed.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(30);

pub fn free_address() -> std::net::SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub async fn pause(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < TEST_TIMEOUT, "never happened: {what}");
        pause(10).await;
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
