use std::{
    io::{self, IoSlice},
    net::IpAddr,
    pin::Pin,
    sync::{Arc, OnceLock, Weak},
    task::{Context, Poll, Waker},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::Instant,
};

use super::{ClientLimits, Thread};
use crate::socket::{Owner, Rewrites, poll_write_pieces, set_options};

/// One accepted connection. It keeps its seat until the last user, a tunnel perhaps, lets go.
pub struct Client {
    pub address: IpAddr,
    pub(super) state: Mutex<State>,
    pub(super) rewrites: Rewrites,
    owner: OnceLock<Owner>,
    _seat: Seat,
}

/// While this lives, what the client sends is the body of a call that has had its reply.
pub struct LateUpload {
    _alive: Arc<()>,
}

/// Counts a connection under its port's cap, and on its thread.
type Seat = (OwnedSemaphorePermit, Option<Thread>);

pub(super) struct State {
    pub stream: TcpStream,
    pub phase: Phase,
    pub order: Order,
    pub task: Option<Waker>,
    /// Whether the present request is HTTP/1.0, whose reply may end only by closing.
    pub legacy: bool,
    write_blocked: Since,
    late_upload: Weak<()>,
}

/// When a patrol first saw a condition. The patrol notes the time, so that calls need not.
pub(super) type Since = Option<Option<Instant>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle(Option<Instant>),
    SendingHead(Option<Instant>),
    Busy,
    Upgraded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Serve,
    Finish,
    Cut,
}

impl Client {
    pub(super) fn new(stream: TcpStream, address: IpAddr, seat: Seat) -> Self {
        set_options(&stream);
        let state = State {
            stream,
            phase: Phase::SendingHead(None),
            order: Order::Serve,
            task: None,
            legacy: false,
            write_blocked: None,
            late_upload: Weak::new(),
        };
        Self {
            address: address.to_canonical(),
            state: Mutex::new(state),
            rewrites: Rewrites::default(),
            owner: OnceLock::new(),
            _seat: seat,
        }
    }

    /// `None` until it has logged in to an upstream's socket.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner.get()
    }

    pub fn become_owner(&self) -> &Owner {
        self.owner.get_or_init(Owner::default)
    }

    pub fn late_upload(&self) -> LateUpload {
        let alive = Arc::new(());
        self.state.lock().late_upload = Arc::downgrade(&alive);
        LateUpload { _alive: alive }
    }

    /// Whether the client has hung up. Hyper cannot see that behind a body that is still unread.
    pub fn has_left(&self) -> bool {
        let state = self.state.lock();
        let ready = state.stream.ready(Interest::READABLE).now_or_never();
        ready.is_some_and(|ready| ready.map_or(true, |ready| ready.is_read_closed()))
    }

    pub(super) fn finish(&self) {
        self.state.lock().command(Order::Finish);
    }

    pub(super) fn cut_if_slow(&self, limits: &ClientLimits, now: Instant) {
        let state = &mut *self.state.lock();
        let overdue = |since: &mut Option<Instant>, limit| now - *since.get_or_insert(now) >= limit;
        let slow = match &mut state.phase {
            Phase::Idle(since) => overdue(since, limits.idle_timeout),
            Phase::SendingHead(since) => overdue(since, limits.head_timeout),
            Phase::Busy => state
                .write_blocked
                .as_mut()
                .is_some_and(|since| overdue(since, limits.idle_timeout)),
            Phase::Upgraded => false,
        };
        if slow {
            state.command(Order::Cut);
        }
    }
}

impl State {
    fn command(&mut self, order: Order) {
        self.order = order;
        self.task.iter().for_each(Waker::wake_by_ref);
    }

    fn write(
        &mut self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let written = write(Pin::new(&mut self.stream));
        self.write_blocked = written.is_pending().then(|| self.write_blocked.flatten());
        written
    }
}

/// The client's socket, noting what the patrol needs to know.
pub(super) struct ClientIo(pub Arc<Client>);

impl AsyncRead for ClientIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.0.state.lock();
        let read = Pin::new(&mut state.stream).poll_read(cx, buf);
        if read.is_ready() && matches!(state.phase, Phase::Idle(_)) {
            let is_body = state.late_upload.strong_count() > 0;
            state.phase = if is_body { Phase::Idle(None) } else { Phase::SendingHead(None) };
        }
        read
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.state.lock().write(|stream| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.state.lock().write(|stream| poll_write_pieces(stream, cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.state.lock().stream).poll_shutdown(cx)
    }
}
