//! The page that advances an allocator's high-water mark.

use askama::Template;
use axum::{extract::Request, response::Response};
use http::StatusCode;
use serde_json::json;

use super::{
    forms::{Input, Typed},
    notice::Notice,
    page::{Chrome, render},
    words::sentence,
};
use crate::{
    admin::{
        Problem, Shared, Web, api::allocators, collection::Collection, extract::Named, guard::User,
    },
    config::{Invalid, Item, Kind},
    control::Rejection,
    ids::AllocatorState,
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

pub async fn show(web: Shared, user: User, Named(name): Named) -> Result<Response, Problem> {
    page(&web, &user, &name, "", None)
}

pub async fn submit(
    web: Shared,
    user: User,
    Named(name): Named,
    request: Request,
) -> Result<Response, Problem> {
    let typed = Typed::posted_by(&user, request).await?;
    match advance(&web, &user, &name, typed.get("next").trim()).await {
        Ok(notice) => Ok(notice.redirect_to("/allocators")),
        Err(problem) => page(&web, &user, &name, typed.get("next"), Some(problem)),
    }
}

async fn advance(web: &Web, user: &User, name: &str, typed: &str) -> Result<Notice, Problem> {
    let config = web.control.snapshot().config;
    let Some(Item::Allocator(allocator)) = config.get(Kind::Allocator, name) else {
        return Err(Rejection::not_found("allocator", name).into());
    };
    // Users paste a whole ID. If the prefix is all digits, only the length distinguishes an ID from
    // a bare number.
    let prefix = &allocator.prefix;
    let is_id = !prefix.bytes().all(|byte| byte.is_ascii_digit())
        || allocator.width.is_some_and(|width| typed.len() == prefix.len() + width as usize);
    let number = typed.strip_prefix(prefix).filter(|_| is_id).unwrap_or(typed);
    let fields = json!({"next": Input::Number.read(number).map_err(Invalid::from)?});
    allocators::advance(web, &user.author, name, &fields).await?;
    Ok(Notice::Advanced(allocator.name.clone()))
}

fn page(
    web: &Web,
    user: &User,
    name: &str,
    typed: &str,
    problem: Option<Problem>,
) -> Result<Response, Problem> {
    Collection::Config(Kind::Allocator).check_write(&user.author)?;
    let chrome = Chrome::new(web, user, Some("allocators"));
    let state = allocators::issuer(web, name)?.state();
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status);
    let error = problem.map(|problem| {
        sentence(problem.errors.first().map_or(&problem.detail, |error| &error.message))
    });
    Ok(render(status, &AdvancePage { chrome, name, state, typed, error }))
}
