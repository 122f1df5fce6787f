use std::sync::Arc;

use http::HeaderValue;
use rustls::ClientConfig;

use crate::{
    config::{Origin, SocketTimes},
    socket::Owner,
};

/// Where a call must connect to, and which open connections it may use.
pub struct ConnectParams<'a> {
    pub origin: &'a Origin,
    /// A connection is reused only under the same settings that it was opened with.
    pub tls: Option<&'a Arc<ClientConfig>>,
    /// The same holds for this.
    pub proxy: Option<&'a Arc<Proxy>>,
    /// Whether the configuration names the origin, which may then have a private address.
    pub is_trusted: bool,
    pub times: SocketTimes,
    /// Whether the call must not reuse a connection.
    pub needs_new_socket: bool,
    /// The call's session, if it has logged in on a connection of its own.
    pub owner: Option<&'a Owner>,
    /// Whether to fail, rather than close a connection that is between two steps of a login.
    pub yields_to_logins: bool,
}

/// An HTTP proxy. It gets plain calls in absolute form, and is asked for a tunnel for the rest.
#[derive(PartialEq, Eq)]
pub struct Proxy {
    pub origin: Origin,
    pub authorization: Option<HeaderValue>,
}
