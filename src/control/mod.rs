//! The one write path for configuration: validate, commit with a new revision, put in force.
//! The console, the API and `--config` all come through here.

mod catch_up;
mod edit;
mod expiry;
mod failover;
mod followers;
mod history;
mod rejection;
mod size;
mod tokens;
mod warnings;

use std::{collections::BTreeMap, sync::Arc};

pub use edit::{Edit, Expect};
pub use followers::{Follower, FollowerState, Report};
pub use history::History;
pub use rejection::Rejection;
use tokio::sync::{Mutex, watch};

use self::followers::Followers;
use crate::{
    config::{
        Author, Change, Config, Name,
        lint::{Finding, GatewayAddress, Lint},
        reading::Size,
    },
    store::{CONFIG_FILE, Revision, Store, StoreError, StoredToken},
};

/// All that users have configured, at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub revision: Revision,
    pub config: Arc<Config>,
    /// The size of `config` as a JSON document.
    size: Size,
    pub history: Arc<History>,
    pub tokens: Arc<BTreeMap<Name, StoredToken>>,
    pub tokens_version: String,
}

pub struct Applied {
    pub revision: Revision,
    pub changes: Vec<Change>,
    /// The warnings include near misses that were already stored.
    pub warnings: Vec<Finding>,
}

type Enforce = Box<dyn Fn(&Snapshot) + Send + Sync>;

/// The configuration in force, and the only way to change it.
///
/// A change takes the `writing` lock, is planned against the latest snapshot, is committed, and is
/// handed to `enforce` before subscribers see it and before it is answered. So what is in force is
/// always on disk. If another node has committed first, the change reloads and is planned again.
pub struct Control {
    pub gateway: GatewayAddress,
    store: Store,
    current: watch::Sender<Snapshot>,
    writing: Mutex<()>,
    enforce: Enforce,
    followers: Followers,
}

impl Control {
    /// `enforce` puts a snapshot in force. It runs now, and before each change is answered.
    pub async fn open(
        store: Store,
        gateway: GatewayAddress,
        enforce: impl Fn(&Snapshot) + Send + Sync + 'static,
    ) -> Result<Self, StoreError> {
        let (current, writing, followers) = Default::default();
        let control =
            Self { gateway, store, current, writing, enforce: Box::new(enforce), followers };
        control.reload().await?;
        Ok(control)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.current.borrow().clone()
    }

    pub fn lint<'a>(&'a self, config: &'a Config) -> Lint<'a> {
        Lint::of_server(config, &self.gateway)
    }

    /// The receiver wakes at each change to the configuration or to a token.
    pub fn subscribe(&self) -> watch::Receiver<Snapshot> {
        self.current.subscribe()
    }

    pub async fn submit(
        self: &Arc<Self>,
        author: &Author,
        edit: Edit,
    ) -> Result<Applied, Rejection> {
        let control = self.clone();
        let author = author.clone();
        uncancellable(async move {
            let _guard = control.lock_for_write().await?;
            loop {
                match control.try_edit(&author, &edit, None).await {
                    Err(Rejection::Store(StoreError::Outdated)) => control.reload().await?,
                    result => return result,
                }
            }
        })
        .await
    }

    /// Applies a `--config` document and returns its warnings, unless the last document that any
    /// node applied had this digest.
    pub async fn apply_once(
        &self,
        author: &Author,
        edit: Edit,
        digest: &str,
    ) -> Result<Vec<Finding>, Rejection> {
        let _guard = self.lock_for_write().await?;
        while self.store.metadata(CONFIG_FILE).await?.as_deref() != Some(digest) {
            match self.try_edit(author, &edit, Some(digest)).await {
                Err(Rejection::Store(StoreError::Outdated)) => self.reload().await?,
                result => return result.map(|applied| applied.warnings),
            }
        }
        self.reload().await?;
        Ok(Vec::new())
    }

    async fn try_edit(
        &self,
        author: &Author,
        edit: &Edit,
        file: Option<&str>,
    ) -> Result<Applied, Rejection> {
        let before = self.snapshot();
        let (config, changes) = edit.plan(&before, author.role)?;
        let size = size::after(before.size, &changes);
        size::check(before.size, size)?;
        edit.check_near_misses(&self.lint(&config), &changes)?;
        let warnings = edit.warnings([&before.config, &config], &self.gateway, &changes);
        if changes.is_empty() || edit.is_dry_run() {
            self.store.check_changes(&changes).await?;
            if let Some(digest) = file {
                self.store.note_file(digest, &before.revision).await?;
            }
            return Ok(Applied { revision: before.revision, changes, warnings });
        }
        let revised = self.store.commit(file, &before.revision, &author.name, &changes).await?;
        let revision = revised.revision.clone();
        let history = before.history.with(revised).into();
        self.publish(Snapshot {
            revision: revision.clone(),
            config: config.into(),
            size,
            history,
            ..before
        });
        tracing::info!(%revision, author = author.name, changes = changes.len(), "configuration changed");
        Ok(Applied { revision, changes, warnings })
    }

    fn publish(&self, snapshot: Snapshot) {
        (self.enforce)(&snapshot);
        self.current.send_replace(snapshot);
    }
}

/// Runs a change in a task of its own. A request dropped between the commit and the swap would
/// otherwise leave a rule on disk and not in force.
async fn uncancellable<T: Send + 'static>(
    change: impl Future<Output = Result<T, Rejection>> + Send + 'static,
) -> Result<T, Rejection> {
    tokio::spawn(change).await.unwrap_or(Err(Rejection::Stopping))
}
