//! The six kinds as named JSON objects, shared by the API and the console.

use http::StatusCode;
use serde_json::{Value, json};

use super::{Problem, Web};
use crate::{
    config::{Action, Author, Item, Kind, Name, Role, Token},
    control::{Edit, Expect, Rejection, Snapshot},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collection {
    Config(Kind),
    Tokens,
}

pub struct Saved {
    pub name: Name,
    /// The item's fields as they are stored.
    pub fields: Value,
    pub created: bool,
    /// A new token's secret.
    pub secret: Option<String>,
}

impl Collection {
    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL.map(Self::Config).into_iter().chain([Self::Tokens])
    }

    pub fn slug(self) -> &'static str {
        match self {
            Self::Config(kind) => kind.slug(),
            Self::Tokens => "tokens",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Config(kind) => kind.noun(),
            Self::Tokens => "token",
        }
    }

    pub fn check_read(self, author: &Author) -> Result<(), Problem> {
        if self == Self::Tokens && author.role != Role::Admin {
            return Err(Problem::new(StatusCode::FORBIDDEN, "only the admin role may see tokens"));
        }
        Ok(())
    }

    pub fn check_write(self, author: &Author) -> Result<(), Problem> {
        let allowed = match self {
            Self::Config(kind) => author.role.may_change(kind),
            Self::Tokens => author.role == Role::Admin,
        };
        if allowed {
            Ok(())
        } else {
            Err(Rejection::Forbidden { role: author.role, noun: self.noun() }.into())
        }
    }

    pub fn names(self, snapshot: &Snapshot) -> Vec<&str> {
        match self {
            Self::Config(kind) => snapshot.config.list(kind).map(|item| &**item.name()).collect(),
            Self::Tokens => snapshot.tokens.keys().map(|name| &**name).collect(),
        }
    }

    pub fn get(self, snapshot: &Snapshot, name: &str) -> Result<Value, Problem> {
        let fields = match self {
            Self::Config(kind) => snapshot.config.get(kind, name).map(Item::to_json),
            Self::Tokens => snapshot.tokens.get(name).map(|stored| json!(stored.token)),
        };
        fields.ok_or_else(|| Rejection::not_found(self.noun(), name).into())
    }

    pub async fn save(
        self,
        web: &Web,
        author: &Author,
        fields: &Value,
        expect: Expect,
    ) -> Result<Saved, Problem> {
        self.check_write(author)?;
        match self {
            Self::Config(kind) => {
                let item = kind.read(fields)?;
                let name = item.name().clone();
                let fields = item.to_json();
                let applied = web.control.submit(author, Edit::Put(item, expect)).await?;
                let created =
                    applied.changes.iter().any(|change| change.action() == Action::Create);
                Ok(Saved { name, fields, created, secret: None })
            }
            Self::Tokens => {
                let token = Token::read(fields)?;
                if token.has_expired(crate::clock::unix_ms()) {
                    let why = "is in the past; to end a token now, delete it";
                    return Err(crate::config::Invalid::field("expires_at", why).into());
                }
                let name = token.name.clone();
                let fields = json!(token);
                let secret = web.control.put_token(author, token, expect).await?;
                Ok(Saved { name, fields, created: secret.is_some(), secret })
            }
        }
    }

    pub async fn delete(
        self,
        web: &Web,
        author: &Author,
        name: String,
        expect: Expect,
    ) -> Result<(), Problem> {
        self.check_write(author)?;
        match self {
            Self::Config(kind) => {
                drop(web.control.submit(author, Edit::Delete(kind, name, expect)).await?)
            }
            Self::Tokens => web.control.delete_token(author, name, expect).await?,
        }
        Ok(())
    }
}
