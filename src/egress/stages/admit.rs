//! Waits until every limit on the call has room for it.

use std::{pin::pin, time::Duration};

use futures_util::future::poll_immediate;
use tokio::time::Instant;

use super::Context;
use crate::{admission::Permit, egress::Failure, traffic::CallRecord, upstream::FirstWriteHook};

/// A call that may be sent. Dropping it gives back all that the call was admitted to.
pub struct Admitted {
    /// Spends the call's quota.
    pub on_first_write: FirstWriteHook,
    pub permit: Permit,
}

pub async fn admit(cx: &mut Context<'_>) -> Result<Admitted, Failure> {
    let mut admission = pin!(cx.egress.engine.admit(&cx.target.call, &cx.target.matched));
    let (decision, waited) = match poll_immediate(&mut admission).await {
        Some(decided) => decided,
        None => {
            let mut guard = WaitGuard { record: Some(&mut cx.record), since: Instant::now() };
            let decided = admission.await;
            guard.record = None;
            decided
        }
    };
    cx.record.waited(waited);
    let mut permit = decision?;
    cx.record.rule = permit.shadowed_by.take();
    if waited > Duration::ZERO && cx.cancellation.is_cancelled() {
        return Err(Failure::CallerLeft);
    }
    let on_first_write = permit.take_reservations().map(|it| Box::new(|| it.spend()) as _);
    Ok(Admitted { on_first_write, permit })
}

/// Records the wait of a call that is dropped in a queue, and so is never told how long it was.
struct WaitGuard<'a> {
    record: Option<&'a mut CallRecord>,
    since: Instant,
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        if let Some(record) = &mut self.record {
            record.waited(self.since.elapsed());
        }
    }
}
