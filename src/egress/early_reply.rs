//! A reply that comes before its call's body has all been sent.
//!
//! After a success the upload goes on, since the upstream may still want it. After a refusal it
//! ends with the reply, as RFC 9112 advises, unless a login needs the socket for its next step.

use std::time::Duration;

use http::Response;
use tokio::time::Instant;

use super::{exchange::Exchange, headers};
use crate::server::Client;

/// Decides whether the upload goes on. Gives whether the caller's connection must close.
pub fn decide<B>(response: &Response<B>, exchange: &mut Exchange, client: &Client) -> bool {
    let holds_login = exchange.lease.owner().is_some();
    if response.status().as_u16() >= 300 && !holds_login {
        return true;
    }
    // A caller that was never told to continue may not send its body at all.
    let may_not_come = exchange.upload.is_awaiting_continue() && !holds_login;
    exchange.upload.proceed();
    exchange.late_upload = Some(client.late_upload());
    may_not_come || headers::has_connection_option(response.headers(), "close")
}

/// Keeps the call's socket and slots until the rest of its body has been sent.
pub fn finish_upload(exchange: Box<Exchange>, idle_timeout: Duration) {
    let busy = exchange.lease.owner().and_then(|owner| owner.mark_busy());
    tokio::spawn(async move {
        exchange.upload.until_ended(idle_timeout).await;
        exchange.end(Instant::now());
        drop(busy);
    });
}
