use axum::Json;

use super::items::List;
use crate::{
    admin::{Shared, Web},
    cluster::NodeInfo,
};

/// The nodes: this one first, then the others by when they started.
#[utoipa::path(get, path = "/api/v1/nodes", tag = "operations", responses((status = 200, description = "Every node that has been heard from", body = List<NodeInfo>)))]
pub async fn list_nodes(web: Shared) -> Json<List<NodeInfo>> {
    Json(List { items: nodes(&web) })
}

pub fn nodes(web: &Web) -> Vec<NodeInfo> {
    let mut others = web.peers.nodes();
    others.sort_by_key(|node| node.started_ms);
    [(web.own_node)()].into_iter().chain(others).collect()
}
