//! A short form of `benches/vendors`. Its bounds are looser, since a busy machine slows callers.

use super::mock::{Scale, Scheme, Vendor, crowd};
use crate::support::*;

const SHORT: Scale = Scale { span: 6.0, window: 3.0, saved: 0.05 };

async fn forty_callers_stay_within(scheme: Scheme) {
    let (server, vendor) = (Server::start().await, Vendor::start(scheme, SHORT).await);
    server.put("upstreams/up", json!({"url": vendor.url})).await;
    let base = format!("http://{}/up", server.gateway);
    // One reply shows whose scheme it is, so that a slow start cannot blur the counts.
    crowd::call(scheme, &server.http, &base, 1).reply().await.is(200);
    let tally = crowd::measure(scheme, &vendor, &[&base]).await;
    assert!(tally.least_used() >= 0.5, "{tally:?}");
    assert!(tally.later.over <= 2 + tally.later.received / 25, "{tally:?}");
}

#[tokio::test]
async fn forty_callers_stay_within_githubs_limits() {
    forty_callers_stay_within(Scheme::Github).await;
}

#[tokio::test]
async fn forty_callers_stay_within_openais_limits() {
    forty_callers_stay_within(Scheme::Openai).await;
}

#[tokio::test]
async fn forty_callers_stay_within_anthropics_limits() {
    forty_callers_stay_within(Scheme::Anthropic).await;
}

#[tokio::test]
async fn forty_callers_stay_within_discords_limits() {
    forty_callers_stay_within(Scheme::Discord).await;
}

#[tokio::test]
async fn forty_callers_stay_within_ietf_limits() {
    forty_callers_stay_within(Scheme::Ietf).await;
}

#[tokio::test]
async fn calls_that_wait_for_discords_first_reply_obey_it() {
    let vendor = Vendor::start(Scheme::Discord, Scale { window: 60.0, ..SHORT }).await;
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": vendor.url, "vendor": "discord"})).await;
    let statuses = server.burst(12, "/up/api/v10/channels/1/messages").await;
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 5);
    let tally = vendor.tally();
    assert_eq!(tally.early.over + tally.later.over, 0, "{tally:?}");
}

#[tokio::test]
async fn the_same_callers_going_direct_are_refused() {
    join_all(Scheme::ALL.map(async |scheme| {
        let vendor = Vendor::start(scheme, SHORT).await;
        let tally = crowd::measure(scheme, &vendor, &[&vendor.url]).await;
        assert!(tally.later.over > 2 + tally.later.received / 25, "{scheme:?}: {tally:?}");
    }))
    .await;
}
