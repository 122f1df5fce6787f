//! One way to run a statement on either database, so that each is written once.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, SqlSafeStr, Sqlite, Transaction, pool::PoolConnection};

use super::{
    StoreError,
    postgres::PooledConnection,
    row::Row,
    sqlite::{DiskFault, WriteGuard},
};

/// Few enough for both databases' limits on parameters.
const ROWS_AT_ONCE: usize = 500;

/// A statement's parameter.
#[derive(Clone)]
pub enum Arg {
    Integer(i64),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

macro_rules! conversions {
    ($($type:ty => $make:expr),*) => {$(
        impl From<$type> for Arg {
            fn from(value: $type) -> Self {
                $make(value)
            }
        }
    )*};
}

conversions!(
    i64 => Self::Integer,
    Option<String> => Self::Text,
    Vec<u8> => Self::Bytes,
    String => |text| Self::Text(Some(text)),
    &str => |text: &str| Self::Text(Some(text.into()))
);

macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::store::connection::Arg::from($arg)),*] };
}
pub(super) use args;

/// Dropping it rolls back what is not committed.
pub enum Connection {
    Sqlite(PoolConnection<Sqlite>, Arc<DiskFault>),
    SqliteTransaction {
        transaction: Transaction<'static, Sqlite>,
        fault: Arc<DiskFault>,
        _guard: Option<WriteGuard>,
    },
    Postgres(Box<PooledConnection>),
}

macro_rules! bound {
    ($sql:expr, $args:expr) => {
        $args.into_iter().fold(sqlx::query_as($sql), |query, arg| match arg {
            Arg::Integer(integer) => query.bind(integer),
            Arg::Text(text) => query.bind(text),
            Arg::Bytes(bytes) => query.bind(bytes),
        })
    };
}

impl Connection {
    pub async fn rows<T: Row>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Arg>,
    ) -> Result<Vec<T>, StoreError> {
        let (sqlite, fault) = match self {
            Self::Sqlite(connection, fault) => (&mut **connection, fault),
            Self::SqliteTransaction { transaction, fault, .. } => (&mut **transaction, fault),
            Self::Postgres(pooled) => return pooled.fetch(bound!(sql, args)).await,
        };
        fault.note(bound!(sql, args).fetch_all(sqlite).await)
    }

    /// The one column of the first row.
    pub async fn value<T>(
        &mut self,
        sql: &'static str,
        args: Vec<Arg>,
    ) -> Result<Option<T>, StoreError>
    where
        (T,): Row,
    {
        Ok(self.rows::<(T,)>(sql, args).await?.into_iter().next().map(|(value,)| value))
    }

    pub async fn run(&mut self, sql: impl SqlSafeStr, args: Vec<Arg>) -> Result<(), StoreError> {
        self.rows::<()>(sql, args).await.map(drop)
    }

    /// Runs `sql` with rows in place of its `{rows}`, many at a time: a round trip for each would
    /// hold the write lock for long.
    pub async fn run_for(
        &mut self,
        sql: &'static str,
        rows: Vec<Vec<Arg>>,
    ) -> Result<(), StoreError> {
        self.rows_for::<()>(sql, rows).await.map(drop)
    }

    pub async fn rows_for<T: Row>(
        &mut self,
        sql: &'static str,
        rows: Vec<Vec<Arg>>,
    ) -> Result<Vec<T>, StoreError> {
        let mut found = Vec::new();
        for batch in rows.chunks(ROWS_AT_ONCE) {
            let mut places = (1..).map(|number| format!("${number}"));
            let tuples = batch.iter().map(|row| {
                format!("({})", Vec::from_iter(places.by_ref().take(row.len())).join(", "))
            });
            let sql = sql.replace("{rows}", &Vec::from_iter(tuples).join(", "));
            found.extend(self.rows(AssertSqlSafe(sql), batch.concat()).await?);
        }
        Ok(found)
    }

    /// PostgreSQL's clock in Unix nanoseconds. It fails during a jump that has not lasted yet.
    pub async fn now_nanos(&mut self) -> Result<u64, StoreError> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1e9)::bigint";
        let reading = self.value::<i64>(sql, args![]).await?.unwrap_or(0) as u64;
        let is_believed = crate::clock::believes_database(std::time::Duration::from_nanos(reading));
        is_believed.then_some(reading).ok_or(StoreError::ClockJumped)
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(..) => Ok(()),
            Self::SqliteTransaction { transaction, fault, _guard } => {
                fault.note(transaction.commit().await)
            }
            Self::Postgres(pooled) => pooled.commit().await,
        }
    }
}
