use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::RootCertStore;
use sqlx::{
    ConnectOptions, Executor, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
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
        let names_authorities = url.query_pairs().any(|(name, _)| name == "sslrootcert")
            || std::env::var_os("PGSSLROOTCERT").is_some();
        let options = with_authorities(options, names_authorities).map_err(wrong)?;
        let name = options.get_application_name().unwrap_or("outweir").to_owned();
        // PgBouncer refuses this parameter, and no column holds a float.
        let options = options.extra_float_digits(None);
        Ok(Self(options.application_name(&name).disable_statement_logging()))
    }
}

/// A server is checked against the authorities that the user names, or else against the system's.
fn with_authorities(
    options: PgConnectOptions,
    are_named: bool,
) -> Result<PgConnectOptions, &'static str> {
    match options.get_ssl_mode() {
        PgSslMode::VerifyCa if !are_named => Err(
            "sslmode=verify-ca needs sslrootcert, since anyone can get a public certificate; add it, or use verify-full",
        ),
        PgSslMode::VerifyFull if !are_named => {
            Ok(options.ssl_root_cert_from_pem(system_roots_pem()))
        }
        // Cargo leaves patches out when it builds a crate from a registry.
        PgSslMode::VerifyCa | PgSslMode::VerifyFull
            if !webpki_roots::TLS_SERVER_ROOTS.is_empty() =>
        {
            Err(
                "this build would trust public authorities beside sslrootcert; build Outweir from its repository",
            )
        }
        _ => Ok(options),
    }
}

fn system_roots_pem() -> Vec<u8> {
    let mut pem = String::new();
    for root in rustls_native_certs::load_native_certs().certs {
        // The driver would refuse all of them for one that it cannot read.
        if RootCertStore::empty().add(root.clone()).is_ok() {
            let body = BASE64_STANDARD.encode(&root);
            pem += &format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        }
    }
    pem.into_bytes()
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
