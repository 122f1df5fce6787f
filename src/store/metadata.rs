//! Single named values, such as the salt. Their table is called `facts`.

use super::{Connection, Lock, Store, StoreError, args, damaged};

impl Store {
    pub async fn metadata(&self, name: &str) -> Result<Option<String>, StoreError> {
        self.connection().await?.value("SELECT value FROM facts WHERE name = $1", args![name]).await
    }

    /// The secret under which values are fingerprinted.
    pub async fn salt(&self) -> Result<[u8; 16], StoreError> {
        hex::FromHex::from_hex(self.metadata("salt").await?.unwrap_or_default())
            .map_err(damaged("a salt"))
    }

    pub async fn set_metadata(&self, name: &str, value: &str) -> Result<(), StoreError> {
        // PostgreSQL needs no lock for one statement, but SQLite's writers must all queue.
        let mut writing = if self.is_shared() {
            self.connection().await?
        } else {
            self.write(Lock::Everything).await?
        };
        put_metadata(&mut writing, name, value).await?;
        writing.commit().await
    }
}

pub(super) async fn put_metadata(
    connection: &mut Connection,
    name: &str,
    value: &str,
) -> Result<(), StoreError> {
    let sql = "INSERT INTO facts VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
    connection.run(sql, args![name, value]).await
}
