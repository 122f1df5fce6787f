//! The page that lists the followers of the configuration, and which of them lag.

use askama::Template;
use axum::{extract::Request, response::Response};
use http::StatusCode;

use super::{
    forms::Typed,
    notice::Notice,
    page::{Chrome, render},
    words::count,
};
use crate::{
    admin::{Problem, Shared, api::subscribers, events::Transport, extract::Named, guard::User},
    config::{Name, Role},
    control::{Follower, FollowerState, Rejection},
    store::{Revision, unix_ms},
};

const MAX_ROWS: usize = 200;
/// The most resources, and the most rules, that are shown for each follower.
const MAX_COUNTS: usize = 10;

#[derive(Template)]
#[template(path = "subscribers.html")]
struct SubscribersPage {
    chrome: Chrome,
    revision: Revision,
    followers: Vec<Follower>,
    total: u64,
    up_to_date: u64,
    streams: u64,
    polls: u64,
    may_forget: bool,
}

pub async fn show(web: Shared, user: User) -> Response {
    let mut followers = web.control.followers(unix_ms());
    let total = followers.len() as u64;
    let up_to_date =
        followers.iter().filter(|it| it.state == FollowerState::UpToDate).count() as u64;
    followers.sort_by_key(|follower| follower.state);
    followers.truncate(MAX_ROWS);
    let elsewhere = web.peers.current().into_iter().map(|second| second.subscribers);
    let [streams, polls] = elsewhere
        .fold(Transport::counts(&web.telemetry), |sum, more| [sum[0] + more[0], sum[1] + more[1]]);
    let page = SubscribersPage {
        chrome: Chrome::new(&web, &user, Some("subscribers")),
        revision: web.control.snapshot().revision,
        followers,
        total,
        up_to_date,
        streams,
        polls,
        may_forget: user.author.role == Role::Admin,
    };
    render(StatusCode::OK, &page)
}

pub async fn forget(
    web: Shared,
    user: User,
    Named(name): Named,
    request: Request,
) -> Result<Response, Problem> {
    Typed::posted_by(&user, request).await?;
    let name: Name = name.parse().map_err(|_| Rejection::not_found("subscriber", &name))?;
    match subscribers::forget(&web, &user.author, &name) {
        // `NotFound` means that someone else removed it first, which has the same result.
        Ok(()) | Err(Rejection::NotFound { .. }) => {
            Ok(Notice::Forgotten(name).redirect_to("/subscribers"))
        }
        Err(rejection) => Err(rejection.into()),
    }
}
