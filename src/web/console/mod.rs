//! The console: server-rendered pages and plain forms. Script only keeps pages live.

mod advance;
mod alerts;
mod budgets;
mod calls;
mod delete;
mod difference;
mod edit;
mod edit_page;
mod explain;
mod forms;
mod history;
mod import;
mod link;
mod list;
mod login;
mod nodes;
mod page;
mod preview;
mod rehearsal;
mod rows;
mod rule_words;
mod section;
mod subscribers;
mod traffic;
mod words;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Request},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::StatusCode;
pub use login::to_login;

use super::{Problem, Shared, Web, collection::Collection, guard};

pub fn routes() -> Router<Arc<Web>> {
    let pages = Router::new()
        .route("/", get(traffic::show))
        .route("/calls", get(calls::show))
        .route("/alerts", get(alerts::show))
        .route("/budgets", get(budgets::show))
        .route("/budgets/{name}/lift", post(budgets::lift))
        .route("/nodes", get(nodes::show))
        .route("/explain", get(explain::show))
        .route("/history", get(history::show))
        .route("/history/{revision}/rollback", get(history::confirm).post(history::submit))
        .route("/subscribers", get(subscribers::show))
        .route("/subscribers/{name}/forget", post(subscribers::forget))
        .route("/login", get(login::show).post(login::submit))
        .route("/logout", post(login::log_out))
        // The upload is read under the same limit as every other body.
        .route(
            "/import",
            get(import::show).post(import::preview).layer(DefaultBodyLimit::disable()),
        )
        .route("/import/apply", post(import::apply))
        .route("/allocators/{name}/advance", get(advance::show).post(advance::submit));
    Collection::all().fold(pages, |pages, collection| {
        let section = Router::new()
            .route("/", get(list::show))
            .route("/new", get(edit::show_new).post(edit::create))
            .route("/{name}/edit", get(edit::show).post(edit::update))
            .route("/{name}/delete", get(delete::confirm).post(delete::delete));
        pages.nest(&format!("/{}", collection.slug()), section.layer(Extension(collection)))
    })
}

pub async fn not_found(web: Shared, request: Request) -> Response {
    match request.extensions().get().filter(|_| !guard::is_for_programs(request.uri().path())) {
        Some(user) => page::Chrome::new(&web, user, None)
            .failure(Problem::new(StatusCode::NOT_FOUND, "there is no such page")),
        None => {
            Problem::new(StatusCode::NOT_FOUND, "there is no such route; see /api/v1/openapi.json")
                .into_response()
        }
    }
}
