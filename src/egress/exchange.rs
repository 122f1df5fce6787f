//! Sending a call at most once.

use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Egress, Failure, Target, headers, repeat::Spare, stamp};
use crate::{
    admission::Permit,
    config::{ConfigDuration, Upstream},
    server::LateUpload,
    traffic::CallRecord,
    upstream::{
        DialError, Lease, OnWrite, SendError, SendOptions, Side, TimedOut, Timeouts, Upload,
        UploadProgress, Wanted,
    },
};

/// How long a call steps aside for another's login, and how often before it takes the socket.
const YIELD_FOR: Duration = Duration::from_millis(20);
const MAX_YIELDS: u32 = 50;

/// What a call holds while its reply streams. The socket is given back before the permit, so
/// that the next call to be admitted finds it.
pub struct Exchange {
    pub lease: Lease,
    pub permit: Permit,
    pub upload: UploadProgress,
    /// Is set if the upload goes on although the reply has come.
    pub late_upload: Option<LateUpload>,
}

impl Exchange {
    pub fn end(self, now: Instant) {
        if self.upload.is_whole() {
            self.lease.keep_socket(now);
        } else {
            drop(self.lease);
        }
        drop(self.permit);
    }
}

/// Keeps the time spent waiting for the caller from the breakers, even if the call is cancelled.
struct ExcludeCallerTime<'a> {
    permit: &'a mut Permit,
    upload: &'a UploadProgress,
}

impl Drop for ExcludeCallerTime<'_> {
    fn drop(&mut self) {
        self.permit.waited_for_caller(self.upload.caller_time());
    }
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
        if let Some(owner) = wanted.owner {
            Box::pin(owner.until_socket_is_free()).await;
        }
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
        wanted: &mut Wanted<'_>,
        (head, body): (&mut Request<()>, &mut Upload),
        record: &mut CallRecord,
    ) -> Result<Answered, Failed> {
        let stamp = stamp::Pending::prepare(&self.ids, target, head.headers()).await;
        let mut stamp = stamp.map_err(|error| (error.into(), false))?;
        let mut permit = self.admit(target, record).await.map_err(|f| (f, false))?;
        let mut on_write = spending(&mut permit);
        let response_timeout =
            target.upstream.map_or(Upstream::DEFAULT_TIMEOUT, |u| u.response_timeout);
        let read_timeout = target.upstream.map_or(Upstream::DEFAULT_TIMEOUT, |u| u.read_timeout);
        let timeouts = Timeouts {
            upload_idle: read_timeout.duration(),
            response: response_timeout.duration(),
        };
        let mut spellings = SmallVec::<[&str; 4]>::new();
        spellings.extend(target.upstream.iter().flat_map(|u| u.headers.keys()).map(String::as_str));
        spellings.extend(stamp.as_ref().map(stamp::Pending::spelling));
        let upload = body.progress();
        let mut yields = 0;
        loop {
            wanted.yields_to_logins = yields < MAX_YIELDS;
            let mut lease = match self.pool.checkout(wanted).await {
                Ok(lease) => lease,
                Err(DialError::LoginsInProgress) => {
                    // The login's next step may be waiting for the very slot that this call holds.
                    drop((on_write, permit));
                    yields += 1;
                    Box::pin(tokio::time::sleep(YIELD_FOR)).await;
                    permit = Box::pin(self.admit(target, record))
                        .await
                        .map_err(|failure| (failure, false))?;
                    on_write = spending(&mut permit);
                    continue;
                }
                Err(error) => return Err((Failure::from(error).told_to(&mut permit), false)),
            };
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
            if headers::logs_in_socket(head.headers()) {
                lease.bind_to(target.client.become_owner());
            }
            permit.sending();
            let was_sent = std::mem::replace(&mut record.is_sent, true);
            let sent = {
                let _excluded = ExcludeCallerTime { permit: &mut permit, upload: &upload };
                lease
                    .send(head, body, SendOptions { on_write, timeouts, spellings: &spellings })
                    .await
            };
            if matches!(sent, Err(SendError::Unwritten { .. })) {
                record.is_sent = was_sent;
            }
            let failure = match sent {
                Ok(response) => {
                    if !gave_up_on_caller(response.status(), &upload) {
                        permit.answered(response.status().as_u16());
                    }
                    self.engine.hear(
                        &mut permit,
                        &target.call,
                        response.status(),
                        response.headers(),
                    );
                    let exchange = Exchange { lease, permit, upload, late_upload: None };
                    return Ok((response, Box::new(exchange)));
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
                Err(SendError::CertificateRefused(alert)) => {
                    DialError::ClientCertificate(alert).into()
                }
                Err(SendError::TimedOut(which)) => {
                    timeout_failure(which, response_timeout, read_timeout)
                }
                Err(SendError::Broken(error)) => break_failure(error, &upload),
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

/// Such a reply says nothing of the upstream's health.
fn gave_up_on_caller(status: StatusCode, upload: &UploadProgress) -> bool {
    (status == StatusCode::REQUEST_TIMEOUT || status.is_server_error()) && upload.is_caller_behind()
}

fn timeout_failure(
    which: TimedOut,
    response_timeout: ConfigDuration,
    read_timeout: ConfigDuration,
) -> Failure {
    match which {
        TimedOut::Response => Failure::NoReplyIn(response_timeout),
        TimedOut::Upload(Side::Caller) => Failure::UploadStalled(read_timeout),
        TimedOut::Upload(Side::Upstream) => Failure::UploadUnread(read_timeout),
    }
}

fn break_failure(error: hyper::Error, upload: &UploadProgress) -> Failure {
    if upload.was_broken_by_caller() {
        Failure::UploadBroke
    } else if upload.is_caller_behind() && !error.is_parse() {
        Failure::UploadTooSlow
    } else {
        Failure::NoReply(error)
    }
}

fn spending(permit: &mut Permit) -> OnWrite {
    permit.take_reservations().map(|places| Box::new(|| places.spend()) as _)
}
