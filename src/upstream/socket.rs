//! One HTTP connection to an upstream, and the rules for using it again.

use std::{net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use http::{Response, StatusCode};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, Sleep, sleep},
};

use super::{
    DialError, Upload, Wanted, counted::Registration, destination, driver::Driver, keep_alive,
    tripwire::Tripwire, wire::Wire,
};
use crate::{
    config::SocketTimes,
    socket::{MAX_HEADERS, Owner, OwnerRef, Rewriter, Rewrites},
};

/// How long a socket waits for the next step of a login before another call may take its place.
const LOGIN_STEP: Duration = Duration::from_secs(1);

/// What lies beneath HTTP.
pub struct Transport {
    pub peer: SocketAddr,
    pub registration: Registration,
    pub is_tls_1_3: bool,
}

/// Its task reads it while it is idle too, and so sees the peer close.
pub struct Socket {
    pub(super) sender: http1::SendRequest<Upload>,
    pub(super) driver: Driver,
    pub(super) tripwire: Tripwire,
    pub(super) rewrites: Rewrites,
    /// Moving one timer on costs less than setting one for each call.
    pub(super) reply_due: Pin<Box<Sleep>>,
    /// When its last call ended, and the times that held for that call.
    pub(super) rested: Option<(Instant, SocketTimes)>,
    /// The only client connection that may use it, once that has logged in on it.
    pub(super) owner: Option<OwnerRef>,
    was_challenged: bool,
    announced_idle_limit: Duration,
    tls: Option<Arc<ClientConfig>>,
    is_public: bool,
    opened: Instant,
}

impl Socket {
    pub(super) async fn open(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        transport: Transport,
        wanted: &Wanted<'_>,
    ) -> Result<Box<Self>, DialError> {
        let tripwire = Tripwire::default();
        let rewrites = Rewrites::default();
        let wire = Wire::new(stream, tripwire.clone(), transport.is_tls_1_3);
        // Untidy replies are read as common clients read them, and are passed on well formed.
        let handshake = http1::Builder::new()
            .preserve_header_case(true)
            .max_headers(MAX_HEADERS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(Rewriter::new(wire, rewrites.clone())));
        let (sender, connection) =
            handshake.await.map_err(|error| DialError::Connect(std::io::Error::other(error)))?;
        Ok(Box::new(Self {
            sender,
            driver: Driver::spawn(Box::pin(connection.with_upgrades()), transport.registration),
            tripwire,
            rewrites,
            reply_due: Box::pin(sleep(Duration::ZERO)),
            rested: None,
            owner: None,
            was_challenged: false,
            announced_idle_limit: Duration::MAX,
            tls: wanted.tls.cloned(),
            is_public: destination::is_public(transport.peer.ip()),
            opened: Instant::now(),
        }))
    }

    pub(super) fn note_reply<B>(&mut self, reply: &Response<B>) {
        self.was_challenged = reply.status() == StatusCode::UNAUTHORIZED;
        if let Some(limit) = keep_alive::idle_limit(reply) {
            self.announced_idle_limit = limit;
        }
    }

    pub fn fits(&self, wanted: &Wanted<'_>) -> bool {
        !wanted.fresh
            && (self.owner.is_none() || wanted.owner.is_some_and(|owner| self.belongs_to(owner)))
            && (wanted.trusted || self.is_public)
            && self.tls.as_ref().map(Arc::as_ptr) == wanted.tls.map(Arc::as_ptr)
    }

    pub fn belongs_to(&self, owner: &Owner) -> bool {
        self.owner.as_ref().is_some_and(|own| own.is(owner))
    }

    /// Whether its owner is likely to send the next step of a login at any moment.
    pub fn is_mid_login(&self, now: Instant) -> bool {
        self.was_challenged
            && self.owner.as_ref().is_some_and(|owner| !owner.is_gone())
            && self.rested.is_some_and(|(at, _)| now < at + LOGIN_STEP)
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.sender.is_closed()
            || self.owner.as_ref().is_some_and(OwnerRef::is_gone)
            || self.rested.is_some_and(|(_, times)| self.has_outlived(times, now))
    }

    /// A login would be lost with its socket, so only idleness ends one that has an owner.
    pub(super) fn has_outlived(&self, times: SocketTimes, now: Instant) -> bool {
        let idle_limit = times.idle.min(self.announced_idle_limit);
        (self.owner.is_none() && now >= self.opened + times.lifetime)
            || self.rested.is_some_and(|(at, _)| now >= at + idle_limit)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.tripwire.revoke();
    }
}
