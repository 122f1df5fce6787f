//! Moving an allocator's mark forward.

use askama::Template;
use axum::{extract::Request, response::Response};
use http::StatusCode;
use serde_json::json;

use super::{
    forms::{Input, Typed},
    notice::Notice,
    page::{Chrome, or_failure, render},
    words::sentence,
};
use crate::{
    control::Rejection,
    ids::AllocatorState,
    model::{Invalid, Item, Kind},
    web::{
        Problem, Shared, Web, api::allocators, collection::Collection, extract::Named, guard::User,
    },
};

#[derive(Template)]
#[template(path = "advance.html")]
struct AdvancePage<'a> {
    chrome: Chrome,
    name: &'a str,
    state: AllocatorState,
    typed: &'a str,
    error: Option<String>,
}

pub async fn show(web: Shared, user: User, Named(name): Named) -> Response {
    or_failure(&web, &user, page(&web, &user, &name, "", None))
}

pub async fn submit(web: Shared, user: User, Named(name): Named, request: Request) -> Response {
    let answer = async {
        let typed = Typed::posted_by(&user, request).await?;
        let advanced = async {
            let config = web.control.snapshot().config;
            let Some(Item::Allocator(allocator)) = config.get(Kind::Allocator, &name) else {
                return Err(Rejection::not_found("allocator", &name).into());
            };
            // People paste the ID as they see it. Digits in a prefix would make that ambiguous.
            let (text, prefix) = (typed.get("next").trim(), &allocator.prefix);
            let is_plain = !prefix.bytes().all(|byte| byte.is_ascii_digit());
            let number = text.strip_prefix(prefix).filter(|_| is_plain).unwrap_or(text);
            let fields = json!({"next": Input::Number.read(number).map_err(Invalid::from)?});
            allocators::advance(&web, &user.author, &name, &fields).await?;
            Ok(Notice::Advanced(allocator.name.clone()))
        };
        match advanced.await {
            Ok(notice) => Ok(notice.redirect_to("/allocators")),
            Err(problem) => page(&web, &user, &name, typed.get("next"), Some(problem)),
        }
    };
    or_failure(&web, &user, answer.await)
}

fn page(
    web: &Web,
    user: &User,
    name: &str,
    typed: &str,
    problem: Option<Problem>,
) -> Result<Response, Problem> {
    Collection::Config(Kind::Allocator).check_write(&user.author)?;
    let (chrome, state) =
        (Chrome::new(web, user, Some("allocators")), allocators::issuer(web, name)?.state());
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status);
    let error = problem.map(|problem| {
        sentence(problem.errors.first().map_or(&problem.detail, |error| &error.message))
    });
    Ok(render(status, &AdvancePage { chrome, name, state, typed, error }))
}
