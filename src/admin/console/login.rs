use askama::Template;
use axum::{
    Extension,
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, Method, StatusCode, header};
use serde::Deserialize;

use super::{
    failure::referring_page,
    forms::Typed,
    link::{link, local_path},
    page::render,
    words::sentence,
};
use crate::{
    admin::{
        Problem, Shared, Web,
        extract::{Params, read_body},
        guard::{Source, User, retry_later},
    },
    auth::{Credential, FORWARDED_PROTO, LOGIN_LIFETIME},
    config::{Digest, headers::LOGIN_COOKIE},
    store::StoreError,
};

const MOST_RESUMED_BYTES: usize = 128 << 10;
/// The login is unauthenticated, so its body limit is far below that of other forms. URL encoding
/// can triple the size of a resumed form.
const MOST_LOGIN_BYTES: usize = 4 * MOST_RESUMED_BYTES;

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    next: &'a str,
    /// The encoded form, if one was posted after the login had ended.
    resume: &'a str,
    error: Option<String>,
}

#[derive(Deserialize)]
pub struct Visit {
    code: Option<String>,
    #[serde(default)]
    next: String,
}

/// Sends a browser to log in and then back to its destination. An item's form keeps its input.
pub async fn to_login(request: Request) -> Response {
    if request.method().is_safe() {
        let next = request.uri().path_and_query().map(|next| next.as_str());
        let next = next.filter(|next| *next != "/").unwrap_or_default();
        return Redirect::to(&link("/login", [("next", next)])).into_response();
    }
    let path = request.uri().path().to_owned();
    let posted_from = referring_page(request.headers()).unwrap_or_default();
    let typed = match path.ends_with("/new") || path.ends_with("/edit") {
        true => read_body(request, MOST_RESUMED_BYTES).await.unwrap_or_default(),
        false => Default::default(),
    };
    let resume = &*String::from_utf8_lossy(&typed);
    let (next, error) = match resume {
        "" => (posted_from, "Your login has ended, so nothing was changed. Log in again."),
        _ => (path, "Your login has ended, so nothing was saved. Log in to go on with the form."),
    };
    render(StatusCode::UNAUTHORIZED, &LoginPage { next: &next, resume, error: Some(error.into()) })
}

pub async fn show(
    web: Shared,
    method: Method,
    headers: HeaderMap,
    Params(visit): Params<Visit>,
) -> Response {
    let page = LoginPage { next: &visit.next, resume: "", error: None };
    // A link checker's HEAD request must not use up the one-time code.
    let Some(code) = visit.code.filter(|_| method == Method::GET) else {
        return render(StatusCode::OK, &page);
    };
    let refusal = "This link has been used or has expired. Log in with a token.";
    enter(&web, web.auth.log_in_with_code(&code).await, page, &headers, refusal)
}

pub async fn submit(
    web: Shared,
    Extension(Source(source)): Extension<Source>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response, Problem> {
    let typed = Typed::read(request, MOST_LOGIN_BYTES).await?;
    let token = typed.get("token").trim();
    let page = LoginPage { next: typed.get("next"), resume: typed.get("resume"), error: None };
    web.refresh_on_miss(Credential::Token(Digest::of(token))).await;
    if !token.is_empty()
        && let Err(throttled) = web.auth.throttle(Digest::of(token), source)
    {
        let page = LoginPage { error: Some(sentence(&throttled.to_string())), ..page };
        return Ok(retry_later(throttled, render(StatusCode::TOO_MANY_REQUESTS, &page)));
    }
    let login = web.auth.log_in_with_token(token).await;
    Ok(enter(&web, login, page, &headers, "That is not a token with a role."))
}

fn enter(
    web: &Web,
    login: Result<Option<String>, StoreError>,
    page: LoginPage<'_>,
    headers: &HeaderMap,
    refusal: &str,
) -> Response {
    let (status, error) = match login {
        Ok(Some(cookie)) => {
            let cookie = set_cookie(web, &cookie, LOGIN_LIFETIME.as_secs(), headers);
            let next = local_path(page.next).unwrap_or("/");
            // After 307 the browser posts again, and the form's page shows what was typed.
            let redirect = if page.resume.is_empty() { Redirect::to } else { Redirect::temporary };
            return ([(header::SET_COOKIE, cookie)], redirect(next)).into_response();
        }
        Ok(None) => (StatusCode::UNAUTHORIZED, refusal.to_owned()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, sentence(&error.to_string())),
    };
    render(status, &LoginPage { error: Some(error), ..page })
}

pub async fn log_out(
    web: Shared,
    user: User,
    headers: HeaderMap,
    request: Request,
) -> Result<Response, Problem> {
    Typed::posted_by(&user, request).await?;
    if let Credential::Login(login) = user.credential {
        web.auth.log_out(login).await?;
    }
    let cookie = set_cookie(&web, "", 0, &headers);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/login")).into_response())
}

fn set_cookie(web: &Web, value: &str, seconds: u64, request: &HeaderMap) -> String {
    // These headers need no trusted sender: a false value only stops the sender's own cookie from
    // being sent back.
    let says_https =
        |name| request.get(name).is_some_and(|value| value.as_bytes().starts_with(b"https"));
    let over_tls = web.serves_tls || says_https(header::ORIGIN) || says_https(FORWARDED_PROTO);
    let secure = if over_tls { "; Secure" } else { "" };
    format!("{LOGIN_COOKIE}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}
