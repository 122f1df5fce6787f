use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::Kind;
use crate::config::{
    Invalid, Name,
    reading::{Fields, values::*},
};

/// A credential for the admin port (with `role`) or for the gateway (with `caller`).
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Token {
    pub name: Name,
    #[serde(flatten)]
    pub grant: Grant,
    /// From then on it opens nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Role(Role),
    Caller(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }

    pub fn may_change(self, kind: Kind) -> bool {
        self == Self::Admin || (self == Self::Operator && kind == Kind::FlowRule)
    }
}

impl Token {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        let roles = [Role::Admin, Role::Operator, Role::Viewer].map(|role| (role.as_str(), role));
        let mut fields = Fields::of(value)?;
        let name = fields.required("name", "\"deploy\"", parsed);
        let role = fields.optional("role", choice(&roles)).map(Grant::Role);
        let caller = fields.optional("caller", parsed).map(Grant::Caller);
        let expires_at = fields.optional("expires_at", instant);
        if fields.has("role") == fields.has("caller") {
            fields.reject(
                "role",
                "give either a role, for the admin port, or a caller, for the gateway",
            );
        }
        fields.finish(|| Some(Self { name: name?, grant: role.or(caller)?, expires_at }))
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.expires_at.is_some_and(|at| at.as_millisecond() <= now_ms as i64)
    }
}
