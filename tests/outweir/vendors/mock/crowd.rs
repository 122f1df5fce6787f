//! Callers that share one credential, call as fast as they can, and obey only `Retry-After`.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use serde_json::json;
use tokio::task::JoinSet;

use super::{Scheme, Tally, Vendor};

const CALLERS: usize = 40;

/// Calls the vendor until it has measured its span. Each call goes to any of `bases`: its own URL, or
/// gateways'.
pub async fn measure(scheme: Scheme, vendor: &Vendor, bases: &[&str]) -> Tally {
    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let mut callers = JoinSet::new();
    for caller in 0..CALLERS {
        let client = client.clone();
        let bases: Vec<_> = bases.iter().map(ToString::to_string).collect();
        callers.spawn(async move {
            loop {
                let base = &bases[rand::random_range(0..bases.len())];
                let reply = call(scheme, &client, base, caller).send().await.unwrap();
                let (status, told) = (reply.status(), reply.headers().get("retry-after").cloned());
                let text = reply.text().await.unwrap();
                if !status.is_success() {
                    assert!(matches!(status.as_u16(), 403 | 429), "{status}: {text}");
                    let seconds = told.map_or(1, |told| told.to_str().unwrap().parse().unwrap());
                    tokio::time::sleep(Duration::from_secs(seconds)).await;
                }
            }
        });
    }
    while !vendor.is_measured() {
        assert!(callers.try_join_next().is_none(), "a caller failed");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    vendor.tally()
}

pub fn call(scheme: Scheme, client: &Client, base: &str, caller: usize) -> RequestBuilder {
    let prompt = |models: &[&str]| {
        let words = ["a", "the", "limit", "gateway", "of", "allowance"];
        let text: Vec<_> = (0..rand::random_range(50..400))
            .map(|_| words[rand::random_range(0..words.len())])
            .collect();
        json!({
            "model": models[caller % models.len()],
            "max_tokens": rand::random_range(200..500),
            "messages": [{"role": "user", "content": text.join(" ")}],
        })
    };
    let request = match scheme {
        Scheme::Github if caller.is_multiple_of(4) => {
            client.get(format!("{base}/search/issues?q=a"))
        }
        Scheme::Github => client.get(format!("{base}/repos/acme/shop/issues/{caller}")),
        Scheme::Openai => {
            client.post(format!("{base}/v1/chat/completions")).json(&prompt(&["large", "small"]))
        }
        Scheme::Anthropic => {
            client.post(format!("{base}/v1/messages")).json(&prompt(&["large", "small", "wordy"]))
        }
        Scheme::Discord => {
            let url = format!("{base}/api/v10/channels/{}/messages", 7000 + caller % 4);
            client.post(url).json(&json!({"content": "hello"}))
        }
        Scheme::Ietf => client.get(format!("{base}/items/{caller}")),
    };
    let request = request.header("outweir-caller", format!("worker-{caller}"));
    match scheme {
        Scheme::Anthropic => request.header("x-api-key", "mock-key"),
        _ => request.bearer_auth("mock-key"),
    }
}
