//! Who may use a database: one node without Redis, or any number with it. The right is an advisory
//! lock on a connection that is kept, so it ends however its holder does.

use std::{convert::Infallible, time::Duration};

use sqlx::{Connection, Executor, PgConnection, migrate::MigrateError};
use tokio::{sync::watch, time::Instant};

use super::{Address, Class, QUICK_TIMEOUT, RECONNECT_AFTER, within};
use crate::store::{Store, StoreError, args, facts::SET_FACT};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The server needs a moment to notice that the last holder has gone.
const PATIENCE: Duration = Duration::from_secs(2);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    /// A node that takes each limit to be wholly its own.
    Alone,
    /// A node that shares the limits through Redis.
    Cluster,
    /// A command that needs all nodes stopped.
    Command,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Seated,
    /// With the reason.
    Away(String),
    /// It was alone, and another node has started. This is final.
    Displaced,
}

pub struct Seat {
    address: Address,
    company: Company,
    id: i32,
    connection: Option<PgConnection>,
}

impl Seat {
    /// Also creates or migrates the tables.
    pub async fn take(address: &Address, company: Company) -> Result<Self, StoreError> {
        let mut seat =
            Self { address: address.clone(), company, id: rand::random(), connection: None };
        let mut connection = seat.connect().await.map_err(|error| error.at(address))?;
        if !seat.lock(&mut connection, PATIENCE).await? {
            return Err(StoreError::Taken { database: address.to_string(), company });
        }
        migrate(&mut connection, address).await?;
        seat.sign(&mut connection).await?;
        if company == Company::Command {
            // It sends no heartbeats.
            within(QUICK_TIMEOUT, connection.execute("SET idle_session_timeout = '1h'")).await?;
        }
        seat.connection = Some(connection);
        Ok(seat)
    }

    /// Keeps the seat, takes it again after each reconnect, and reports how things stand.
    pub async fn keep(&mut self, standing: &watch::Sender<Standing>) -> Infallible {
        loop {
            let now = self.renew().await.unwrap_or_else(|error| Standing::Away(error.to_string()));
            standing.send_replace(now.clone());
            match now {
                Standing::Seated => tokio::time::sleep(HEARTBEAT).await,
                Standing::Away(_) => tokio::time::sleep(RECONNECT_AFTER).await,
                Standing::Displaced => return std::future::pending().await,
            }
        }
    }

    pub async fn leave(self) {
        if let Some(connection) = self.connection {
            let _ = within(QUICK_TIMEOUT, connection.close()).await;
        }
    }

    async fn renew(&mut self) -> Result<Standing, StoreError> {
        let (mut connection, is_new) = match self.connection.take() {
            Some(connection) => (connection, false),
            None => (self.connect().await?, true),
        };
        let last = sqlx::query_scalar("SELECT value FROM facts WHERE name = 'seat'");
        let last: Option<String> =
            within(QUICK_TIMEOUT, last.fetch_optional(&mut connection)).await?;
        // Even if the other has left again, it has spent quota that this node knows nothing of.
        if self.company == Company::Alone && last != Some(self.id.to_string()) {
            return Ok(Standing::Displaced);
        }
        if is_new && !self.lock(&mut connection, RECONNECT_AFTER).await? {
            // Either this node's own last connection lingers, or a newcomer is about to sign.
            if self.company == Company::Cluster {
                // A newcomer without Redis, which took the seat in an outage, must give way.
                self.sign(&mut connection).await?;
            }
            return Ok(Standing::Away("another connection holds this node's lock".into()));
        }
        self.connection = Some(connection);
        Ok(Standing::Seated)
    }

    async fn connect(&self) -> Result<PgConnection, StoreError> {
        let mut connection = self.address.connect().await?;
        // The seat of a host that has vanished must not stay taken.
        within(QUICK_TIMEOUT, connection.execute("SET idle_session_timeout = '5s'")).await?;
        Ok(connection)
    }

    async fn lock(
        &self,
        connection: &mut PgConnection,
        patience: Duration,
    ) -> Result<bool, StoreError> {
        let sql = match self.company {
            Company::Cluster => "SELECT pg_try_advisory_lock_shared($1, 0)",
            Company::Alone | Company::Command => "SELECT pg_try_advisory_lock($1, 0)",
        };
        let deadline = Instant::now() + patience;
        loop {
            let lock = sqlx::query_scalar(sql).bind(Class::Seat as i32);
            let is_locked = within(QUICK_TIMEOUT, lock.fetch_one(&mut *connection)).await?;
            if is_locked || Instant::now() >= deadline {
                return Ok(is_locked);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Tells a node that thinks itself alone that it is not.
    async fn sign(&self, connection: &mut PgConnection) -> Result<(), StoreError> {
        let sign = sqlx::query(SET_FACT).bind("seat").bind(self.id.to_string());
        within(QUICK_TIMEOUT, sign.execute(connection)).await.map(drop)
    }
}

/// The driver holds an advisory lock meanwhile, so nodes that start together take turns.
async fn migrate(connection: &mut PgConnection, address: &Address) -> Result<(), StoreError> {
    let patient = "SET lock_timeout = 0; SET statement_timeout = 0";
    within(QUICK_TIMEOUT, connection.execute(patient)).await?;
    let migrator = sqlx::migrate!("migrations/postgres");
    let run = migrator.run_direct(None, &mut *connection, false);
    match tokio::time::timeout(MIGRATION_TIMEOUT, run).await.map_err(|_| StoreError::Silent)? {
        Ok(()) => {}
        Err(MigrateError::VersionMissing(_)) => {
            return Err(StoreError::TooNew(address.to_string()));
        }
        Err(error) => return Err(StoreError::Database(error.into()).at(address)),
    }
    within(QUICK_TIMEOUT, connection.execute("SET statement_timeout = '5s'")).await.map(drop)
}

impl Store {
    /// How many nodes use this PostgreSQL database now.
    pub async fn seated_nodes(&self) -> Result<usize, StoreError> {
        let sql = "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
            WHERE datname = current_database() AND locktype = 'advisory' AND classid::bigint = $1";
        let rows: Vec<(i64,)> = self.rows(sql, args![Class::Seat as i64]).await?;
        Ok(rows.first().map_or(0, |(nodes,)| *nodes as usize))
    }
}
