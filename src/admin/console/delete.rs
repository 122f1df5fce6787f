//! Deletes an item, after showing what depends on it.

use askama::Template;
use axum::{extract::Request, response::Response};
use http::{StatusCode, Uri};

use super::{
    dependents::{self, Dependent},
    forms::{self, Typed},
    link::parameter_of,
    notice::Notice,
    page::{Chrome, render},
    section::Section,
    words::sentence,
};
use crate::{
    admin::{Problem, collection::Collection, extract::Named},
    config::Digest,
    control::Expect,
};

const MOST_LISTED: usize = 100;

#[derive(Template)]
#[template(path = "delete.html")]
struct DeletePage<'a> {
    chrome: Chrome,
    collection: Collection,
    name: &'a str,
    tag: String,
    consequence: &'static str,
    /// The dependents that block the deletion, and those that do not. Each list comes with the
    /// number of entries left out.
    blocking: (Vec<Dependent>, usize),
    affected: (Vec<Dependent>, usize),
    refusal: Option<String>,
    back: String,
}

pub async fn confirm(section: Section, Named(name): Named, uri: Uri) -> Result<Response, Problem> {
    let back = parameter_of(uri.query().unwrap_or_default(), "back").unwrap_or_default();
    confirmation(&section, &name, &back, None)
}

pub async fn delete(
    section: Section,
    Named(name): Named,
    request: Request,
) -> Result<Response, Problem> {
    let Section { web, user, collection } = &section;
    let typed = Typed::posted_by(user, request).await?;
    let expect = Expect::OneOf(vec![typed.get("tag").to_owned()]);
    let page = section.page_after(typed.get("back"), &name);
    match (collection.delete(web, &user.author, name.clone(), expect).await, name.parse()) {
        (Err(problem), _) => confirmation(&section, &name, &page, Some(problem)),
        (Ok(()), Ok(name)) => Ok(Notice::Deleted(*collection, name).redirect_to(&page)),
        (Ok(()), Err(_)) => Ok(Notice::Unchanged.redirect_to(&page)),
    }
}

fn confirmation(
    section: &Section,
    name: &str,
    back: &str,
    problem: Option<Problem>,
) -> Result<Response, Problem> {
    section.check_write()?;
    let fields = section.get(name)?;
    let collection = section.collection;
    let dependents = dependents::of(&section.web.control.snapshot(), collection, name);
    let (blocking, affected) = dependents.into_iter().partition(|dependent| dependent.blocks);
    let [blocking, affected] = [blocking, affected].map(|mut list: Vec<_>| {
        let more = list.drain(list.len().min(MOST_LISTED)..).count();
        (list, more)
    });
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status);
    let refusal = problem.map(|problem| match status {
        StatusCode::PRECONDITION_FAILED => {
            format!("Someone changed this {} while this page was open.", collection.noun())
        }
        _ => sentence(&problem.detail),
    });
    let page = DeletePage {
        chrome: section.chrome(),
        collection,
        name,
        tag: Digest::tag_of(&fields),
        consequence: forms::of(collection).on_delete,
        blocking,
        affected,
        refusal,
        back: section.page_after(back, name),
    };
    Ok(render(status, &page))
}
