//! How the installation stands, in one reply.

use std::collections::HashMap;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    admin::{Shared, api::nodes},
    cluster::NodeInfo,
    config::{BaseUrl, Name},
    traffic::Alert,
};

#[derive(Serialize, ToSchema)]
pub struct Status {
    /// Of the node that answers.
    version: &'static str,
    revision: String,
    nodes: Vec<NodeInfo>,
    upstreams: Vec<UpstreamStatus>,
    /// The active ones, newest first, as in `alert` events.
    #[schema(value_type = Vec<Object>)]
    alerts: Vec<Alert>,
}

#[derive(Serialize, ToSchema)]
struct UpstreamStatus {
    name: Name,
    url: BaseUrl,
    /// Its unknown calls, or null if it has never had a journal.
    unresolved: Option<u64>,
}

/// The nodes, the upstreams and the active alerts.
#[utoipa::path(get, path = "/api/v1/status", tag = "operations",
    responses((status = 200, description = "The status", body = Status)))]
pub async fn status(web: Shared) -> Json<Status> {
    let snapshot = web.control.snapshot();
    let unresolved = HashMap::<_, _>::from_iter(web.journal.unresolved());
    let upstreams = snapshot.config.upstreams().map(|upstream| UpstreamStatus {
        name: upstream.name.clone(),
        url: upstream.url.clone(),
        unresolved: unresolved.get(&*upstream.name).copied(),
    });
    Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        revision: snapshot.revision.to_string(),
        nodes: nodes::nodes(&web),
        upstreams: upstreams.collect(),
        alerts: web.telemetry.alerts.all().into_iter().filter(Alert::is_active).collect(),
    })
}
