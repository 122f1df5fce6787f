use askama::Template;
use axum::response::Response;
use http::StatusCode;

use super::{
    page::{Chrome, render},
    words::count,
};
use crate::{
    admin::{Shared, api::nodes::nodes, guard::User},
    cluster::NodeInfo,
};

#[derive(Template)]
#[template(path = "nodes.html")]
struct NodesPage {
    chrome: Chrome,
    nodes: Vec<NodeInfo>,
}

impl NodesPage {
    fn is_on_another_revision(&self, node: &NodeInfo) -> bool {
        self.nodes.first().is_some_and(|own| own.revision != node.revision)
    }
}

pub async fn show(web: Shared, user: User) -> Response {
    render(
        StatusCode::OK,
        &NodesPage { chrome: Chrome::new(&web, &user, Some("nodes")), nodes: nodes(&web) },
    )
}
