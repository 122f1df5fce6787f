use crate::{
    config::{Invalid, Role},
    store::StoreError,
};

/// Why a change was not made.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The change is valid in itself, but conflicts with the existing configuration.
    #[error(transparent)]
    Conflict(Invalid),
    #[error("there is no {noun} named {name}")]
    NotFound { noun: &'static str, name: String },
    #[error("it has changed since it was read; read it again and repeat the edit")]
    Stale,
    #[error(
        "the configuration has changed since that revision, and is now at {0}; nothing was changed"
    )]
    Behind(String),
    #[error("the {} role may not change {noun}s", .role.as_str())]
    Forbidden { role: Role, noun: &'static str },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("Outweir is stopping")]
    Stopping,
}

impl Rejection {
    pub fn not_found(noun: &'static str, name: &str) -> Self {
        Self::NotFound { noun, name: name.chars().take(100).collect() }
    }
}
