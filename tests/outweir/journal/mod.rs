//! The journal: each call is on disk before it is sent, and a key reaches the vendor once.

mod bad_input;
pub mod kills;
mod listing;
mod repeats;
mod restores;

use reqwest::RequestBuilder;

use crate::support::*;

/// Answers 201 with a body that no other request gets. A path with `hold` in it first waits for
/// [`Mock::release`], one with `reset` gets no reply, and one that ends in `status/N` gets that status.
pub async fn acquirer() -> Mock {
    Mock::with(|mut socket| async move {
        while let Some(request) = socket.request().await {
            if request.line.contains("hold") && !socket.hold().await {
                return;
            }
            if request.line.contains("reset") {
                return;
            }
            let status = request.second_word().split_once("status/");
            let status = status.map_or(201, |(_, status)| status.parse().unwrap());
            let charge = rand::random::<u64>();
            let headers = format!("request-id: req_{charge}\r\n");
            socket.reply(status, &headers, &format!("charge {charge:x} of card 4242")).await;
        }
    })
    .await
}

pub fn upstream_fields(mock: &Mock, journal: Value) -> Value {
    json!({
        "url": mock.url(),
        "journal": journal,
        "stamp": {"allocator": "trace", "header": "X-Trace"},
        "record_headers": ["X-Order"],
        "vendor": "none",
    })
}

/// Makes the mock the upstream `up`, with a stamp and a journal.
pub async fn configure(server: &Api, mock: &Mock, journal: Value) {
    server.put("allocators/trace", json!({"width": 9, "prefix": "T"})).await;
    server.put("upstreams/up", upstream_fields(mock, journal)).await;
}

async fn start(journal: Value) -> (Mock, Server) {
    let (mock, server) = (acquirer().await, Server::start().await);
    configure(&server, &mock, journal).await;
    (mock, server)
}

impl Api {
    pub fn payment(&self, path: &str, key: &str) -> RequestBuilder {
        self.call(Method::POST, path).header("idempotency-key", key).body("amount=5")
    }

    pub async fn pay(&self, path: &str, key: &str) -> Reply {
        self.payment(path, key).reply().await
    }

    /// Newest first.
    pub async fn entries(&self, query: &str) -> Vec<Value> {
        let mut list = self.read(&format!("journal?{query}")).await.is(200).json();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    pub async fn states(&self, key: &str) -> Vec<Value> {
        let entries = self.entries(&format!("key={key}")).await;
        entries.iter().map(|entry| entry["state"].clone()).collect()
    }

    pub async fn resolve(&self, request_id: &str, fields: Value) -> Reply {
        self.api(Method::POST, &format!("journal/{request_id}/resolve")).json(&fields).reply().await
    }
}

#[track_caller]
pub fn assert_replayed(again: &Reply, first: &Reply) {
    let seen =
        |reply: &Reply| (reply.status, reply.text.clone(), reply.header("outweir-id").to_owned());
    assert_eq!(seen(again), seen(first));
    assert_eq!(again.header("request-id"), first.header("request-id"));
    assert_eq!(again.header("idempotent-replayed"), "true");
    assert_ne!(again.request_id(), first.request_id());
}
