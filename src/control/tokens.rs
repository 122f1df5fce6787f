//! Tokens take the same lock as other changes, since they refer to callers, but make no revision.

use std::sync::Arc;

use super::{Control, Expect, Rejection, Snapshot, edit::check_count, uncancellable};
use crate::{
    config::{Author, Digest, Grant, Invalid, Kind, Token},
    store::{StoreError, StoredToken},
};

impl Control {
    /// Returns the secret if the token is new. An existing token keeps its secret.
    pub async fn put_token(
        self: &Arc<Self>,
        author: &Author,
        token: Token,
        expect: Expect,
    ) -> Result<Option<String>, Rejection> {
        let control = self.clone();
        let author = author.name.clone();
        uncancellable(async move {
            let secret = Digest::new_secret();
            let digest = Digest::of(&secret);
            let plan = |snapshot: &Snapshot| {
                let present = snapshot.tokens.get(&token.name);
                expect.check("token", present.map(|stored| Digest::tag_of(&stored.token)))?;
                check_count("token", snapshot.tokens.len() + usize::from(present.is_none()))?;
                if let Grant::Caller(caller) = &token.grant
                    && snapshot.config.get(Kind::Caller, caller).is_none()
                {
                    let fix = match control.lint(&snapshot.config).caller_like(caller) {
                        Some(meant) => format!("did you mean {meant}?"),
                        None => "create it first".into(),
                    };
                    let why = format!("there is no caller named {caller}; {fix}");
                    return Err(Invalid::field("caller", why).into());
                }
                let digest = present.map_or(digest, |stored| stored.digest);
                Ok(Some(StoredToken { token: token.clone(), digest }))
            };
            let was_there = control.change_token(&token.name, plan).await?;
            tracing::info!(name = &*token.name, author, "token saved");
            Ok((!was_there).then_some(secret))
        })
        .await
    }

    pub async fn delete_token(
        self: &Arc<Self>,
        author: &Author,
        name: String,
        expect: Expect,
    ) -> Result<(), Rejection> {
        let control = self.clone();
        let author = author.name.clone();
        uncancellable(async move {
            let plan = |snapshot: &Snapshot| {
                let present = snapshot.tokens.get(name.as_str());
                let present = present.ok_or_else(|| Rejection::not_found("token", &name))?;
                expect.check("token", Some(Digest::tag_of(&present.token)))?;
                Ok(None)
            };
            control.change_token(&name, plan).await?;
            tracing::info!(name, author, "token deleted");
            Ok(())
        })
        .await
    }

    /// Stores the result of `plan`, and retries if another node committed first. Returns whether
    /// the token existed before.
    async fn change_token(
        &self,
        name: &str,
        plan: impl Fn(&Snapshot) -> Result<Option<StoredToken>, Rejection>,
    ) -> Result<bool, Rejection> {
        let _guard = self.lock_for_write().await?;
        loop {
            let mut snapshot = self.snapshot();
            let token = plan(&snapshot)?;

            snapshot.tokens_version = match self
                .store
                .change_token(&snapshot.revision, &snapshot.tokens_version, name, token.as_ref())
                .await
            {
                Err(StoreError::Outdated) => {
                    self.reload().await?;
                    continue;
                }
                version => version?,
            };
            let tokens = Arc::make_mut(&mut snapshot.tokens);
            let before = match token {
                Some(stored) => tokens.insert(stored.token.name.clone(), stored),
                None => tokens.remove(name),
            };
            self.publish(snapshot);
            return Ok(before.is_some());
        }
    }
}
