use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    runtime::Handle,
};

use super::origin::OriginPool;
use crate::socket::poll_write_pieces;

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

/// A TCP stream that keeps its place under the cap however it is dropped: by a cancelled dial,
/// by TLS, by hyper or by a tunnel.
pub struct Counted {
    place: Option<Place>,
    stream: Option<TcpStream>,
    peer: SocketAddr,
}

impl Counted {
    /// A failure hands the place back, for the next address.
    pub(super) async fn connect(
        place: Place,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<Self, (Option<Place>, io::Error)> {
        // If this future is dropped the peer may have accepted already, so the place lingers.
        let mut counted = Self { place: Some(place), stream: None, peer };
        let connected = tokio::time::timeout(timeout, TcpStream::connect(peer)).await;
        match connected.map_err(io::Error::from).flatten() {
            Ok(stream) => {
                let _ = stream.set_nodelay(true);
                counted.stream = Some(stream);
                Ok(counted)
            }
            Err(error) => Err((counted.place.take(), error)),
        }
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    fn with<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut self.stream {
            Some(stream) => poll(Pin::new(stream)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let (Some(place), Ok(runtime)) = (self.place.take(), Handle::try_current()) else { return };
        let stream = self.stream.take();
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
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_read(cx, buf))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| poll_write_pieces(stream, cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_shutdown(cx))
    }
}
