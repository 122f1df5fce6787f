//! The timers that run from a call's write to its reply's headers.

use std::{pin::Pin, time::Duration};

use tokio::time::{Instant, Sleep};

use super::progress::{Side, UploadProgress};

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// How long an upload may stand still.
    pub upload_idle: Duration,
    /// From the end of the upload.
    pub response: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum TimedOut {
    Upload(Side),
    Response,
}

impl Timeouts {
    /// Returns when one has passed. The upload does not wake this; it is looked at when `timer` ends.
    pub async fn run(
        self,
        mut timer: Pin<&mut Sleep>,
        upload: &UploadProgress,
        start: Instant,
    ) -> TimedOut {
        let mut now = start;
        loop {
            let is_whole = upload.is_whole();
            let last_progress = upload.last_progress().unwrap_or(start);
            let due = last_progress + if is_whole { self.response } else { self.upload_idle };
            if due <= now {
                return if is_whole {
                    TimedOut::Response
                } else {
                    TimedOut::Upload(upload.waits_for())
                };
            }
            // The upload may end at any moment, and the reply is due `response` after that.
            timer.as_mut().reset(due.min(now + self.response));
            timer.as_mut().await;
            now = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Which timeout ends a call, and after how many seconds, when a piece of its body arrives
    /// every 5 s for 20 s and `then` follows.
    async fn outcome(then: fn(&UploadProgress)) -> (TimedOut, u64) {
        let timeouts = Timeouts { upload_idle: 10 * SECOND, response: 3 * SECOND };
        let upload = UploadProgress::new();
        let start = Instant::now();
        let caller = async {
            for _ in 0..4 {
                upload.await_caller();
                sleep(5 * SECOND).await;
                upload.received(false);
            }
            then(&upload);
        };
        let timer = pin!(sleep(Duration::ZERO));
        let (timed_out, ()) = tokio::join!(timeouts.run(timer, &upload, start), caller);
        (timed_out, start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn the_response_timeout_starts_when_the_upload_has_been_written() {
        let ends = |upload: &UploadProgress| {
            upload.received(true);
            upload.flushed();
        };
        assert_eq!(outcome(ends).await, (TimedOut::Response, 23));
    }

    #[tokio::test(start_paused = true)]
    async fn an_upload_that_stands_still_is_blamed_on_the_side_that_it_waits_for() {
        assert_eq!(outcome(|it| it.await_caller()).await, (TimedOut::Upload(Side::Caller), 30));
        assert_eq!(outcome(|_| {}).await, (TimedOut::Upload(Side::Upstream), 30));
        assert_eq!(outcome(|it| it.received(true)).await, (TimedOut::Upload(Side::Upstream), 30));
    }
}
