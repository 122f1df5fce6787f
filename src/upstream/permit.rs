use std::sync::Arc;

/// Counts one origin's sockets against its cap.
pub trait PermitSource: Send + Sync {
    /// Counts one more socket, unless the cap is reached.
    fn try_acquire(self: Arc<Self>) -> Option<SocketPermit>;

    fn release(&self);
}

/// The right to have one socket open to an origin. Dropping it makes room for another.
pub struct SocketPermit(Arc<dyn PermitSource>);

impl SocketPermit {
    /// The source must have counted the socket already.
    pub fn new(source: Arc<dyn PermitSource>) -> Self {
        Self(source)
    }

    pub fn try_another(&self) -> Option<Self> {
        self.0.clone().try_acquire()
    }
}

impl Drop for SocketPermit {
    fn drop(&mut self) {
        self.0.release();
    }
}
