//! Accepts HTTP/1.1 connections for either port, holds clients to limits, and drains.

mod certificate;
mod client;
mod connection;
mod rejection;
mod threads;

use std::{
    error::Error,
    io::{self, Write},
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

pub use certificate::{Certificate, CertificateError, TlsFiles};
pub use client::{Client, LateUpload};
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
pub use threads::Threads;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use self::threads::Thread;
use crate::socket::MAX_HEADERS;

/// The most bytes in a request line and its headers.
pub const MAX_HEAD_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ClientLimits {
    pub max_connections: u32,
    /// From a request's first byte, or from connecting, to the end of its headers.
    pub head_timeout: Duration,
    /// How long a client may leave a connection unused, or a reply unread. Longer than clients
    /// keep idle sockets, so that they close first and never write into a closing one.
    pub idle_timeout: Duration,
}

impl ClientLimits {
    pub fn with_connections(max_connections: u32) -> Self {
        Self {
            max_connections,
            head_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(600),
        }
    }
}

/// Answers the requests on a port.
pub trait Handler: Send + Sync + 'static {
    type Body: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + Unpin + 'static;

    /// The head is lent, since each future that owned it would keep a copy of it.
    fn handle(
        &self,
        head: &mut Request<()>,
        body: Incoming,
        client: &Client,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// The open connections of one port.
pub struct Clients {
    limits: ClientLimits,
    seats: Arc<Semaphore>,
    open: Mutex<Vec<Weak<Client>>>,
    certificate: Option<Arc<Certificate>>,
    threads: Vec<Thread>,
}

impl Clients {
    pub fn new(limits: ClientLimits) -> Self {
        let seats = Arc::new(Semaphore::new(limits.max_connections as usize));
        Self { limits, seats, open: Mutex::default(), certificate: None, threads: Vec::new() }
    }

    /// With a certificate, the port speaks only TLS.
    pub fn with_tls(self, certificate: Option<Arc<Certificate>>) -> Self {
        Self { certificate, ..self }
    }

    /// Each connection goes to the thread that has the fewest.
    pub fn on(self, threads: &Threads) -> Self {
        Self { threads: threads.each(), ..self }
    }

    /// Runs until dropped, which closes the listener and leaves its connections open.
    pub async fn accept<H: Handler>(&self, listener: TcpListener, handler: Arc<H>) {
        // One look at every client each second costs less than a timer for every request.
        let mut patrol = tokio::time::interval(self.limits.head_timeout / 10);
        loop {
            tokio::select! {
                _ = patrol.tick() => self.cut_slow_clients(),
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => match self.seats.clone().try_acquire_owned() {
                        Ok(seat) => {
                            if let Err(error) = self.spawn(stream, peer.ip(), seat, handler.clone()) {
                                tracing::warn!(%error, "could not accept a connection");
                            }
                        }
                        // A reply would take a handshake, which is the cost that the cap bounds.
                        Err(_) if self.certificate.is_some() => drop(stream),
                        Err(_) => turn_away(stream, self.limits.max_connections),
                    },
                    Err(error) => {
                        // Out of descriptors, most likely: trying again at once would spin.
                        tracing::warn!(%error, "could not accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    }

    /// Closes each connection once its present call has ended. False if some outlast `patience`.
    pub async fn drain(&self, patience: Duration) -> bool {
        self.open.lock().iter().filter_map(Weak::upgrade).for_each(|client| client.finish());
        let all_seats = self.seats.acquire_many(self.limits.max_connections);
        tokio::time::timeout(patience, all_seats).await.is_ok()
    }

    fn spawn<H: Handler>(
        &self,
        mut stream: TcpStream,
        address: IpAddr,
        seat: OwnedSemaphorePermit,
        handler: Arc<H>,
    ) -> io::Result<()> {
        let thread = self.threads.iter().min_by_key(|thread| Arc::strong_count(thread));
        let _there = thread.map(|thread| thread.enter());
        if self.threads.len() > 1 {
            stream = TcpStream::from_std(stream.into_std()?)?;
        }
        let client = Arc::new(Client::new(stream, address, (seat, thread.cloned())));
        self.open.lock().push(Arc::downgrade(&client));
        match &self.certificate {
            Some(tls) => tokio::spawn(connection::serve_tls(client, handler, tls.acceptor())),
            None => tokio::spawn(connection::serve_plain(client, handler)),
        };
        Ok(())
    }

    fn cut_slow_clients(&self) {
        let now = Instant::now();
        let patrol =
            |client: &Weak<Client>| client.upgrade().inspect(|c| c.cut_if_slow(&self.limits, now));
        self.open.lock().retain(|client| patrol(client).is_some());
    }
}

/// Answers without reading and without a task, so that a flood of connections costs little.
fn turn_away(stream: TcpStream, most: u32) {
    if let Ok(mut stream) = stream.into_std() {
        let _ = stream.write_all(&rejection::too_many_connections(most));
        // Closing on unread bytes would reset the connection, and could lose the reply.
        let _ = std::io::Read::read(&mut stream, &mut [0; 8192]);
    }
}
