use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;

use super::{Auth, Bearer, Credential};
use crate::{
    config::Digest,
    store::{Login, Store, StoreError, unix_ms},
};

pub const LOGIN_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// The link expires because it may stay in a terminal's history for a long time.
const LINK_LIFETIME: Duration = Duration::from_secs(3600);
/// Above this limit, a token's oldest login is ended.
const LOGINS_PER_TOKEN: usize = 100;

pub struct Logins {
    store: Store,
    open: Mutex<HashMap<Digest, Login>>,
    /// The version of the stored logins when they were last read. The lock is held while `open` is
    /// synchronised with the database, so that a stale read cannot undo a login or a logout.
    version: tokio::sync::Mutex<String>,
    /// The one-time code, and when it expires.
    link: Mutex<Option<(Digest, i64)>>,
}

impl Logins {
    pub async fn load(store: Store) -> Result<Self, StoreError> {
        let version = store.versions().await?.logins.into();
        Ok(Self { open: Mutex::new(read(&store).await?), version, link: Mutex::default(), store })
    }

    pub fn token_of(&self, login: Digest) -> Option<Digest> {
        self.open
            .lock()
            .get(&login)
            .filter(|login| login.expires_ms > unix_ms())
            .map(|login| login.token)
    }

    async fn start(&self, token: Digest) -> Result<String, StoreError> {
        let cookie = Digest::new_secret();
        let login = Login { digest: Digest::of(&cookie), token, expires_ms: after(LOGIN_LIFETIME) };
        self.store.add_login(&login).await?;
        let surplus = {
            let _version = self.version.lock().await;
            let mut open = self.open.lock();
            let now = unix_ms();
            open.retain(|_, login| login.expires_ms > now);
            let same_token: Vec<_> =
                open.values().filter(|other| other.token == token).copied().collect();
            open.insert(login.digest, login);
            let is_full = same_token.len() >= LOGINS_PER_TOKEN;
            let oldest = same_token.into_iter().min_by_key(|login| login.expires_ms);
            oldest.filter(|_| is_full).and_then(|oldest| open.remove(&oldest.digest))
        };
        if let Some(oldest) = surplus {
            self.store.delete_login(oldest.digest).await?;
        }
        Ok(cookie)
    }
}

impl Auth {
    /// Loads the logins and logouts of other nodes.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let Logins { store, open, version, .. } = &self.logins;
        let stored = store.versions().await?.logins;
        let mut version = version.lock().await;
        if *version != stored {
            let logins = read(store).await?;
            *open.lock() = logins;
            *version = stored;
        }
        Ok(())
    }

    /// A code that logs in once, as the admin token.
    pub fn new_login_code(&self) -> String {
        let code = Digest::new_secret();
        *self.logins.link.lock() = Some((Digest::of(&code), after(LINK_LIFETIME)));
        code
    }

    /// Returns the cookie's value, if the code is valid.
    pub async fn log_in_with_code(&self, code: &str) -> Result<Option<String>, StoreError> {
        let fits = |(digest, expires): &mut (Digest, i64)| {
            *digest == Digest::of(code) && *expires > unix_ms()
        };
        if self.logins.link.lock().take_if(fits).is_none() {
            return Ok(None);
        }
        self.logins.start(self.admin_token).await.map(Some)
    }

    /// Returns the cookie's value, if the token has a role.
    pub async fn log_in_with_token(&self, token: &str) -> Result<Option<String>, StoreError> {
        let digest = Digest::of(token);
        match self.bearer(Credential::Token(digest)) {
            Some(Bearer::User(_)) => self.logins.start(digest).await.map(Some),
            _ => Ok(None),
        }
    }

    pub async fn log_out(&self, login: Digest) -> Result<(), StoreError> {
        // The stored login is deleted first, so that a restart cannot bring it back.
        self.logins.store.delete_login(login).await?;
        let _version = self.logins.version.lock().await;
        self.logins.open.lock().remove(&login);
        Ok(())
    }
}

async fn read(store: &Store) -> Result<HashMap<Digest, Login>, StoreError> {
    Ok(store.load_logins().await?.into_iter().map(|login| (login.digest, login)).collect())
}

fn after(time: Duration) -> i64 {
    unix_ms() + time.as_millis() as i64
}
