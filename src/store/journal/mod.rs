//! The journal's tables.

mod gap;
mod search;
mod upkeep;
mod writes;

pub use gap::JournalGap;
pub use search::JournalFilter;
use serde::Serialize;
use utoipa::ToSchema;
pub use writes::{JournalWrite, WriteKind};

use super::{Connection, Store, StoreError, args, connection::Arg, damaged};

/// All but the reply, in the table's order.
const COLUMNS: &str = "request_id, upstream, caller, key, claim, fingerprint, stamp, state, status, \
                       node, changed_ms, resends, notes, resolution";

type Columns = (
    String,
    String,
    String,
    Option<String>,
    Option<String>,
    Vec<u8>,
    Option<String>,
    String,
    i64,
    String,
    i64,
    String,
    String,
    Option<String>,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EntryState {
    /// It is committed, and its call is under way.
    Pending,
    /// The vendor answered with a status below 500.
    Answered,
    NotSent,
    /// It may or may not have been executed.
    Unknown,
    /// It was unknown, and an operator has said whether it was executed.
    Resolved,
}

/// What makes two calls repeats of each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EntryKey {
    pub upstream: String,
    pub caller: String,
    pub key: String,
}

/// One row of the journal, without its stored reply. The migration describes each field.
#[derive(Clone, Debug)]
pub struct Entry {
    pub request_id: String,
    pub upstream: String,
    pub caller: String,
    pub key: Option<String>,
    pub holds_key: bool,
    pub fingerprint: Vec<u8>,
    pub stamp: Option<String>,
    pub state: EntryState,
    pub status: Option<u16>,
    pub node: String,
    pub changed_ms: u64,
    pub resends: Vec<String>,
    pub notes: String,
    pub resolution: Option<String>,
}

impl EntryState {
    pub const ALL: [Self; 5] =
        [Self::Unknown, Self::Pending, Self::Answered, Self::NotSent, Self::Resolved];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Answered => "answered",
            Self::NotSent => "not-sent",
            Self::Unknown => "unknown",
            Self::Resolved => "resolved",
        }
    }
}

impl Entry {
    fn from_columns(columns: Columns) -> Result<Self, StoreError> {
        let state = EntryState::ALL.into_iter().find(|state| state.as_str() == columns.7);
        let state = state.ok_or("its state is not known").map_err(damaged("a journal entry"))?;
        Ok(Self {
            request_id: columns.0,
            upstream: columns.1,
            caller: columns.2,
            key: columns.3,
            holds_key: columns.4.is_some(),
            fingerprint: columns.5,
            stamp: columns.6,
            state,
            status: u16::try_from(columns.8).ok().filter(|status| *status != 0),
            node: columns.9,
            changed_ms: columns.10 as u64,
            resends: columns.11.split_whitespace().map(Into::into).collect(),
            notes: columns.12,
            resolution: columns.13,
        })
    }

    fn to_args(&self, reply: &[u8]) -> Vec<Arg> {
        args![
            &*self.request_id,
            &*self.upstream,
            &*self.caller,
            self.key.clone(),
            self.holds_key.then(|| "held".to_owned()),
            self.fingerprint.clone(),
            self.stamp.clone(),
            self.state.as_str(),
            i64::from(self.status.unwrap_or(0)),
            &*self.node,
            self.changed_ms as i64,
            self.resends.join(" "),
            &*self.notes,
            self.resolution.clone(),
            reply.to_vec(),
        ]
    }
}

impl Store {
    /// A vendor's header may hold any character, and a result that cannot be stored blocks the rest.
    pub async fn check_journal_encoding(&self) -> Result<(), StoreError> {
        if !self.is_shared() {
            return Ok(());
        }
        let sql = "SELECT current_setting('server_encoding')";
        let encoding = self.connection().await?.value::<String>(sql, args![]).await?;
        let is_narrow = |name: &String| !matches!(&**name, "UTF8" | "SQL_ASCII");
        encoding.filter(is_narrow).map_or(Ok(()), |name| Err(StoreError::Encoding(name)))
    }

    pub async fn journal_entry(&self, request_id: &str) -> Result<Option<Entry>, StoreError> {
        let mut connection = self.connection().await?;
        Ok(select(&mut connection, "request_id = $1", args![request_id]).await?.pop())
    }

    /// The entry that holds a key.
    pub async fn key_holder(&self, key: &EntryKey) -> Result<Option<Entry>, StoreError> {
        let condition = "key = $1 AND upstream = $2 AND caller = $3 AND claim = 'held'";
        let args = args![&*key.key, &*key.upstream, &*key.caller];
        Ok(select(&mut self.connection().await?, condition, args).await?.pop())
    }

    /// It is empty if none was stored.
    pub async fn stored_reply(&self, request_id: &str) -> Result<Vec<u8>, StoreError> {
        let sql = "SELECT reply FROM journal WHERE request_id = $1";
        Ok(self.connection().await?.value(sql, args![request_id]).await?.unwrap_or_default())
    }
}

/// `condition` is what follows `WHERE`, and holds no user's text.
async fn select(
    connection: &mut Connection,
    condition: &str,
    args: Vec<Arg>,
) -> Result<Vec<Entry>, StoreError> {
    let sql = sqlx::AssertSqlSafe(format!("SELECT {COLUMNS} FROM journal WHERE {condition}"));
    connection.rows(sql, args).await?.into_iter().map(Entry::from_columns).collect()
}
