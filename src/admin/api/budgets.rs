//! The remaining budgets that vendors have reported.

use axum::Json;
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::items::List;
use crate::{
    admin::{Problem, Shared, Web, extract::Named, guard::User},
    clock,
    cluster::Cleared,
    config::{Author, Role, Vendor},
    control::Rejection,
    limiter::{BudgetState, Duration},
};

#[derive(Serialize, ToSchema)]
#[schema(as = Budget)]
pub struct Listed {
    pub id: String,
    pub origin: String,
    pub vendor: Vendor,
    /// A keyed fingerprint of the account, or null for calls without one.
    pub credential: Option<String>,
    /// The vendor's own bucket, the model or the resource. Null for all of the account's calls.
    pub bucket: Option<String>,
    /// In RFC 3339.
    pub paused_until: Option<String>,
    pub paused_for_ms: u64,
    pub limits: Vec<Limit>,
    pub in_flight: u64,
    pub waiting: u64,
    /// The calls that each has sent, the busiest first. For a pause, all of the account's.
    pub callers: Vec<Spender>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = VendorLimit)]
pub struct Limit {
    pub name: String,
    pub limit: u64,
    /// After the calls in flight.
    pub remaining: u64,
    /// Until it is whole again.
    pub refills_in_ms: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Spender {
    pub name: String,
    pub calls: u64,
}

impl From<BudgetState> for Listed {
    fn from(
        BudgetState {
            id,
            origin,
            vendor,
            credential,
            bucket,
            limits,
            paused_for,
            in_flight,
            waiting,
            spenders,
            ..
        }: BudgetState,
    ) -> Self {
        let ms = |time: Duration| time.as_nanos().div_ceil(1_000_000);
        Self {
            id,
            origin,
            vendor,
            credential,
            bucket: bucket.as_deref().map(Into::into),
            paused_until: paused_for
                .map(|time| format!("{:.3}", clock::timestamp() + std::time::Duration::from(time))),
            paused_for_ms: ms(paused_for.unwrap_or(Duration::ZERO)),
            limits: limits
                .into_iter()
                .map(|left| Limit {
                    name: left.name,
                    limit: left.limit,
                    remaining: left.remaining,
                    refills_in_ms: ms(left.refills_in),
                })
                .collect(),
            in_flight,
            waiting,
            callers: spenders.into_iter().map(|(name, calls)| Spender { name, calls }).collect(),
        }
    }
}

/// What vendors have said is left, and pauses.
#[utoipa::path(get, path = "/api/v1/budgets", tag = "operations", responses((status = 200, description = "Every budget that is known", body = List<Listed>)))]
pub async fn list_budgets(web: Shared) -> Json<List<Listed>> {
    Json(List { items: of_all_nodes(&web) })
}

pub fn of_all_nodes(web: &Web) -> Vec<Listed> {
    web.peers.budgets(web.engine.budgets()).into_iter().map(Into::into).collect()
}

/// Forget a budget, which lifts its pause.
#[utoipa::path(delete, path = "/api/v1/budgets/{name}", tag = "operations", params(("name" = String, Path, description = "Its `id`")),
    responses((status = 204, description = "Forgotten")))]
pub async fn forget_budget(
    web: Shared,
    user: User,
    Named(id): Named,
) -> Result<StatusCode, Problem> {
    forget(&web, &user.author, &id)?;
    Ok(StatusCode::NO_CONTENT)
}

pub fn forget(web: &Web, author: &Author, id: &str) -> Result<(), Rejection> {
    if author.role == Role::Viewer {
        return Err(Rejection::Forbidden { role: author.role, noun: "budget" });
    }
    if !(web.engine.forget_budget(id, None) | web.peers.forget_budget(id)) {
        return Err(Rejection::not_found("budget", id));
    }
    (web.publish_cleared)(Cleared::Budget(id.into()));
    tracing::info!(budget = id, author = author.name, "budget forgotten");
    Ok(())
}
