//! Reads a view's traffic from memory and the database.

use std::time::{Duration, Instant};

use super::view::{Range, View};
use crate::{
    admin::{Problem, Web},
    traffic::{Alert, AlertKind, RangeQuery},
};

/// How long a page waits for each day of stored minutes, before it shows what memory has.
const TIMEOUT_PER_DAY: Duration = Duration::from_secs(5);
const DAY_MS: u64 = 86_400_000;
/// Stored minutes are read in batches of this length, so that changes and other pages do not wait
/// long for the database.
const BATCH_MS: u64 = 4 * 3_600_000;

/// Also returns whether the result is complete. It is not if the database could not be read.
pub async fn query(web: &Web, view: &View, range: &Range) -> Result<(RangeQuery, bool), Problem> {
    let query = RangeQuery::new(view.filter(), end_ms(web, view), range.step_ms, range.steps);
    let mut pending = web.telemetry.begin_query(query);
    let mut unread_ms = pending.stored_span.clone().unwrap_or_default();
    let days = (unread_ms.end - unread_ms.start).div_ceil(DAY_MS);
    let mut time_left = TIMEOUT_PER_DAY * days as u32;
    while !unread_ms.is_empty() && !is_database_down(web) {
        let batch_ms = unread_ms.start..unread_ms.end.min(unread_ms.start + BATCH_MS);
        let began = Instant::now();
        let read = tokio::time::timeout(time_left, web.store.read_minutes(batch_ms.clone()));
        let Ok(Ok(minutes)) = read.await else { break };
        time_left = time_left.saturating_sub(began.elapsed());
        unread_ms.start = batch_ms.end;
        let add = move || {
            for minute in &minutes {
                pending.add_stored(minute);
            }
            pending
        };
        pending = web.workers.run(add).await?;
    }
    Ok((web.workers.run(move || pending.finish()).await?, unread_ms.is_empty()))
}

/// The view's calls in the second before `end_ms`, if memory still has it.
pub fn last_second(web: &Web, view: &View, end_ms: u64) -> Option<RangeQuery> {
    let query = web.telemetry.query_seconds(RangeQuery::new(view.filter(), end_ms, 1000, 1));
    (query.seconds() > 0).then_some(query)
}

/// A view ends with a completed second.
pub fn end_ms(web: &Web, view: &View) -> u64 {
    let latest_ms = web.telemetry.feed.latest().end_ms();
    view.at.map_or(latest_ms, |at| at.min(latest_ms).next_multiple_of(1000))
}

fn is_database_down(web: &Web) -> bool {
    let says_so = |alert: &Alert| {
        alert.kind == AlertKind::DatabaseAway && alert.is_raised_here() && alert.is_active()
    };
    web.telemetry.alerts.all().iter().any(says_so)
}
