use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{config::Invalid, control::Rejection, store::StoreError};

/// An RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// Each field that is wrong, with the fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldProblem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FieldProblem {
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { title, status: status.as_u16(), detail: detail.to_string(), errors: Vec::new() }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn of_fields(status: StatusCode, invalid: &Invalid) -> Self {
        let errors = invalid
            .0
            .iter()
            .map(|error| FieldProblem { field: error.field(), message: error.message.clone() });
        Self { errors: errors.collect(), ..Self::new(status, invalid) }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::of_fields(StatusCode::UNPROCESSABLE_ENTITY, &invalid)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "the database failed a request");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection {
            Rejection::Invalid(invalid) => return invalid.into(),
            Rejection::Conflict(invalid) => return Self::of_fields(StatusCode::CONFLICT, &invalid),
            Rejection::Store(StoreError::BlocksLeased(_)) => StatusCode::CONFLICT,
            Rejection::Store(error) => return error.into(),
            Rejection::NotFound { .. } => StatusCode::NOT_FOUND,
            Rejection::Stale | Rejection::Behind(_) => StatusCode::PRECONDITION_FAILED,
            Rejection::Forbidden { .. } => StatusCode::FORBIDDEN,
            Rejection::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, rejection)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (self.status(), content_type, Json(&self)).into_response();
        if self.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Bearer realm=\"outweir\""),
            );
        }
        // The console reads this extension to render an error page.
        response.extensions_mut().insert(self);
        response
    }
}

pub async fn method_not_allowed() -> Problem {
    Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "this route does not take that method; see the Allow header",
    )
}
