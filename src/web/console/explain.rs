use askama::Template;
use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;

use super::{
    page::{Chrome, render},
    rows::{self, Cell},
    rule_words::rule_in_words,
    words::{count, sentence},
};
use crate::{
    model::Name,
    web::{
        Shared,
        api::explain::{self, Explanation, Question},
        extract::Params,
        guard::User,
    },
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Typed {
    url: String,
    method: String,
    caller: String,
}

#[derive(Template)]
#[template(path = "explain.html")]
struct ExplainPage<'a> {
    chrome: Chrome,
    typed: &'a Typed,
    answer: Option<Result<Explanation, String>>,
    rules: Vec<(Name, String, Cell)>,
}

pub async fn show(web: Shared, user: User, Params(typed): Params<Typed>) -> Response {
    let question = Question {
        url: typed.url.clone(),
        method: Some(typed.method.trim().into()),
        caller: Some(typed.caller.trim().into()),
    };
    let answer = (!typed.url.is_empty())
        .then(|| explain::answer(&web, question).map_err(|invalid| sentence(&invalid.to_string())));
    let config = web.control.snapshot().config;
    let rules = answer
        .iter()
        .flatten()
        .flat_map(|answer| &answer.flow_rules)
        .filter_map(|name| config.flow_rule(name))
        .map(|rule| (rule.name.clone(), rule_in_words(rule), rows::flow_state(&web, rule)));
    let status = if matches!(answer, Some(Err(_))) {
        StatusCode::UNPROCESSABLE_ENTITY
    } else {
        StatusCode::OK
    };
    render(
        status,
        &ExplainPage {
            chrome: Chrome::new(&web, &user, Some("explain")),
            typed: &typed,
            rules: rules.collect(),
            answer,
        },
    )
}
