//! The stages of a call, in their order. Each is a file, and all work on one [`Context`].

mod admit;
mod authorise;
mod connect;
mod context;
mod credentials;
mod inspect;
mod prepare;
mod read_ahead;
mod retry;
mod send;
mod stamp;

pub use self::{context::Context, inspect::BodyReader, send::Answered};
use self::{credentials::Credentials, send::Sent, stamp::PendingStamp};
use super::{Failure, RequestBody};
use crate::{admission::Permit, upstream::Tunnel};

/// Takes a call as far as its reply's headers.
pub async fn run(cx: &mut Context<'_>, mut body: RequestBody) -> Result<Answered, Failure> {
    authorise::check_destination(cx)?;
    inspect::inspect(cx, &mut body).await?;
    authorise::authorise(cx)?;
    prepare::prepare(cx, body).await?;
    match attempt(cx).await {
        Err(failure) if cx.is_retry => {
            // Whatever stops the retry, the first attempt was written, so its outcome stands.
            Box::pin(attempt(cx)).await.map_err(|_| failure)
        }
        result => result,
    }
}

/// Writes the call at most once.
async fn attempt(cx: &mut Context<'_>) -> Result<Answered, Failure> {
    // These two can wait or fail, which must not happen while the call holds a permit.
    let mut credentials = Credentials::load(cx).await?;
    let mut stamp = PendingStamp::prepare(cx).await?;

    let mut admitted = admit::admit(cx).await?;
    loop {
        let connected = connect::connect(cx, admitted).await?;
        credentials.add(cx);
        stamp.add(cx).await?;
        match send::send(cx, connected).await? {
            Sent::Answered(answered) => return Ok(answered),
            Sent::Unwritten(unspent) => admitted = unspent,
        }
    }
}

/// Takes a CONNECT as far as its open socket. It has no headers or body to send.
pub async fn run_tunnel(cx: &mut Context<'_>) -> Result<(Tunnel, Permit), Failure> {
    authorise::check_destination(cx)?;
    inspect::read_headers(cx)?;
    authorise::authorise(cx)?;
    let admitted = admit::admit(cx).await?;
    connect::connect_tunnel(cx, admitted).await
}
