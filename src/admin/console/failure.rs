//! Error pages, with links to continue from.

use askama::Template;
use axum::{extract::Request, middleware::Next, response::Response};
use http::{HeaderMap, Method, StatusCode, Uri, header};

use super::{
    link::local_path,
    page::{Chrome, render},
    words::sentence,
};
use crate::admin::{
    Problem, Shared,
    guard::{User, is_for_programs},
};

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage {
    chrome: Chrome,
    title: String,
    detail: String,
    /// The links to offer, as path and label.
    ways_on: Vec<(String, String)>,
}

/// Turns a problem document into an HTML page when the response is meant for a person.
pub async fn as_page(web: Shared, request: Request, next: Next) -> Response {
    let user = request.extensions().get::<User>();
    let Some(user) = user.filter(|_| !is_for_programs(request.uri().path())).cloned() else {
        return next.run(request).await;
    };
    let posted_from = referring_page(request.headers()).filter(|_| request.method() != Method::GET);
    let response = next.run(request).await;
    let Some(problem) = response.extensions().get::<Problem>() else { return response };

    let chrome = Chrome { notice: None, ..Chrome::new(&web, &user, None) };
    let status = problem.status();
    let path = user.uri.path();
    let mut ways_on = Vec::from_iter(posted_from.map(|page| (page, "Go back to the page".into())));
    let is_unreadable =
        matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
    if is_unreadable && user.uri.query().is_some() && local_path(path).is_some() {
        ways_on.push((path.into(), "Open the page without the link's settings".into()));
    }
    let section = format!("/{}", path.split('/').nth(1).unwrap_or_default());
    let links = chrome.groups.iter().flat_map(|(_, links)| links);
    for link in links.rev().filter(|link| link.href == section || link.href == "/") {
        if link.href != path {
            ways_on.push((link.href.clone(), format!("Go to {}", link.label)));
        }
    }
    let (title, detail) = match status {
        StatusCode::METHOD_NOT_ALLOWED => {
            ("Not a page".into(), "This address belongs to a button, and shows nothing.".into())
        }
        _ if is_unreadable => ("This request cannot be read".into(), sentence(&problem.detail)),
        StatusCode::FORBIDDEN => ("Not allowed".into(), sentence(&problem.detail)),
        _ => (problem.title.clone(), sentence(&problem.detail)),
    };
    let mut page = render(status, &FailurePage { chrome, title, detail, ways_on });
    if let Some(allowed) = response.headers().get(header::ALLOW) {
        page.headers_mut().insert(header::ALLOW, allowed.clone());
    }
    page
}

/// The path and query of the page that a request came from.
pub fn referring_page(headers: &HeaderMap) -> Option<String> {
    let url = Uri::try_from(headers.get(header::REFERER)?.as_bytes()).ok()?;
    local_path(url.path_and_query()?.as_str()).map(Into::into)
}
