use tokio::time::Instant;

use crate::traffic::CallRecord;

/// Records the wait of a call that is cancelled in a queue, and so is never told how long it was.
pub struct Queued<'a> {
    record: Option<&'a mut CallRecord>,
    since: Instant,
}

impl<'a> Queued<'a> {
    pub fn new(record: &'a mut CallRecord) -> Self {
        Self { record: Some(record), since: Instant::now() }
    }

    pub async fn until<T>(mut self, admission: impl Future<Output = T>) -> T {
        let decision = admission.await;
        self.record = None;
        decision
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if let Some(record) = &mut self.record {
            record.waited(self.since.elapsed());
        }
    }
}
