//! Stripe's package.

use super::*;

const STRIPE: Sdk = Sdk { script: &["payments.py"], vendor: Vendor::Stripe };

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn stripes_package_works_with_a_held_key_and_shows_why_it_is_refused() {
    let trial = Trial::start(STRIPE).await;
    trial.server.rate(1, "1h", "0s").await;
    assert_eq!(trial.run("a book").await, "ch_1");
    assert_eq!(trial.run("a book").await, REASON);
    assert_has(&trial.run_with_key("a book", "ow_mistyped").await, "is not a caller's token");
    assert_eq!(trial.calls(), (1, 0));
}

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn stripes_retry_under_its_idempotency_key_returns_the_charge_whose_reply_was_lost() {
    let trial = Trial::start(STRIPE).await;
    assert_eq!(trial.run("lost").await, "ch_1");
    assert_eq!(trial.calls(), (2, 0));
    assert_eq!(trial.server.metric("outweir_calls_total", "unknown").await, 1.0);
}

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn under_a_journal_stripes_package_is_told_of_a_lost_reply_and_does_not_retry() {
    let trial = Trial::start(STRIPE).await;
    let mut upstream = trial.server.read("upstreams/up").await.json();
    upstream["journal"] = json!({});
    trial.server.put("upstreams/up", upstream.clone()).await;
    assert_has(&trial.run("lost").await, "no reply came");
    assert_eq!(trial.calls(), (1, 0));

    // Stripe honours the key itself, so its package's retry may be sent.
    let trial = Trial::start(STRIPE).await;
    upstream["url"] = trial.vendor.mock.url().into();
    upstream["journal"] = json!({"resend_unknown": true});
    trial.server.put("upstreams/up", upstream).await;
    assert_eq!(trial.run("lost").await, "ch_1");
    assert_eq!(trial.server.entries("").await[0]["state"], "answered");
}
