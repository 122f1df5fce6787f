//! The exact moment at which a call is written: what separates "not sent" from "unknown".

use std::{io, mem::take, sync::Arc};

use parking_lot::Mutex;
use rustls::AlertDescription;

use super::UploadProgress;

/// Runs just after a call's first write. If the call is never written, it is only dropped.
pub type OnWrite = Option<Box<dyn FnOnce() + Send>>;

/// What the socket is handed at a call's first write.
pub struct FirstWrite {
    pub on_write: OnWrite,
    pub upload: UploadProgress,
}

#[derive(Default)]
struct State {
    unwritten: Option<FirstWrite>,
    is_revoked: bool,
    certificate_alert: Option<AlertDescription>,
}

/// Shared by a call and the task that drives its socket.
#[derive(Clone, Default)]
pub struct Tripwire(Arc<Mutex<State>>);

impl Tripwire {
    pub fn arm(&self, first_write: FirstWrite) {
        self.0.lock().unwritten = Some(first_write);
    }

    /// If nothing of the call has been written, makes sure that nothing will be.
    pub fn revoke(&self) -> Option<OnWrite> {
        let mut state = self.0.lock();
        let unwritten = state.unwritten.take()?;
        state.is_revoked = true;
        Some(unwritten.on_write)
    }

    /// Comes before each write. Any attempt counts: under TLS, one that fails may have sent a part.
    pub fn cross(&self) -> io::Result<Option<FirstWrite>> {
        let mut state = self.0.lock();
        if state.is_revoked {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(take(&mut state.unwritten))
    }

    /// The peer has refused the handshake, and so has read nothing that was written.
    pub fn note_certificate_alert(&self, alert: AlertDescription) {
        self.0.lock().certificate_alert = Some(alert);
    }

    pub fn certificate_alert(&self) -> Option<AlertDescription> {
        self.0.lock().certificate_alert
    }
}
