//! Reads a view's traffic from memory and the database.

use std::time::Duration;

use super::view::{Range, View};
use crate::{
    admin::Web,
    traffic::{Alert, AlertKind, RangeQuery},
};

/// How long a page waits for each day of stored minutes, before it shows what memory has.
const TIMEOUT_PER_DAY: Duration = Duration::from_secs(5);
const DAY_MS: u64 = 86_400_000;

/// Gives whether it is whole too, which it is not if the database could not be read.
pub async fn query(web: &Web, view: &View, range: &Range) -> (RangeQuery, bool) {
    let query = RangeQuery::new(view.filter(), end_ms(web, view), range.step_ms, range.steps);
    let mut pending = web.telemetry.begin_query(query);
    let is_whole = match pending.stored_span.clone() {
        None => true,
        Some(_) if is_database_away(web) => false,
        Some(span_ms) => {
            let days = (span_ms.end - span_ms.start).div_ceil(DAY_MS).max(1);
            let read = web.store.read_minutes(span_ms, |bytes| pending.add_stored(bytes));
            matches!(tokio::time::timeout(TIMEOUT_PER_DAY * days as u32, read).await, Ok(Ok(())))
        }
    };
    (pending.finish(), is_whole)
}

/// The view's calls in the second before `end_ms`, if memory still has it.
pub fn last_second(web: &Web, view: &View, end_ms: u64) -> Option<RangeQuery> {
    let query = web.telemetry.query_seconds(RangeQuery::new(view.filter(), end_ms, 1000, 1));
    (query.seconds() > 0).then_some(query)
}

/// A view ends with a second that is over.
pub fn end_ms(web: &Web, view: &View) -> u64 {
    let latest_ms = web.telemetry.feed.latest().end_ms();
    view.at.map_or(latest_ms, |at| at.min(latest_ms).next_multiple_of(1000))
}

fn is_database_away(web: &Web) -> bool {
    let says_so = |alert: &Alert| {
        alert.kind == AlertKind::DatabaseAway && alert.is_raised_here() && alert.is_active()
    };
    web.telemetry.alerts.all().iter().any(says_so)
}
