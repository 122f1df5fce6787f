//! Importing: paste or upload, review the notes and the difference, apply.

mod input;
mod review;

use askama::Template;
use axum::{extract::Request, response::Response};
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use self::{input::Input, review::Review};
use super::{
    forms::{Typed, finding_in_words},
    notice::{Notice, Revising},
    page::{Chrome, render},
    words::sentence,
};
use crate::{
    admin::{Problem, Shared, Web, collection::Collection, extract::Params, guard::User},
    config::{
        Document, Item, Kind,
        reading::{Format, Source},
    },
    control::{Edit, Expect, Rejection},
    import::NoteKind,
    store::Revision,
};

const EDITED: &str = "Nothing was applied, because you changed the form after the review. \
    This is the review with your changes";
const STALE: &str = "Nothing was applied, because the configuration changed after the review. \
    This is the review against the present one";

#[derive(Template)]
#[template(path = "import.html")]
struct ImportPage<'a> {
    chrome: Chrome,
    input: &'a Input,
    /// Why nothing was reviewed, or nothing applied.
    refusal: Option<String>,
    review: Option<Review>,
    may_import_dotnet: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    source: String,
}

pub async fn show(
    web: Shared,
    user: User,
    Params(Start { source }): Params<Start>,
) -> Result<Response, Problem> {
    check_role(&user)?;
    Ok(page(&web, &user, &Input::empty(source), None, None))
}

pub async fn preview(web: Shared, user: User, request: Request) -> Result<Response, Problem> {
    check_role(&user)?;
    let input = Input::read(&user, request).await?;
    let review = Review::of(&web, &user, &input).await;
    Ok(review_page(&web, &user, &input, review, None))
}

/// Applies exactly the reviewed document, and only to the revision that it was reviewed against.
pub async fn apply(web: Shared, user: User, request: Request) -> Result<Response, Problem> {
    check_role(&user)?;
    let input = Input::read(&user, request).await?;
    if input.has_changed_since_review() {
        let review = Review::of(&web, &user, &input).await;
        let refusal = Problem::new(StatusCode::CONFLICT, EDITED);
        return Ok(review_page(&web, &user, &input, review, Some(refusal)));
    }
    let (document, reviewed) = reviewed_document(&input.typed)?;
    let expect = Expect::OneOf(vec![reviewed.to_string()]);
    let edit = Edit::Apply { document: document.clone(), prune: false, expect, dry_run: false };
    let list = format!("/{}", input.rules().slug());
    let refusal = match web.submit(&user.author, edit).await {
        Ok(applied) => return Ok(Notice::of_applied(Revising::Apply, &applied).redirect_to(&list)),
        Err(Rejection::Behind(_)) => match applied_already(&web, &user, &document, &reviewed) {
            Some(revision) => {
                return Ok(Notice::Revised(Revising::Apply, revision).redirect_to(&list));
            }
            None => Problem::new(StatusCode::CONFLICT, STALE),
        },
        Err(rejection) => rejection.into(),
    };
    let review = match input.has_content() {
        true => Review::of(&web, &user, &input).await,
        false => Review::of_document(&web, &user, &input, document, Vec::new()).await,
    };
    Ok(review_page(&web, &user, &input, review, Some(refusal)))
}

/// Every import needs at least this permission. Each item's own kind is checked with the change.
fn check_role(user: &User) -> Result<(), Problem> {
    Collection::Config(Kind::FlowRule).check_write(&user.author)
}

fn reviewed_document(typed: &Typed) -> Result<(Document, Revision), Problem> {
    let unreviewed = || Problem::new(StatusCode::BAD_REQUEST, "the form holds no review to apply");
    let source = Source::parse(typed.get("document").as_bytes(), Format::Json);
    let fields = source.map_err(|_| unreviewed())?.value;
    let revision = fields.get("revision").and_then(Value::as_str).and_then(|it| it.parse().ok());
    Ok((Document::read(&fields)?, revision.ok_or_else(unreviewed)?))
}

/// Finds the revision that the first click of a double click made. A browser gives each multipart
/// body a new boundary, so the two requests cannot be deduplicated before they are parsed.
fn applied_already(
    web: &Web,
    user: &User,
    document: &Document,
    reviewed: &Revision,
) -> Option<Revision> {
    let snapshot = web.control.snapshot();
    let next = snapshot.history.after(reviewed).filter(|next| next.author == user.author.name)?;
    let is_in_force = |item: &Item| snapshot.config.get(item.kind(), item.name()) == Some(item);
    let is_same =
        next.changes.len() == document.items.len() && document.items.iter().all(is_in_force);
    is_same.then(|| next.revision.clone())
}

fn review_page(
    web: &Web,
    user: &User,
    input: &Input,
    review: Result<Review, Problem>,
    refusal: Option<Problem>,
) -> Response {
    match review {
        Ok(review) => page(web, user, input, Some(review), refusal),
        Err(problem) => page(web, user, input, None, Some(problem)),
    }
}

fn page(
    web: &Web,
    user: &User,
    input: &Input,
    review: Option<Review>,
    refusal: Option<Problem>,
) -> Response {
    let status = refusal.as_ref().map_or(StatusCode::OK, Problem::status);
    let page = ImportPage {
        chrome: Chrome::new(web, user, Some("import")),
        input,
        refusal: refusal.map(|problem| match status {
            // These messages may begin with a file name, whose case must not change.
            StatusCode::UNPROCESSABLE_ENTITY => problem.detail,
            _ => sentence(&problem.detail),
        }),
        review,
        may_import_dotnet: user.author.role.may_change(Kind::ConnectionRule),
    };
    render(status, &page)
}
