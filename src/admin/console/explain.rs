use askama::Template;
use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;

use super::{
    edit_page::offered,
    forms::Offer,
    link::link,
    page::{Chrome, render},
    rows::{self, Cell},
    rule_words::rule_in_words,
    words::{count, sentence},
};
use crate::{
    admin::{
        Shared, Web,
        explain::{self, Check, CheckKind, Effect, Explanation, Question},
        extract::Params,
        guard::User,
    },
    config::{Config, Invalid},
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
    offers: [(Offer, Vec<String>); 2],
    answer: Option<Answer<'a>>,
    /// The field at fault, and the message.
    error: Option<(String, String)>,
}

struct Answer<'a> {
    explanation: &'a Explanation,
    /// The whole answer in a sentence, and its tone.
    summary: (&'static str, &'static str),
    lines: Vec<Line<'a>>,
    refused_calls: String,
}

struct Line<'a> {
    check: &'a Check,
    /// The item's kind, the link to its page, and that link's text.
    noun: &'static str,
    link: Option<(String, &'a str)>,
    /// For a flow rule: its sentence and its state.
    rule: Option<(String, Cell)>,
}

impl Line<'_> {
    /// The tag's tone and text.
    fn tag(&self) -> (&'static str, &'static str) {
        match (self.check.now, &self.check.condition) {
            (Effect::Refuses, None) => ("bad", "Refuses"),
            (Effect::Refuses, Some(_)) => ("warn", "May refuse"),
            (Effect::Waits, None) => ("warn", "Delays"),
            (Effect::Waits, Some(_)) => ("warn", "May delay"),
            (Effect::Passes, _) => ("good", "Passes"),
        }
    }
}

pub async fn show(web: Shared, user: User, Params(typed): Params<Typed>) -> Response {
    let method = Some(typed.method.clone());
    let caller = Some(typed.caller.clone());
    let question = Question { url: typed.url.clone(), method, caller };
    let asked = (!typed.url.trim().is_empty()).then(|| explain::answer(&web, &question));
    let config = web.control.snapshot().config;
    let error =
        asked.as_ref().and_then(|asked| asked.as_ref().err()).and_then(|Invalid(errors)| {
            let (field, why) = errors.first().map(|error| (error.field(), &error.message))?;
            let label = if field == "url" { "URL" } else { "Method" };
            Some((field, sentence(&format!("{label}: {why}"))))
        });
    let status = if error.is_some() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    let page = ExplainPage {
        chrome: Chrome::new(&web, &user, Some("explain")),
        typed: &typed,
        offers: [Offer::Selectors, Offer::Callers].map(|offer| (offer, offered(offer, &config))),
        answer: asked.iter().flatten().next().map(|it| answer(&web, &config, it)),
        error,
    };
    render(status, &page)
}

fn answer<'a>(web: &Web, config: &Config, explanation: &'a Explanation) -> Answer<'a> {
    let summary = match explanation.checks.first().map(|it| (it.now, it.condition.is_some())) {
        Some((Effect::Refuses, false)) => ("bad", "This call would be refused now."),
        Some((Effect::Refuses, true)) => ("warn", "This call may be refused now: see when, below."),
        Some((Effect::Waits, false)) => ("warn", "This call would have to wait now."),
        Some((Effect::Waits, true)) => ("warn", "This call may have to wait now."),
        Some((Effect::Passes, _)) | None => ("good", "Nothing would refuse this call now."),
    };
    let line = |check: &'a Check| {
        let item = |slug| Some((format!("/{slug}/{}/edit", check.name), &*check.name));
        let (noun, link) = match check.kind {
            CheckKind::Gateway => ("The gateway", None),
            CheckKind::Credential => ("Credentials of", item("upstreams")),
            CheckKind::FlowRule => ("Flow rule", item("flow-rules")),
            CheckKind::Pause => ("The vendor's", Some(("/budgets".into(), "budget"))),
            CheckKind::ConnectionRule => ("Connection rule", item("connection-rules")),
            CheckKind::Journal => ("Journal of", item("upstreams")),
            CheckKind::Stamp => ("Allocator", item("allocators")),
        };
        let rule = config.flow_rule(&check.name).filter(|_| check.kind == CheckKind::FlowRule);
        let rule = rule.map(|rule| (rule_in_words(rule), rows::flow_state(web, rule)));
        Line { check, noun, link, rule }
    };
    let destination = match explanation.upstreams.as_slice() {
        [upstream] => ("upstream", &**upstream),
        _ if explanation.resource.starts_with("resource:") => ("resource", ""),
        _ => ("resource", &*explanation.resource),
    };
    Answer {
        explanation,
        summary,
        lines: explanation.checks.iter().map(line).collect(),
        refused_calls: link("/calls", [destination, ("outcome", "refused")]),
    }
}
