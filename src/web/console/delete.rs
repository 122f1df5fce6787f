use askama::Template;
use axum::{
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use http::StatusCode;

use super::{
    forms::{self, Typed},
    page::{Chrome, render},
    section::Section,
};
use crate::{
    control::Expect,
    model::Digest,
    web::{collection::Collection, extract::Named},
};

#[derive(Template)]
#[template(path = "delete.html")]
struct DeletePage<'a> {
    chrome: Chrome,
    collection: Collection,
    name: &'a str,
    tag: String,
    consequence: &'static str,
}

pub async fn confirm(section: Section, Named(name): Named) -> Response {
    let page = section.check_write().and_then(|()| section.get(&name)).map(|fields| {
        let (chrome, collection) = (section.chrome(), section.collection);
        let (tag, consequence) = (Digest::tag_of(&fields), forms::of(collection).on_delete);
        render(StatusCode::OK, &DeletePage { chrome, collection, name: &name, tag, consequence })
    });
    section.or_failure(page)
}

pub async fn delete(section: Section, Named(name): Named, request: Request) -> Response {
    let Section { web, user, collection } = &section;
    let page = async {
        let typed = Typed::posted_by(user, request).await?;
        let expect = Expect::OneOf(vec![typed.get("tag").to_owned()]);
        collection.delete(web, &user.author, name, expect).await?;
        Ok(Redirect::to(&format!("/{}?deleted=true", collection.slug())).into_response())
    };
    section.or_failure(page.await)
}
