//! The exact moment at which a call is written, which separates "not sent" from "unknown".

use std::{io, sync::Arc};

use parking_lot::Mutex;
use rustls::AlertDescription;

use super::progress::UploadProgress;

/// Runs just after a stream's first write. If nothing is written, it never runs.
pub type FirstWriteHook = Option<Box<dyn FnOnce() + Send>>;

/// What the connection's task needs at a stream's first write.
pub struct FirstWrite {
    pub hook: FirstWriteHook,
    pub upload: UploadProgress,
}

/// Whether a stream has been written to. The call and the connection's task share it.
///
/// The call uses [`Self::expect`] before it sends. Exactly one of [`Self::before_write`] and
/// [`Self::revoke`] then gets the hook, so no call is both written and reported as unsent.
#[derive(Clone, Default)]
pub struct WriteState(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unwritten: Option<FirstWrite>,
    is_revoked: bool,
    certificate_alert: Option<AlertDescription>,
}

impl WriteState {
    pub fn expect(&self, first_write: FirstWrite) {
        self.0.lock().unwritten = Some(first_write);
    }

    /// If nothing of the call has been written, makes sure that nothing will be.
    pub fn revoke(&self) -> Option<FirstWrite> {
        let mut state = self.0.lock();
        let unwritten = state.unwritten.take()?;
        state.is_revoked = true;
        Some(unwritten)
    }

    /// Any attempt counts as a write, since under TLS one that fails may have sent a part.
    pub fn before_write(&self) -> io::Result<Option<FirstWrite>> {
        let mut state = self.0.lock();
        if state.is_revoked {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(state.unwritten.take())
    }

    /// The peer has refused the handshake, and so has read nothing that was written.
    pub fn note_certificate_alert(&self, alert: AlertDescription) {
        self.0.lock().certificate_alert = Some(alert);
    }

    pub fn certificate_alert(&self) -> Option<AlertDescription> {
        self.0.lock().certificate_alert
    }
}
