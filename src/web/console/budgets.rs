use askama::Template;
use axum::{
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use http::StatusCode;

use super::{
    forms::Typed,
    page::{Chrome, or_failure, render},
    words::{count, roughly},
};
use crate::{
    model::Role,
    web::{
        Shared,
        api::budgets::{self, Listed},
        extract::Named,
        guard::User,
    },
};

const MOST_SHOWN: usize = 200;

#[derive(Template)]
#[template(path = "budgets.html")]
struct BudgetsPage {
    chrome: Chrome,
    budgets: Vec<Listed>,
    more: usize,
    may_lift: bool,
}

pub async fn show(web: Shared, user: User) -> Response {
    let mut budgets = budgets::of_all_nodes(&web);
    let more = budgets.len().saturating_sub(MOST_SHOWN);
    if more > 0 {
        budgets.sort_by_key(|budget| budget.paused_for_ms < 1000);
        budgets.truncate(MOST_SHOWN);
    }
    let (chrome, may_lift) =
        (Chrome::new(&web, &user, Some("budgets")), user.author.role != Role::Viewer);
    render(StatusCode::OK, &BudgetsPage { chrome, budgets, more, may_lift })
}

pub async fn lift(web: Shared, user: User, Named(id): Named, request: Request) -> Response {
    let page = async {
        Typed::posted_by(&user, request).await?;
        budgets::forget(&web, &user.author, &id)?;
        Ok(Redirect::to("/budgets").into_response())
    };
    or_failure(&web, &user, page.await)
}

fn time(ms: &u64) -> String {
    roughly((*ms as f64 / 1000.0).ceil())
}
