//! Server-sent events, and what they share with long polls.

mod channel;
mod filter;
mod limit;
mod stream;

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderName, header};
use serde::Deserialize;
use utoipa::IntoParams;

use self::stream::{Stream, Topics};
pub use self::{
    channel::Channels,
    limit::{SubscriberLimit, Transport},
};
use super::{
    Problem, Shared,
    extract::{Params, parameter},
    guard::User,
};
use crate::config::Invalid;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    /// Any of `metrics`, `changes` and `alerts`, with commas between. All three by default.
    topics: Option<String>,
    /// A selector. Only what could concern its calls is sent.
    #[serde(rename = "match")]
    selector: Option<String>,
}

/// Live traffic, changes to the configuration, and alerts.
#[utoipa::path(get, path = "/api/v1/events", tag = "operations",
    params(Subscription, ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "The revision to resume after")),
    responses((status = 200, description = "`metrics`, `change`, `reset` and `alert` events", body = String, content_type = "text/event-stream")))]
pub async fn events(
    web: Shared,
    user: User,
    Params(subscription): Params<Subscription>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let topics = subscription.topics.as_deref().map_or(Ok(Topics::ALL), read_topics)?;
    let selector = subscription.selector.map(|text| parameter("match", &text)).transpose()?;
    let permit = web.subscriber_limit.take(&web.telemetry, Transport::Sse)?;
    let channel = web.channels.join(selector)?;
    let last_seen = headers.get("last-event-id").filter(|id| !id.is_empty());
    let last_seen = last_seen.map(|id| id.to_str().unwrap_or_default());
    if let Some(seen) = last_seen.and_then(|id| id.parse().ok()) {
        web.control.reach(&seen).await?;
    }
    let stream =
        Stream::open(Arc::clone(&web), user.credential, topics, channel, permit, last_seen);
    let frames = futures_util::stream::unfold(stream, |mut stream| async move {
        Some((Ok::<_, Infallible>(stream.next().await?), stream))
    });
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        // Without these, a proxy could delay events to buffer or compress them.
        (header::CACHE_CONTROL, "no-store, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(frames)).into_response())
}

fn read_topics(list: &str) -> Result<Topics, Invalid> {
    let mut topics = Topics::default();
    for topic in list.split(',') {
        match topic.trim() {
            "metrics" => topics.metrics = true,
            "changes" => topics.changes = true,
            "alerts" => topics.alerts = true,
            _ => {
                return Err(Invalid::field(
                    "topics",
                    "list any of metrics, changes and alerts, with commas between",
                ));
            }
        }
    }
    Ok(topics)
}
