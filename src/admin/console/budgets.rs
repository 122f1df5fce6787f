use askama::Template;
use axum::{extract::Request, response::Response};
use http::StatusCode;

use super::{
    forms::Typed,
    notice::Notice,
    page::{Chrome, render},
    words::{count, roughly},
};
use crate::{
    admin::{
        Problem, Shared,
        api::budgets::{self, Listed},
        extract::Named,
        guard::User,
    },
    config::Role,
    control::Rejection,
};

const MOST_SHOWN: usize = 200;

#[derive(Template)]
#[template(path = "budgets.html")]
struct BudgetsPage {
    chrome: Chrome,
    /// Each budget with the name of its upstream, or else its origin.
    budgets: Vec<(Listed, String)>,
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
    let rules = web.engine.rules();
    let named = |budget: Listed| {
        let name = rules.budget_name(&budget.origin, budget.bucket.as_deref().unwrap_or_default());
        (budget, name)
    };
    let budgets = budgets.into_iter().map(named).collect();
    let chrome = Chrome::new(&web, &user, Some("budgets"));
    let may_lift = user.author.role != Role::Viewer;
    render(StatusCode::OK, &BudgetsPage { chrome, budgets, more, may_lift })
}

pub async fn lift(
    web: Shared,
    user: User,
    Named(id): Named,
    request: Request,
) -> Result<Response, Problem> {
    Typed::posted_by(&user, request).await?;
    let notice = match budgets::forget(&web, &user.author, &id) {
        Ok(()) => Notice::Lifted,
        Err(Rejection::NotFound { .. }) => Notice::Unchanged,
        Err(other) => return Err(other.into()),
    };
    Ok(notice.redirect_to("/budgets"))
}

fn time(ms: &u64) -> String {
    roughly((*ms as f64 / 1000.0).ceil())
}
