//! The data folder, and all SQL. Nothing above this module knows which database it is.

mod access;
mod backup;
mod config;
mod connection;
mod disk;
mod error;
mod facts;
mod folder;
mod history;
mod marks;
mod postgres;
mod quotas;
mod recovery;
mod takeover;
mod traffic;
mod transfer;
mod versions;

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

pub use access::{Login, StoredToken};
pub use backup::{Restored, back_up, restore};
pub use config::{CONFIG_FILE, Revision};
pub use error::StoreError;
pub use folder::DataFolder;
pub use history::Revised;
pub use postgres::{Address, Company, Seat, Standing};
pub use recovery::recover;
use sqlx::{
    SqlitePool,
    migrate::MigrateError,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::Notify;
pub use transfer::transfer;

use self::{
    connection::{Arg, Connection, Row, args},
    disk::DiskFault,
    error::damaged,
    facts::put_fact,
};

/// How long a write waits for another program's lock on the database.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

/// What a transaction keeps others from writing. SQLite has only the one lock.
#[derive(Clone, Copy)]
enum Lock<'a> {
    /// For the configuration and tokens, which all the others may rely on.
    Everything,
    Mark(&'a str),
    Quotas,
    Logins,
    Traffic,
}

#[derive(Clone)]
enum Database {
    Sqlite(SqlitePool, Arc<DiskFault>),
    Postgres(Arc<postgres::Pool>),
}

#[derive(Clone)]
pub struct Store(Database);

impl Store {
    /// Opens the folder's database, creating or migrating it as needed.
    pub async fn open(folder: &DataFolder) -> Result<Self, StoreError> {
        let store = Self::open_file(folder.database()?).await?;
        let checked = store.check_not_moved().await;
        if checked.is_err() {
            store.close().await;
        }
        checked.map(|()| store)
    }

    /// Opens a PostgreSQL database, creating or migrating its tables as needed.
    pub async fn connect(address: &Address, company: Company) -> Result<(Self, Seat), StoreError> {
        let seat = Seat::take(address, company).await?;
        Ok((Self(Database::Postgres(postgres::Pool::new(address.clone()))), seat))
    }

    async fn open_file(path: PathBuf) -> Result<Self, StoreError> {
        let cannot_open = |source| StoreError::Open { path: path.clone(), source };
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT);
        // SQLite has one writer. One connection queues writers in order; several would poll.
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .acquire_timeout(2 * BUSY_TIMEOUT)
            .connect_with(options)
            .await
            .map_err(cannot_open)?;
        let Err(error) = sqlx::migrate!("migrations/sqlite").run(&pool).await else {
            return Ok(Self(Database::Sqlite(pool, Arc::default())));
        };
        pool.close().await;
        Err(match error {
            MigrateError::VersionMissing(_) => StoreError::TooNew(path.display().to_string()),
            MigrateError::Execute(error) => cannot_open(error),
            error => cannot_open(error.into()),
        })
    }

    pub async fn close(&self) {
        match &self.0 {
            Database::Sqlite(pool, _) => pool.close().await,
            Database::Postgres(pool) => pool.close().await,
        }
    }

    /// Whether other nodes may write to it.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Database::Postgres(_))
    }

    /// Wakes `changed` whenever [`Self::versions`] may have been changed by another node.
    pub async fn listen(&self, changed: &Notify) -> Infallible {
        match &self.0 {
            Database::Sqlite(..) => std::future::pending().await,
            Database::Postgres(pool) => pool.listen(changed).await,
        }
    }

    async fn rows<T: Row>(&self, sql: &'static str, args: Vec<Arg>) -> Result<Vec<T>, StoreError> {
        self.connection().await?.rows(sql, args).await
    }

    /// Each statement on it stands alone.
    async fn connection(&self) -> Result<Connection, StoreError> {
        Ok(match &self.0 {
            Database::Sqlite(pool, fault) => {
                Connection::Sqlite(pool.acquire().await?, fault.clone())
            }
            Database::Postgres(pool) => Connection::Postgres(pool.lease().await?),
        })
    }

    /// All statements on it see the database at one moment.
    async fn snapshot(&self) -> Result<Connection, StoreError> {
        Ok(match &self.0 {
            Database::Sqlite(pool, fault) => {
                Connection::SqliteTransaction(pool.begin().await?, fault.clone())
            }
            Database::Postgres(pool) => Connection::Postgres(pool.snapshot().await?),
        })
    }

    /// Takes the lock at once, so that what is read cannot change before it is written.
    async fn write(&self, lock: Lock<'_>) -> Result<Connection, StoreError> {
        Ok(match &self.0 {
            Database::Sqlite(pool, fault) => {
                let transaction = fault.note(pool.begin_with("BEGIN IMMEDIATE").await)?;
                Connection::SqliteTransaction(transaction, fault.clone())
            }
            Database::Postgres(pool) => Connection::Postgres(pool.write(lock).await?),
        })
    }
}

/// As databases hold it.
pub fn unix_ms() -> i64 {
    crate::clock::unix_ms() as i64
}
