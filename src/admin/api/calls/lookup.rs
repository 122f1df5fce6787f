//! Finds one call's record: on this node, on another, or in the journal.

use http::StatusCode;

use crate::{
    admin::{Problem, Web},
    journal::record_of,
    traffic::{RecentCall, RequestId, rfc3339},
};

pub async fn find(web: &Web, request_id: &str) -> Result<RecentCall, Problem> {
    let not_found = |detail| Problem::new(StatusCode::NOT_FOUND, detail);
    let request_id: RequestId = request_id.parse().map_err(not_found)?;
    let text = request_id.to_string();
    let (recent, wanted) = (web.telemetry.recent.clone(), text.clone());
    if let Some(call) = web.workers.run(move || recent.find(&wanted)).await? {
        return Ok(call);
    }
    if let Some(call) = find_on_other_nodes(web, &text).await {
        return Ok(call);
    }
    web.store.journal_entry(&text).await?.and_then(record_of).ok_or_else(|| {
        not_found(format!(
            "the request of {} has no record: it is still under way, it is older than those that are kept, or it drew an ID or could not be parsed",
            rfc3339(request_id.at_us / 1000)
        ))
    })
}

/// The newest call that has `text` as one of its IDs.
pub async fn find_on_other_nodes(web: &Web, text: &str) -> Option<RecentCall> {
    web.peers.find_call(text, &*web.publish).await
}
