use std::{fmt, str::FromStr};

use sqlx::{ConnectOptions, Executor, PgConnection, postgres::PgConnectOptions};
use url::Url;

use super::{QUICK_TIMEOUT, within};
use crate::store::StoreError;

/// The driver would log any other with its value, and a misspelt `sslmode` would go unenforced.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// A node that stops in the middle of a transaction loses its locks before others give up on them.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '2s'; \
    SET lock_timeout = '4s'; SET statement_timeout = '5s'; SET client_min_messages = error; \
    SET idle_session_timeout = '10min'; SET tcp_user_timeout = '5s'; \
    SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') <> 'remote_apply'";

/// Where a database is. Neither it nor its errors show the password.
#[derive(Clone)]
pub struct Address(pub(super) PgConnectOptions);

impl FromStr for Address {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        let wrong = |why: &str| StoreError::Address(why.into());
        // A password's unescaped `/` or `#` would make its rest a part that is shown.
        let is_whole = |url: &Url| !url.path().contains('@') && url.fragment().is_none();
        let url = Url::parse(text).ok().filter(is_whole);
        let url = url.filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        let url = url.ok_or_else(|| {
            wrong(
                "write postgres://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded",
            )
        })?;
        if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) {
            return Err(wrong(&format!("its parameters can only be {}", PARAMETERS.join(", "))));
        }
        let options = PgConnectOptions::from_url(&url).map_err(|_| {
            wrong("a value cannot be read; sslmode is disable, prefer, require, verify-ca or verify-full")
        })?;
        let name = options.get_application_name().unwrap_or("outweir").to_owned();
        // PgBouncer refuses this parameter, and no column holds a float.
        let options = options.extra_float_digits(None);
        Ok(Self(options.application_name(&name).disable_statement_logging()))
    }
}

impl Address {
    pub(super) async fn connect(&self) -> Result<PgConnection, StoreError> {
        let connect = async {
            let mut connection = self.0.connect().await?;
            connection.execute(SESSION).await?;
            Ok(connection)
        };
        within(QUICK_TIMEOUT, Box::pin(connect)).await
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.get_database().unwrap_or(self.0.get_username());
        match self.0.get_socket() {
            Some(socket) => write!(f, "{name} at {}", socket.display()),
            None => write!(f, "{name} at {}:{}", self.0.get_host(), self.0.get_port()),
        }
    }
}
