//! Hands records to an output, such as the access log, without ever waiting for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::RecentCall;

/// A bounded queue that its reader empties on a timer, so that a call wakes no thread.
pub struct RecordQueue {
    calls: Mutex<Vec<RecentCall>>,
    capacity: usize,
    overflowed: AtomicU64,
    filter: Option<Filter>,
}

type Filter = Box<dyn Fn(&RecentCall) -> bool + Send + Sync>;

impl RecordQueue {
    pub fn new(capacity: usize) -> Self {
        Self { calls: Mutex::default(), capacity, overflowed: 0.into(), filter: None }
    }

    /// Makes it take only the calls for which `filter` is true.
    pub fn only(self, filter: impl Fn(&RecentCall) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Box::new(filter)), ..self }
    }

    /// Whether it holds `calls`, or is half full.
    pub fn has_batch(&self, calls: usize) -> bool {
        self.calls.lock().len() >= calls.min(self.capacity.div_ceil(2))
    }

    pub(super) fn push(&self, call: &RecentCall) {
        if self.filter.as_ref().is_some_and(|filter| !filter(call)) {
            return;
        }
        let call = call.clone();
        let mut calls = self.calls.lock();
        if calls.len() < self.capacity {
            calls.push(call);
        } else {
            self.overflowed.fetch_add(1, Relaxed);
        }
    }

    /// Replaces `batch` with all that is queued, oldest first. The old batch's memory is reused.
    pub fn take_into(&self, batch: &mut Vec<RecentCall>) {
        let last_length = batch.len();
        batch.clear();
        batch.shrink_to(2 * last_length);
        std::mem::swap(&mut *self.calls.lock(), batch);
    }

    /// How many records found it full since this was last asked.
    pub fn take_overflowed(&self) -> u64 {
        self.overflowed.swap(0, Relaxed)
    }
}
