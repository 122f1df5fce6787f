use std::{
    net::SocketAddr,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_rustls::TlsAcceptor;

use super::*;

/// An upstream on loopback that counts its sockets and keeps what it is sent.
pub struct Mock {
    pub address: SocketAddr,
    scheme: &'static str,
    log: Arc<Log>,
    _accepting: JoinSet<()>,
}

#[derive(Default)]
struct Log {
    sockets: Mutex<SocketCounts>,
    requests: Mutex<Vec<Message>>,
    released: watch::Sender<bool>,
}

#[derive(Default)]
struct SocketCounts {
    open: usize,
    most_open: usize,
    accepted: usize,
}

/// One accepted socket. It is counted as closed just before it closes, never after.
pub struct Socket {
    open: Open,
    peer: Peer,
    /// How many were accepted before it.
    pub number: usize,
}

struct Open(Arc<Log>);

/// For each socket's number, how many milliseconds its handshake stalls.
type StallMs = fn(usize) -> u64;

impl Mock {
    /// Answers `ok`. A path with `hold` in it waits for [`Self::release`], one that ends in
    /// `status/N` gets that status, and one with `break` in it gets half a body.
    pub async fn start() -> Self {
        Self::with(Socket::answer_all).await
    }

    pub async fn with<F>(serve: impl Fn(Socket) -> F + std::marker::Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + std::marker::Send + 'static,
    {
        Self::listen(None, serve).await
    }

    pub async fn listen<F>(
        tls: Option<(TlsAcceptor, StallMs)>,
        serve: impl Fn(Socket) -> F + std::marker::Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + std::marker::Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let log = Arc::<Log>::default();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let shared = log.clone();
        let serve = Arc::new(serve);
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            let mut sockets = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (open, number) = Open::new(&shared);
                let tls = tls.clone();
                let serve = serve.clone();
                sockets.spawn(async move {
                    let peer = match tls {
                        None => Peer::new(stream),
                        Some((acceptor, stall_ms)) => {
                            pause(stall_ms(number)).await;
                            match acceptor.accept(stream).into_fallible().await {
                                Ok(stream) => Peer::new(stream),
                                Err(_failed) => return drop(open),
                            }
                        }
                    };
                    serve(Socket { open, peer, number }).await;
                });
            }
        });
        Self { address, scheme, log, _accepting: accepting }
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    pub fn release(&self) {
        self.log.released.send_replace(true);
    }

    pub fn requests(&self) -> Vec<Message> {
        self.log.requests.lock().clone()
    }

    pub fn last(&self) -> Message {
        self.requests().pop().unwrap()
    }

    pub fn count(&self) -> usize {
        self.log.requests.lock().len()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().iter().map(|request| request.second_word().to_owned()).collect()
    }

    pub fn open(&self) -> usize {
        self.log.sockets.lock().open
    }

    pub fn most_open(&self) -> usize {
        self.log.sockets.lock().most_open
    }

    pub fn accepted(&self) -> usize {
        self.log.sockets.lock().accepted
    }

    pub async fn until_count(&self, requests: usize) {
        eventually(&format!("the mock has {requests} requests"), async || self.count() == requests)
            .await;
    }

    pub async fn until_open(&self, sockets: usize) {
        eventually(&format!("the mock has {sockets} sockets"), async || self.open() == sockets)
            .await;
    }

    /// Checks the calls that came since `began`, before which none of them was sent. At most `limit`
    /// may have come in any nine tenths of a second, and at most `limit` for each whole second
    /// begun since then. The second check needs no tolerance, so it also finds a small excess.
    #[track_caller]
    pub fn assert_keeps_to(&self, limit: usize, began: Instant) {
        assert!(self.most_in_a_second() <= limit, "{} in a second", self.most_in_a_second());
        let requests = self.requests();
        let mut times =
            Vec::from_iter(requests.iter().filter_map(|it| it.at.checked_duration_since(began)));
        times.sort();
        for (before, time) in times.into_iter().enumerate() {
            assert!(before / limit <= time.as_secs() as usize, "{} calls in {time:?}", before + 1);
        }
    }

    /// The mock reads a call a little after it is written, so this counts nine tenths of a second.
    pub fn most_in_a_second(&self) -> usize {
        let times: Vec<_> = self.requests().iter().map(|request| request.at).collect();
        let within = |start: &Instant| {
            times
                .iter()
                .filter(|at| (*start..*start + Duration::from_millis(900)).contains(*at))
                .count()
        };
        times.iter().map(within).max().unwrap()
    }
}

impl Socket {
    pub async fn request(&mut self) -> Option<Message> {
        let request = self.peer.message().await?;
        self.open.0.requests.lock().push(request.clone());
        Some(request)
    }

    /// Waits for [`Mock::release`]. False if the gateway closes the socket first.
    pub async fn hold(&mut self) -> bool {
        let mut released = self.open.0.released.subscribe();
        tokio::select! {
            _ = async { released.wait_for(|released| *released).await.is_ok() } => true,
            () = self.peer.until_closed() => false,
        }
    }

    pub async fn answer_all(mut self) {
        while let Some(request) = self.request().await {
            if request.line.contains("hold") && !self.hold().await {
                return;
            }
            if request.line.contains("break") {
                self.write("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nok").await;
                return;
            }
            let status = request
                .second_word()
                .split_once("status/")
                .map_or(200, |(_, status)| status.parse().unwrap());
            self.reply(status, "", "ok").await;
        }
    }
}

impl Deref for Socket {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}

impl DerefMut for Socket {
    fn deref_mut(&mut self) -> &mut Peer {
        &mut self.peer
    }
}

impl Open {
    fn new(log: &Arc<Log>) -> (Self, usize) {
        let mut sockets = log.sockets.lock();
        sockets.open += 1;
        sockets.most_open = sockets.most_open.max(sockets.open);
        sockets.accepted += 1;
        (Self(log.clone()), sockets.accepted - 1)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.sockets.lock().open -= 1;
    }
}
