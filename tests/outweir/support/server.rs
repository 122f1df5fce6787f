use std::{ops::Deref, path::PathBuf, sync::Arc};

use outweir::app::{App, Settings};
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

use super::*;

/// Outweir in the test's own process, started as `outweir serve` starts it.
pub struct Server {
    api: Api,
    pub app: App,
    pub dns: Arc<Dns>,
    settings: Settings,
    folder: TempDir,
}

impl Server {
    pub async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let folder = TempDir::new().unwrap();
        let dns = Arc::<Dns>::default();
        let mut settings = Settings::new(folder.path().to_owned());
        settings.token = Some(TOKEN.into());
        settings.resolver = dns.clone();
        settings.threads = 2.try_into().unwrap();
        adjust(&mut settings);
        let app = App::start(settings.clone()).await.unwrap();
        Self { api: Api::new(app.gateway, app.admin), app, dns, settings, folder }
    }

    /// A server whose upstream `up` is the mock.
    pub async fn before(mock: &Mock) -> Self {
        let server = Self::start().await;
        server.upstream(mock).await;
        server
    }

    pub async fn restart(self) -> Self {
        let Self { app, dns, settings, folder, .. } = self;
        app.stop().await.unwrap();
        let app = App::start(settings.clone()).await.unwrap();
        Self { api: Api::new(app.gateway, app.admin), app, dns, settings, folder }
    }

    /// Stops, and starts again on the same ports once `meanwhile` has ended.
    pub async fn away_during<T>(self, meanwhile: impl Future<Output = T>) -> (Self, T) {
        let Self { app, mut settings, .. } = self;
        settings.gateway = app.gateway;
        settings.admin = app.admin;
        app.stop().await.unwrap();
        let result = meanwhile.await;
        let app = App::start(settings.clone()).await.unwrap();
        (Self { app, settings, ..self }, result)
    }

    pub async fn stop(self) {
        self.app.stop().await.unwrap();
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    pub fn set_secret(&self, name: &str, value: impl AsRef<[u8]>) {
        std::fs::create_dir_all(&self.settings.secrets_dir).unwrap();
        std::fs::write(self.settings.secrets_dir.join(name), value).unwrap();
    }

    pub async fn database(&self) -> SqliteConnection {
        database_in(self.folder.path()).await
    }

    /// Holds the database's write lock until the connection is closed.
    pub async fn lock_database(&self) -> SqliteConnection {
        let mut database = self.database().await;
        sqlx::query("BEGIN IMMEDIATE").execute(&mut database).await.unwrap();
        database
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

pub async fn database_in(folder: &std::path::Path) -> SqliteConnection {
    SqliteConnection::connect(folder.join("outweir.db").to_str().unwrap()).await.unwrap()
}
