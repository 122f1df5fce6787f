//! Rolls back to a revision or undoes one, after showing the diff.

use askama::Template;
use axum::{Extension, extract::Request, response::Response};
use http::StatusCode;

use super::{
    difference::Difference,
    forms::{Typed, finding_in_words},
    notice::{Notice, Revising},
    page::{Chrome, render},
    words::{counted, sentence},
};
use crate::{
    admin::{
        Problem, Shared, Web,
        api::revisions::{Back, go_back},
        extract::{Named, parameter},
        guard::User,
    },
    config::Name,
    control::Expect,
    store::Revision,
};

const CONFIRMED_CHANGES: usize = 500;
const MOST_LISTED: usize = 20;

#[derive(Template)]
#[template(path = "going_back.html")]
struct ConfirmationPage {
    chrome: Chrome,
    is_undo: bool,
    revision: Revision,
    plan: Result<Plan, Obstacle>,
    was_stale: bool,
}

struct Plan {
    /// The revision that the diff was computed against.
    latest: Revision,
    /// The number of items that would change.
    items: String,
    difference: Difference,
    warnings: Vec<String>,
}

struct Obstacle {
    why: String,
    /// For an undo, the items that have changed since.
    overtaken: Vec<Name>,
}

pub async fn confirm(
    web: Shared,
    user: User,
    Extension(back): Extension<Back>,
    Named(revision): Named,
) -> Result<Response, Problem> {
    confirmation(&web, &user, back, &revision, false).await
}

pub async fn submit(
    web: Shared,
    user: User,
    Extension(back): Extension<Back>,
    Named(revision): Named,
    request: Request,
) -> Result<Response, Problem> {
    let typed = Typed::posted_by(&user, request).await?;
    // The edit requires the revision that was shown, so that only the diff shown is applied.
    let expect = Expect::OneOf(vec![typed.get("latest").to_owned()]);
    let how = if back == Back::Undo { Revising::Undo } else { Revising::Rollback };
    match go_back(&web, &user.author, back, &revision, expect, false).await {
        Ok(applied) => Ok(Notice::of_applied(how, &applied).redirect_to("/history")),
        Err(problem) if problem.status() == StatusCode::PRECONDITION_FAILED => {
            confirmation(&web, &user, back, &revision, true).await
        }
        Err(problem) => Err(problem),
    }
}

async fn confirmation(
    web: &Web,
    user: &User,
    back: Back,
    text: &str,
    was_stale: bool,
) -> Result<Response, Problem> {
    let (revision, is_undo): (Revision, _) = (parameter("revision", text)?, back == Back::Undo);
    let mut status = if was_stale { StatusCode::PRECONDITION_FAILED } else { StatusCode::OK };
    let plan = match go_back(web, &user.author, back, text, Expect::Anything, true).await {
        Ok(planned) => Ok(Plan {
            latest: planned.revision,
            items: counted(planned.changes.len() as u64, "item"),
            difference: Difference::new(&planned.changes, CONFIRMED_CHANGES),
            warnings: (planned.warnings.iter().take(MOST_LISTED))
                .map(|finding| format!("{}: {}", finding.name, finding_in_words(finding)))
                .collect(),
        }),
        Err(problem)
            if matches!(problem.status(), StatusCode::CONFLICT | StatusCode::FORBIDDEN) =>
        {
            status = problem.status();
            let overtaken = if is_undo { overtaken(web, &revision).await? } else { Vec::new() };
            Err(Obstacle { why: sentence(&problem.detail), overtaken })
        }
        Err(problem) => return Err(problem),
    };
    let chrome = Chrome::new(web, user, Some("history"));
    Ok(render(status, &ConfirmationPage { chrome, is_undo, revision, plan, was_stale }))
}

async fn overtaken(web: &Web, revision: &Revision) -> Result<Vec<Name>, Problem> {
    let revised = web.control.revision(revision).await?;
    let config = web.control.snapshot().config;
    let changes = revised.changes.iter().filter(|change| !change.is_in_force(&config));
    Ok(changes.take(MOST_LISTED).map(|change| change.name.clone()).collect())
}
