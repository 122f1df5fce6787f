//! Sending a call at most once.

use http::{Request, Response};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::{Egress, Failure, Target, repeat::Spare, stamp};
use crate::{
    engine::Permit,
    model::Upstream,
    pool::{DialError, Lease, OnWrite, SendError, Upload, UploadProgress, Wanted},
    telemetry::CallRecord,
};

/// What a call holds while its reply streams. The socket is given back before the permit, so
/// that the next call to be admitted finds it.
pub struct Exchange {
    pub lease: Lease,
    pub permit: Permit,
    pub upload: UploadProgress,
}

type Answered = (Response<Incoming>, Box<Exchange>);

/// A failed attempt, and whether the request is there again, since sending it twice is harmless.
type Failed = (Failure, bool);

impl Egress {
    pub(super) async fn exchange(
        &self,
        target: &Target<'_>,
        wanted: &mut Wanted<'_>,
        (head, body): (&mut Request<()>, &mut Upload),
        record: &mut CallRecord,
    ) -> Result<Answered, Failure> {
        self.pool.check_literal(wanted.origin, wanted.trusted).map_err(DialError::from)?;
        match self.attempt(target, wanted, (head, body), record).await {
            Ok(answered) => Ok(answered),
            Err((failure, false)) => Err(failure),
            Err((first_failure, true)) => {
                wanted.fresh = true;
                let repeat = Box::pin(self.attempt(target, wanted, (head, body), record));
                // Whatever stops the repeat, the first attempt was written: its outcome stands.
                repeat.await.map_err(|_| first_failure)
            }
        }
    }

    async fn attempt(
        &self,
        target: &Target<'_>,
        wanted: &Wanted<'_>,
        (head, body): (&mut Request<()>, &mut Upload),
        record: &mut CallRecord,
    ) -> Result<Answered, Failed> {
        let stamp = stamp::Pending::prepare(&self.ids, target, head.headers()).await;
        let mut stamp = stamp.map_err(|error| (error.into(), false))?;
        let mut permit = self.admit(target, record).await.map_err(|f| (f, false))?;
        let mut on_write = spending(&mut permit);
        let patience = target.upstream.map_or(Upstream::DEFAULT_TIMEOUT, |u| u.response_timeout);
        let upload = body.progress();
        loop {
            let lease = self.pool.checkout(wanted).await;
            let mut lease =
                lease.map_err(|error| (Failure::from(error).told_to(&mut permit), false))?;
            let reused = lease.is_reused();
            if !reused && target.client.has_left() {
                return Err((Failure::CallerLeft, false));
            }
            if self.engine.is_paused(&permit) {
                // The vendor asked for a pause while this call was dialling, so it waits like any other.
                lease.keep_socket(Instant::now());
                drop((on_write, permit));
                permit = Box::pin(self.admit(target, record))
                    .await
                    .map_err(|failure| (failure, false))?;
                on_write = spending(&mut permit);
                continue;
            }
            if let Some(stamp) = stamp.take() {
                stamp
                    .apply(target, head.headers_mut())
                    .await
                    .map_err(|error| (error.into(), false))?;
            }
            record.id = target
                .stamp
                .get()
                .map(|id| String::from_utf8_lossy(&id.as_bytes()[..id.len().min(128)]).into());
            let mut spare = reused.then(|| Spare::of(head, body)).flatten();
            permit.sending();
            let failure = match lease.send((head, body), on_write, patience.duration()).await {
                Ok(response) => {
                    permit.answered(response.status().as_u16());
                    self.engine.hear(
                        &mut permit,
                        &target.call,
                        response.status(),
                        response.headers(),
                    );
                    return Ok((response, Box::new(Exchange { lease, permit, upload })));
                }
                Err(SendError::Unwritten { request: Some(unwritten), on_write: unspent })
                    if reused =>
                {
                    let (parts, unsent) = unwritten.into_parts();
                    (*head, *body, on_write) = (Request::from_parts(parts, ()), unsent, unspent);
                    continue;
                }
                Err(SendError::Unwritten { on_write: unspent, .. }) => match spare.take() {
                    Some(spare) => {
                        (*head, on_write) = (spare.restore(target), unspent);
                        continue;
                    }
                    None => Failure::ClosedBeforeWrite,
                },
                Err(SendError::TimedOut) => Failure::NoReplyIn(patience),
                Err(SendError::Broken(_)) if upload.was_broken_by_caller() => Failure::UploadBroke,
                Err(SendError::Broken(error)) => Failure::NoReply(error),
            };
            record.took = Some(permit.admitted().elapsed());
            let was_cut_off = matches!(&failure, Failure::NoReply(error) if !error.is_parse());
            // A kept socket that closes under a call that is then repeated is no fault of the upstream.
            return Err(match spare.filter(|_| was_cut_off && target.stamp.get().is_none()) {
                Some(spare) => {
                    *head = spare.restore(target);
                    (failure, true)
                }
                None => (failure.told_to(&mut permit), false),
            });
        }
    }
}

fn spending(permit: &mut Permit) -> OnWrite {
    permit.take_reservations().map(|places| Box::new(|| places.spend()) as _)
}
