use std::time::Duration;

/// The most bytes in a request line and its headers.
pub const MAX_HEAD_BYTES: usize = 64 << 10;

/// What the clients of one port are held to.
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
