//! What consecutive calls from one source share.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

/// A sequence of calls, such as those on one client's connection. It holds no socket itself.
///
/// NTLM and Kerberos log in a whole connection to the upstream. Such a connection is bound to its
/// session's [`Owner`], serves no other session, and closes when the session is dropped.
#[derive(Default)]
pub struct Session {
    login: OnceLock<Login>,
    late_uploads: AtomicUsize,
}

struct Login {
    owner: Owner,
    /// Dropping it tells each copy of `owner` that the session has ended.
    _alive: watch::Sender<()>,
    /// It is locked while the bound connection sends a late upload.
    connection_in_use: Arc<Mutex<()>>,
}

/// Identifies a session without keeping it alive.
#[derive(Clone)]
pub struct Owner(watch::Receiver<()>);

/// Lives while a call sends the rest of its body, although its reply has come.
pub struct LateUpload {
    session: Arc<Session>,
    _connection_in_use: Option<OwnedMutexGuard<()>>,
}

impl Session {
    /// `None` until one of its calls has logged in.
    pub fn owner(&self) -> Option<&Owner> {
        self.login.get().map(|login| &login.owner)
    }

    pub fn become_owner(&self) -> &Owner {
        let login = self.login.get_or_init(|| {
            let (alive, owner) = watch::channel(());
            Login { owner: Owner(owner), _alive: alive, connection_in_use: Arc::default() }
        });
        &login.owner
    }

    /// `is_bound` says whether the upload is on a connection that is bound to this session.
    pub fn begin_late_upload(self: &Arc<Self>, is_bound: bool) -> LateUpload {
        self.late_uploads.fetch_add(1, Relaxed);
        let login = self.login.get().filter(|_| is_bound);
        let guard = login.and_then(|login| login.connection_in_use.clone().try_lock_owned().ok());
        LateUpload { session: self.clone(), _connection_in_use: guard }
    }

    pub fn has_late_upload(&self) -> bool {
        self.late_uploads.load(Relaxed) > 0
    }

    /// The next step of a login must use the same connection, so it waits for a late upload.
    pub async fn until_connection_is_free(&self) {
        if let Some(login) = self.login.get() {
            drop(Box::pin(login.connection_in_use.lock()).await);
        }
    }
}

impl Owner {
    pub fn is_gone(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub async fn until_gone(&self) {
        // Nothing is ever sent, so this ends only when the sender is dropped.
        let _ = self.0.clone().changed().await;
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Drop for LateUpload {
    fn drop(&mut self) {
        self.session.late_uploads.fetch_sub(1, Relaxed);
    }
}
