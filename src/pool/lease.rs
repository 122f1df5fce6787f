use std::{
    mem::take,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    thread,
    time::Duration,
};

use futures_util::future::{Either, select};
use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, Sleep, sleep, timeout},
};

use super::{
    DialError, OnWrite, Upload, Wanted,
    counted::{LINGER, Registration},
    destination,
    driver::Driver,
    origin::{Idle, OriginPool},
    wire::{Tripwire, Wire},
};
use crate::model::SocketTimes;

/// An HTTP connection. Its task reads it while it is idle too, and so sees the peer close.
pub struct Socket {
    sender: http1::SendRequest<Upload>,
    driver: Driver,
    tripwire: Tripwire,
    tls: Option<Arc<ClientConfig>>,
    is_public: bool,
    opened: Instant,
    /// When its last call ended, and the times that held for that call.
    rested: Option<(Instant, SocketTimes)>,
    /// Moving one timer on costs less than setting one for each call.
    reply_due: Pin<Box<Sleep>>,
}

impl Socket {
    pub fn fits(&self, wanted: &Wanted<'_>) -> bool {
        !wanted.fresh
            && (wanted.trusted || self.is_public)
            && self.tls.as_ref().map(Arc::as_ptr) == wanted.tls.map(Arc::as_ptr)
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.sender.is_closed()
            || self.rested.is_some_and(|(_, times)| self.has_outlived(times, now))
    }

    fn has_outlived(&self, times: SocketTimes, now: Instant) -> bool {
        now >= self.opened + times.lifetime
            || self.rested.is_some_and(|(at, _)| now >= at + times.idle)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.tripwire.revoke();
    }
}

/// Why a call got no reply.
pub enum SendError {
    /// Not a byte of it was written, nor will be. `request` is there if it can be sent elsewhere.
    Unwritten {
        request: Option<Box<Request<Upload>>>,
        on_write: OnWrite,
    },
    Broken(hyper::Error),
    TimedOut,
}

/// A call's hold on a socket. Dropping it closes the socket; [`Self::keep_socket`] does not.
pub struct Lease {
    home: Arc<OriginPool>,
    socket: Option<Box<Socket>>,
    times: SocketTimes,
    dialling: bool,
    keep: bool,
}

impl Lease {
    pub(super) fn new(
        home: Arc<OriginPool>,
        socket: Option<Box<Socket>>,
        times: SocketTimes,
    ) -> Self {
        Self { home, dialling: socket.is_none(), socket, times, keep: false }
    }

    pub(super) fn dialled(&mut self) {
        if take(&mut self.dialling) {
            self.home.dialled(self.socket.as_ref().map(|socket| socket.driver.task.clone()));
        }
    }

    pub(super) async fn speak_http<S>(
        &mut self,
        stream: S,
        (peer, registration): (SocketAddr, Registration),
        wanted: &Wanted<'_>,
    ) -> Result<(), DialError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let tripwire = Tripwire::default();
        let wire = TokioIo::new(Wire { stream, tripwire: tripwire.clone() });
        let handshake = http1::handshake(wire).await;
        let (sender, connection) =
            handshake.map_err(|e| DialError::Connect(std::io::Error::other(e)))?;
        self.socket = Some(Box::new(Socket {
            sender,
            driver: Driver::spawn(Box::pin(connection.with_upgrades()), registration),
            tripwire,
            tls: wanted.tls.cloned(),
            is_public: destination::is_public(peer.ip()),
            opened: Instant::now(),
            rested: None,
            reply_due: Box::pin(sleep(Duration::ZERO)),
        }));
        self.dialled();
        Ok(())
    }

    /// For a socket that was idle. Its task may be on another thread, or still finishing the last call.
    pub(super) async fn is_usable(&mut self) -> bool {
        let Some(socket) = &mut self.socket else { return false };
        if socket.has_outlived(self.times, Instant::now()) {
            return false;
        }
        let is_here = socket.driver.thread == thread::current().id();
        if is_here && socket.sender.is_ready() {
            return true;
        }
        let ready = async {
            if !is_here {
                socket.driver.move_here().await.ok()?;
                self.home.moved(socket.driver.task.clone());
                socket.reply_due.set(sleep(Duration::ZERO));
            }
            socket.sender.ready().await.ok()
        };
        Box::pin(timeout(LINGER, ready)).await == Ok(Some(()))
    }

    /// Whether an earlier call used the socket, which the peer may then have been closing.
    pub fn is_reused(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.rested.is_some())
    }

    /// Takes the request.
    pub async fn send(
        &mut self,
        (head, body): (&mut Request<()>, &mut Upload),
        on_write: OnWrite,
        patience: Duration,
    ) -> Result<Response<Incoming>, SendError> {
        let mut request = || take(head).map(|()| take(body));
        let Some(socket) = self.socket.as_deref_mut() else {
            return Err(SendError::Unwritten { request: Some(request().into()), on_write });
        };
        socket.tripwire.arm(on_write);
        socket.reply_due.as_mut().reset(Instant::now() + patience);
        let reply = pin!(socket.sender.try_send_request(request()));
        let (request, failure) = match select(reply, socket.reply_due.as_mut()).await {
            Either::Left((Ok(response), _)) => return Ok(response),
            Either::Left((Err(mut error), _)) => {
                (error.take_message().map(Box::new), SendError::Broken(error.into_error()))
            }
            Either::Right(_) => (None, SendError::TimedOut),
        };
        Err(socket
            .tripwire
            .revoke()
            .map_or(failure, |on_write| SendError::Unwritten { request, on_write }))
    }

    /// Ends the lease of a call whose request and reply were both whole.
    pub fn keep_socket(mut self, now: Instant) {
        if let Some(socket) = &mut self.socket {
            socket.rested = Some((now, self.times));
            self.keep = !socket.is_spent(now);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.dialled();
        let kept = self.socket.take().filter(|_| self.keep);
        self.home.give_back(kept.and_then(|socket| {
            Some(Idle { thread: socket.driver.thread, since: socket.rested?.0, socket })
        }));
    }
}
