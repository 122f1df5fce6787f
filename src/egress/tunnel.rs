//! Calls that go on as raw bytes: CONNECT, and Upgrade.

use std::time::Duration;

use http::{Request, Response, header};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;

use super::{Egress, Failure, ReplyBody, Target, headers, reply_body::Held, splice::splice};
use crate::{
    admission::Body,
    config::Upstream,
    metrics::Outcome,
    upstream::{DialError, Wanted},
};

impl Egress {
    /// Opens a tunnel, as one call that is sent when it connects and lasts until it closes.
    pub async fn tunnel(
        &self,
        target: &mut Target<'_>,
        request: &mut Request<()>,
    ) -> Result<(), Failure> {
        let caller_side = hyper::upgrade::on(&mut *request);
        let trusted = target.is_trusted();
        let mut record = self.begin(target, &target.resource(), trusted);
        let open = async {
            target.read_values(request.headers(), Body::Other)?;
            self.pool.check_literal(&target.call.origin, trusted).map_err(DialError::from)?;
            let mut permit = self.admit(target, &mut record).await?;
            let socket = self.pool.tunnel(&Wanted { fresh: true, ..target.wanted(trusted) }).await;
            let socket = socket.map_err(|error| Failure::from(error).told_to(&mut permit))?;
            if let Some(reservations) = permit.take_reservations() {
                reservations.spend();
            }
            (record.took, record.status) = (Some(permit.admitted().elapsed()), Some(200));
            permit.answered(200);
            permit.end_for_breakers();
            Ok((socket, permit))
        };
        let ((lease, socket), permit) = match open.await {
            Ok(opened) => opened,
            Err(failure) => return Err(self.fail(target, record, failure)),
        };
        tokio::spawn(async move {
            if let Ok(caller) = caller_side.await {
                splice(TokioIo::new(caller), socket, Upstream::DEFAULT_TIMEOUT.duration()).await;
                record.end(Outcome::Success);
            }
            drop((lease, permit));
        });
        Ok(())
    }
}

/// Passes on a 101, and then the bytes that follow it.
pub(super) fn upgrade(
    mut response: Response<Incoming>,
    caller_side: OnUpgrade,
    Held { mut exchange, mut record }: Held,
    max_silence: Duration,
) -> Response<ReplyBody> {
    let upstream_side = hyper::upgrade::on(&mut response);
    let protocol = response.headers().get(header::UPGRADE).cloned();
    headers::prepare_response(&mut response);
    if let Some(protocol) = protocol {
        headers::ask_upgrade(response.headers_mut(), protocol);
    }
    record.took = Some(exchange.permit.admitted().elapsed());
    exchange.permit.end_for_breakers();
    tokio::spawn(async move {
        if let Ok((caller, upstream)) = tokio::try_join!(caller_side, upstream_side) {
            splice(TokioIo::new(caller), TokioIo::new(upstream), max_silence).await;
            record.end(Outcome::Success);
        }
        drop(exchange);
    });
    response.map(ReplyBody::bare)
}
