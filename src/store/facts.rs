//! Single named values, such as the salt.

use super::{Connection, Lock, Store, StoreError, args, damaged};

pub(super) const SET_FACT: &str =
    "INSERT INTO facts VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";

impl Store {
    pub async fn fact(&self, name: &str) -> Result<Option<String>, StoreError> {
        self.connection().await?.value("SELECT value FROM facts WHERE name = $1", args![name]).await
    }

    /// The secret under which values are fingerprinted.
    pub async fn salt(&self) -> Result<[u8; 16], StoreError> {
        hex::FromHex::from_hex(self.fact("salt").await?.unwrap_or_default())
            .map_err(damaged("a salt"))
    }

    pub async fn set_fact(&self, name: &str, value: &str) -> Result<(), StoreError> {
        // PostgreSQL needs no lock for one statement, but SQLite's writers must all queue.
        let mut writing = if self.is_shared() {
            self.connection().await?
        } else {
            self.write(Lock::Everything).await?
        };
        put_fact(&mut writing, name, value).await?;
        writing.commit().await
    }
}

pub(super) async fn put_fact(
    connection: &mut Connection,
    name: &str,
    value: &str,
) -> Result<(), StoreError> {
    connection.run(SET_FACT, args![name, value]).await
}
