//! How a node learns that its memory is behind the database.

use super::{Connection, Revision, Store, StoreError, args, put_metadata};

/// Each changes whenever its part of the database does. Only the revision has an order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub revision: Revision,
    pub tokens: String,
    pub logins: String,
}

impl Store {
    pub async fn versions(&self) -> Result<Versions, StoreError> {
        read(&mut self.connection().await?).await
    }
}

pub(super) async fn read(connection: &mut Connection) -> Result<Versions, StoreError> {
    let sql = "SELECT name, value, (SELECT coalesce(max(number), 0) FROM revisions) FROM facts \
               WHERE name IN ('epoch', 'tokens', 'logins')";
    let mut versions = Versions::default();
    for (name, value, number) in connection.rows::<(String, String, i64)>(sql, args![]).await? {
        match name.as_str() {
            "epoch" => versions.revision = Revision::new(value, number),
            "tokens" => versions.tokens = value,
            _ => versions.logins = value,
        }
    }
    Ok(versions)
}

/// Gives `part` a new version. That of `epoch` begins a new history of revisions.
pub(super) async fn renew(writing: &mut Connection, part: &str) -> Result<String, StoreError> {
    let version = hex::encode(rand::random::<[u8; 6]>());
    put_metadata(writing, part, &version).await?;
    announce(writing).await?;
    Ok(version)
}

/// Wakes the other nodes, if and when the transaction commits.
pub(super) async fn announce(writing: &mut Connection) -> Result<(), StoreError> {
    match writing {
        Connection::Postgres(_) => writing.run("NOTIFY outweir", args![]).await,
        _ => Ok(()),
    }
}
