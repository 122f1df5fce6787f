//! An upstream's socket as hyper sees it, above TLS.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{error::certificate_alert, first_write::WriteState, progress::UploadProgress};

/// A wrapper that reports a call's writes, and keeps a failed write from hiding a reply.
///
/// An upstream may answer an upload early and close. The next write then fails while the reply is
/// still unread, and hyper would give up. So writes are discarded until the reading has ended too.
pub struct Wire<S> {
    stream: S,
    write_state: WriteState,
    /// The upload that is being written, if any.
    upload: UploadProgress,
    /// Under TLS 1.3 the server judges our certificate after our side of the handshake has ended.
    may_refuse_handshake: bool,
    has_write_failed: bool,
    has_read_ended: bool,
}

impl<S> Wire<S> {
    pub fn new(stream: S, write_state: WriteState, is_tls_1_3: bool) -> Self {
        Self {
            stream,
            write_state,
            upload: UploadProgress::default(),
            may_refuse_handshake: is_tls_1_3,
            has_write_failed: false,
            has_read_ended: false,
        }
    }

    fn note_write_failure(&mut self) {
        self.has_write_failed = true;
        self.upload.cut_off();
    }

    fn discard<T>(&self, success: T) -> Poll<io::Result<T>> {
        Poll::Ready(if self.has_read_ended {
            Err(io::ErrorKind::BrokenPipe.into())
        } else {
            Ok(success)
        })
    }

    /// Hyper still notices a reply that is shorter than it says, so these can count as a close.
    fn is_close(&self, error: &io::Error) -> bool {
        match error.kind() {
            // Many servers close without TLS's `close_notify`.
            io::ErrorKind::UnexpectedEof => true,
            // A close with a part of the upload unread arrives as a reset.
            io::ErrorKind::ConnectionReset => self.upload.has_body(),
            _ => false,
        }
    }
}

impl<S> Drop for Wire<S> {
    fn drop(&mut self) {
        self.upload.cut_off();
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        self.has_read_ended = buf.filled().len() == before;
        let may_refuse_handshake = std::mem::take(&mut self.may_refuse_handshake);
        let Err(error) = read else { return Poll::Ready(Ok(())) };
        if may_refuse_handshake && let Some(alert) = certificate_alert(&error) {
            self.write_state.note_certificate_alert(alert);
        }
        Poll::Ready(if self.is_close(&error) { Ok(()) } else { Err(error) })
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.has_write_failed {
            let first_write = self.write_state.before_write()?;
            let written = Pin::new(&mut self.stream).poll_write_vectored(cx, pieces);
            if let Some(first_write) = first_write {
                self.upload = first_write.upload;
                if let Some(hook) = first_write.hook {
                    hook();
                }
            }
            match ready!(written) {
                Ok(count) => {
                    self.upload.written();
                    return Poll::Ready(Ok(count));
                }
                Err(_) => self.note_write_failure(),
            }
        }
        self.discard(pieces.iter().map(|piece| piece.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.has_write_failed {
            match ready!(Pin::new(&mut self.stream).poll_flush(cx)) {
                Ok(()) if self.upload.flushed() => self.upload = UploadProgress::default(),
                Ok(()) => {}
                Err(_) => self.note_write_failure(),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.has_write_failed {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
