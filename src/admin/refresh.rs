//! Reads the database when a credential is not known. A token or a login that another node has just
//! made may arrive before its notification does.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use super::Web;
use crate::auth::Credential;

/// After this timeout, a credential is checked against what the node already has.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// When the last read of the database began. All requests waiting by then share that read, so any
/// number of wrong credentials keeps only one query running.
#[derive(Default)]
pub struct LastRefresh(Mutex<Option<Instant>>);

impl Web {
    pub(super) async fn refresh_on_miss(&self, credential: Credential) {
        if !self.store.is_shared() || self.auth.bearer(credential).is_some() {
            return;
        }
        let arrived = Instant::now();
        let refresh = async {
            let mut last = self.last_refresh.0.lock().await;
            if last.is_none_or(|began| began <= arrived) {
                let began = Instant::now();
                let _ = self.auth.catch_up().await;
                let _ = self.control.catch_up().await;
                *last = Some(began);
            }
        };
        let _ = tokio::time::timeout(MAX_WAIT, refresh).await;
    }
}
