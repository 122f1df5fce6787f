//! Asks a proxy for a tunnel.

use std::io;

use http::{HeaderValue, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{error::DialError, params::Proxy, tcp::TrackedSocket};
use crate::config::Origin;

const MAX_REPLY_HEAD: usize = 16 << 10;

/// Afterwards the socket leads to `origin`.
pub async fn open_tunnel(
    socket: &mut TrackedSocket,
    proxy: &Proxy,
    origin: &Origin,
) -> Result<(), DialError> {
    let status =
        ask(socket, proxy.authorization.as_ref(), origin).await.map_err(DialError::Proxy)?;
    if status.is_success() { Ok(()) } else { Err(DialError::ProxyRefused(status)) }
}

async fn ask(
    socket: &mut TrackedSocket,
    authorization: Option<&HeaderValue>,
    origin: &Origin,
) -> io::Result<StatusCode> {
    let target = match origin.ip() {
        Some(ip) => std::net::SocketAddr::new(ip, origin.port()).to_string(),
        None => format!("{}:{}", origin.host(), origin.port()),
    };
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
    if let Some(login) = authorization {
        request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    socket.write_all(&request).await?;

    // It is read a byte at a time, since whatever follows it is the origin's.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_REPLY_HEAD {
        head.push(socket.read_u8().await?);
    }
    let is_http = head.starts_with(b"HTTP/1.") && head.len() < MAX_REPLY_HEAD;
    let status = head.get(9..12).filter(|_| is_http).and_then(|it| StatusCode::from_bytes(it).ok());
    status.ok_or_else(|| io::Error::other("its reply is not HTTP"))
}
