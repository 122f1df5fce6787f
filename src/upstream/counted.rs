use std::{
    future::poll_fn,
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    runtime::Handle,
};

use super::origin::OriginPool;
use crate::socket::{poll_write_pieces, set_options};

/// How long a closed socket still counts, unless the peer closes its end sooner.
pub const LINGER: Duration = Duration::from_millis(250);

/// One of an origin's sockets, from before the dial until the peer has let go.
pub struct Place(Arc<OriginPool>);

impl Place {
    pub fn new(home: Arc<OriginPool>) -> Self {
        Self(home)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.closed();
    }
}

/// A TCP stream, and with it the thread whose runtime hears of its events.
#[derive(Clone, Default)]
pub struct Registration(Arc<Mutex<Option<TcpStream>>>);

impl Registration {
    pub fn move_here(&self) -> io::Result<()> {
        let mut stream = self.0.lock();
        *stream = stream.take().map(|it| TcpStream::from_std(it.into_std()?)).transpose()?;
        Ok(())
    }

    pub async fn writable(&self) -> io::Result<()> {
        poll_fn(|cx| self.with(|stream| stream.poll_write_ready(cx))).await
    }

    fn with<T>(
        &self,
        poll: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut *self.0.lock() {
            Some(stream) => poll(Pin::new(stream)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

/// A TCP stream that keeps its place under the cap however it is dropped: by a cancelled dial,
/// by TLS, by hyper or by a tunnel.
pub struct Counted {
    place: Option<Place>,
    stream: Registration,
    peer: SocketAddr,
}

impl Counted {
    /// One that is yet to connect. If it is dropped the peer may have accepted, so its place lingers.
    pub(super) fn new(place: Place, peer: SocketAddr) -> Self {
        Self { place: Some(place), stream: Registration::default(), peer }
    }

    pub(super) fn connected(self, stream: TcpStream) -> Self {
        set_options(&stream);
        *self.stream.0.lock() = Some(stream);
        self
    }

    /// Takes the place back from one that did not connect.
    pub(super) fn into_place(mut self) -> Option<Place> {
        self.place.take()
    }

    /// Another place at the same origin, if its cap has room.
    pub(super) fn spare_place(&self) -> Option<Place> {
        self.place.as_ref()?.0.spare_place()
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub(super) fn registration(&self) -> Registration {
        self.stream.clone()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let stream = self.stream.0.lock().take();
        let (Some(place), Ok(runtime)) = (self.place.take(), Handle::try_current()) else { return };
        runtime.spawn(async move {
            let _ = tokio::time::timeout(LINGER, until_peer_closes(stream)).await;
            drop(place);
        });
    }
}

async fn until_peer_closes(stream: Option<TcpStream>) {
    let Some(mut stream) = stream else { return std::future::pending().await };
    let _ = stream.shutdown().await;
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}

impl AsyncRead for Counted {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream.with(|stream| stream.poll_read(cx, buf))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream.with(|stream| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.with(|stream| poll_write_pieces(stream, cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.with(|stream| stream.poll_shutdown(cx))
    }
}
