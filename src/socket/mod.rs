//! Writing to a TCP socket, for clients' and upstreams' alike.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use smallvec::SmallVec;
use tokio::{io::AsyncWrite, net::TcpStream};

/// Up to this size, joining the pieces costs less than the kernel's way through `writev`.
const WORTH_JOINING: usize = 2048;

pub fn poll_write_pieces(
    stream: Pin<&mut TcpStream>,
    cx: &mut Context<'_>,
    pieces: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    if let [only] = pieces {
        return stream.poll_write(cx, only);
    } else if pieces.iter().map(|piece| piece.len()).sum::<usize>() > WORTH_JOINING {
        return stream.poll_write_vectored(cx, pieces);
    }
    let mut joined = SmallVec::<[u8; WORTH_JOINING]>::new();
    pieces.iter().for_each(|piece| joined.extend_from_slice(piece));
    stream.poll_write(cx, &joined)
}
