use std::collections::HashSet;

use super::{Connection, Lock, Revision, Store, StoreError, args, damaged, unix_ms, versions};
use crate::config::{Action, Change, Digest, Grant, Kind, Token};

#[derive(Clone, Debug)]
pub struct StoredToken {
    pub token: Token,
    pub digest: Digest,
}

/// A console login. It has the rights of the token that it was made with, while that lasts.
#[derive(Clone, Copy, Debug)]
pub struct Login {
    pub digest: Digest,
    pub token: Digest,
    pub expires_ms: i64,
}

impl Store {
    pub async fn load_tokens(&self) -> Result<Vec<StoredToken>, StoreError> {
        read_tokens(&mut self.connection().await?).await
    }

    pub async fn put_token(&self, token: &StoredToken) -> Result<(), StoreError> {
        let mut writing = self.write(Lock::Everything).await?;
        write_token(&mut writing, &token.token.name, Some(token)).await?;
        writing.commit().await
    }

    /// Saves or deletes a token, if the configuration and the tokens are still at these versions.
    /// Gives the tokens' new version.
    pub async fn change_token(
        &self,
        revision: &Revision,
        tokens: &str,
        name: &str,
        token: Option<&StoredToken>,
    ) -> Result<String, StoreError> {
        let mut writing = self.write(Lock::Everything).await?;
        let stored = versions::read(&mut writing).await?;
        if stored.revision != *revision || stored.tokens != tokens {
            writing.commit().await?;
            return Err(StoreError::Outdated);
        }
        let version = write_token(&mut writing, name, token).await?;
        writing.commit().await.map(|()| version)
    }

    pub async fn load_logins(&self) -> Result<Vec<Login>, StoreError> {
        let sql = "SELECT digest, token_digest, expires_ms FROM logins WHERE expires_ms > $1";
        let rows: Vec<(String, String, i64)> = self.rows(sql, args![unix_ms()]).await?;
        let read =
            |(digest, token, expires_ms): (String, String, i64)| -> Result<_, hex::FromHexError> {
                Ok(Login { digest: digest.parse()?, token: token.parse()?, expires_ms })
            };
        rows.into_iter().map(|row| read(row).map_err(damaged("a login"))).collect()
    }

    pub async fn add_login(&self, login: &Login) -> Result<(), StoreError> {
        let mut writing = self.write(Lock::Logins).await?;
        writing.run("DELETE FROM logins WHERE expires_ms <= $1", args![unix_ms()]).await?;
        let row = args![login.digest.to_string(), login.token.to_string(), login.expires_ms];
        writing.run("INSERT INTO logins VALUES ($1, $2, $3)", row).await?;
        versions::renew(&mut writing, "logins").await?;
        writing.commit().await
    }

    pub async fn delete_login(&self, digest: Digest) -> Result<(), StoreError> {
        let mut writing = self.write(Lock::Logins).await?;
        writing.run("DELETE FROM logins WHERE digest = $1", args![digest.to_string()]).await?;
        versions::renew(&mut writing, "logins").await?;
        writing.commit().await
    }
}

async fn read_tokens(connection: &mut Connection) -> Result<Vec<StoredToken>, StoreError> {
    let rows: Vec<(String, String)> =
        connection.rows("SELECT digest, body FROM tokens", args![]).await?;
    let read = |(digest, body): &(String, String)| -> Result<_, Box<dyn std::error::Error>> {
        Ok(StoredToken {
            token: Token::read(&serde_json::from_str(body)?)?,
            digest: digest.parse()?,
        })
    };
    rows.iter().map(|row| read(row).map_err(damaged("a token"))).collect()
}

async fn write_token(
    writing: &mut Connection,
    name: &str,
    token: Option<&StoredToken>,
) -> Result<String, StoreError> {
    match token {
        Some(StoredToken { token, digest }) => {
            let sql = "INSERT INTO tokens VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET digest = $2, body = $3";
            let body = serde_json::json!(token).to_string();
            writing.run(sql, args![name, digest.to_string(), body]).await?
        }
        None => writing.run("DELETE FROM tokens WHERE name = $1", args![name]).await?,
    }
    versions::renew(writing, "tokens").await
}

/// Whether a caller is to be deleted that has a token, which another node may just have given it.
pub(super) async fn orphans_a_token(
    connection: &mut Connection,
    changes: &[Change],
) -> Result<bool, StoreError> {
    let is_deletion =
        |change: &&Change| (change.kind, change.action()) == (Kind::Caller, Action::Delete);
    let deleted: HashSet<_> =
        changes.iter().filter(is_deletion).map(|change| &change.name).collect();
    let is_orphan = |stored: &StoredToken| matches!(&stored.token.grant, Grant::Caller(caller) if deleted.contains(caller));
    Ok(!deleted.is_empty() && read_tokens(connection).await?.iter().any(is_orphan))
}
