use std::{mem::take, pin::pin, sync::Arc, thread, time::Duration};

use futures_util::future::{Either, select};
use http::{Request, Response};
use hyper::body::Incoming;
use rustls::AlertDescription;
use tokio::time::{Instant, sleep, timeout};

use super::{
    OnWrite, TimedOut, Timeouts, Upload,
    counted::LINGER,
    origin::{Idle, OriginPool},
    socket::Socket,
    spelling::respell,
    tripwire::FirstWrite,
};
use crate::{
    config::SocketTimes,
    socket::{Owner, OwnerRef},
};

pub struct SendOptions<'a> {
    pub on_write: OnWrite,
    pub timeouts: Timeouts,
    /// The names of the headers that Outweir has set, in the case in which to write them.
    pub spellings: &'a [&'a str],
}

/// Why a call got no reply.
pub enum SendError {
    /// Not a byte of it was written, nor will be. `request` is there if it can be sent elsewhere.
    Unwritten {
        request: Option<Box<Request<Upload>>>,
        on_write: OnWrite,
    },
    Broken(hyper::Error),
    TimedOut(TimedOut),
    /// The peer ended the TLS handshake late, and read nothing of the call.
    CertificateRefused(AlertDescription),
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

    pub(super) fn attach(&mut self, socket: Box<Socket>) {
        self.socket = Some(socket);
        self.dialled();
    }

    /// From now on the socket serves only this client connection, and closes with it.
    pub fn bind_to(&mut self, owner: &Owner) {
        if let Some(socket) = &mut self.socket {
            socket.owner = Some(owner.reference());
        }
    }

    pub fn owner(&self) -> Option<&OwnerRef> {
        self.socket.as_ref()?.owner.as_ref()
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
        head: &mut Request<()>,
        body: &mut Upload,
        options: SendOptions<'_>,
    ) -> Result<Response<Incoming>, SendError> {
        let SendOptions { on_write, timeouts, spellings } = options;
        let upload = body.progress();
        let mut request = || take(head).map(|()| take(body));
        let Some(socket) = self.socket.as_deref_mut() else {
            return Err(SendError::Unwritten { request: Some(request().into()), on_write });
        };
        let now = Instant::now();
        upload.begin(&socket.rewrites, now);
        socket.tripwire.arm(FirstWrite { on_write, upload: upload.clone() });
        if !spellings.is_empty() {
            socket.rewrites.on_next_write(respell(spellings));
        }
        let answered = {
            let reply = pin!(socket.sender.try_send_request(request()));
            let timed_out = pin!(timeouts.run(socket.reply_due.as_mut(), &upload, now));
            match select(reply, timed_out).await {
                Either::Left((Ok(response), _)) => Ok(response),
                Either::Left((Err(mut error), _)) => {
                    Err((error.take_message().map(Box::new), SendError::Broken(error.into_error())))
                }
                Either::Right((timed_out, _)) => Err((None, SendError::TimedOut(timed_out))),
            }
        };
        let (request, failure) = match answered {
            Ok(response) => {
                socket.note_reply(&response);
                return Ok(response);
            }
            Err(failed) => failed,
        };
        Err(match (socket.tripwire.revoke(), socket.tripwire.certificate_alert()) {
            (_, Some(alert)) => SendError::CertificateRefused(alert),
            (Some(on_write), None) => SendError::Unwritten { request, on_write },
            (None, None) => failure,
        })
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
