//! Importing: paste or upload, read the notes and the difference, apply.

use askama::Template;
use axum::{
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::{
    forms::Typed,
    page::{Chrome, or_failure, render},
    words::{counted, sentence},
};
use crate::{
    control::Edit,
    import::{self, File, Imported, Note, Options},
    model::{
        Change, Config, Document, Item, Kind, differences,
        reading::{Format, Source},
    },
    web::{Problem, Shared, Web, collection::Collection, extract::Params, guard::User},
};

#[derive(Template)]
#[template(path = "import.html")]
struct ImportPage<'a> {
    chrome: Chrome,
    typed: &'a Typed,
    error: Option<String>,
    plan: Option<Plan>,
}

struct Plan {
    notes: Vec<Note>,
    rows: Vec<Row>,
    /// What was shown is what is applied: a browser cannot be made to send its files again.
    document: String,
}

struct Row {
    action: &'static str,
    noun: &'static str,
    name: String,
    lines: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    source: String,
}

pub async fn show(web: Shared, user: User, Params(Start { source }): Params<Start>) -> Response {
    let mut typed = Typed::default();
    typed.set("source", source);
    typed.set("instances", "1".into());
    or_failure(&web, &user, check_role(&user).map(|()| page(&web, &user, &typed, None)))
}

pub async fn preview(web: Shared, user: User, request: Request) -> Response {
    let answer = async {
        check_role(&user)?;
        let (typed, files) = Typed::uploaded_by(&user, request).await?;
        let plan = plan(&web, &user, &typed, files).await;
        Ok(page(&web, &user, &typed, Some(plan)))
    };
    or_failure(&web, &user, answer.await)
}

pub async fn apply(web: Shared, user: User, request: Request) -> Response {
    let answer = async {
        check_role(&user)?;
        let typed = Typed::posted_by(&user, request).await?;
        let source = Source::parse(typed.get("document").as_bytes(), Format::Json)
            .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?;
        submit(&web, &user, &source.value, false).await?;
        Ok(Redirect::to(&format!("/{}", section(&typed))).into_response())
    };
    or_failure(&web, &user, answer.await)
}

/// The least that an import changes. Each item's own kind is checked with the change.
fn check_role(user: &User) -> Result<(), Problem> {
    Collection::Config(Kind::FlowRule).check_write(&user.author)
}

fn is_dotnet(typed: &Typed) -> bool {
    typed.get("source") == "dotnet"
}

fn section(typed: &Typed) -> &'static str {
    if is_dotnet(typed) { Kind::ConnectionRule.slug() } else { Kind::FlowRule.slug() }
}

fn page(web: &Web, user: &User, typed: &Typed, plan: Option<Result<Plan, Problem>>) -> Response {
    let (status, error, plan) = match plan.transpose() {
        Ok(plan) => (StatusCode::OK, None, plan),
        Err(problem) => (problem.status(), Some(problem.detail), None),
    };
    let chrome = Chrome::new(web, user, Some("import"));
    render(status, &ImportPage { chrome, typed, error, plan })
}

async fn plan(web: &Web, user: &User, typed: &Typed, files: Vec<File>) -> Result<Plan, Problem> {
    let Imported { document, notes } = convert(typed, files).await?;
    let rows = submit(web, user, &document, true).await?.iter().map(Row::of).collect();
    Ok(Plan { notes, rows, document: document.to_string() })
}

async fn convert(typed: &Typed, mut files: Vec<File>) -> Result<Imported, Problem> {
    let invalid = |detail: &str| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail);
    let instances = Some(typed.get("instances").trim()).filter(|text| !text.is_empty());
    let instances = instances.unwrap_or("1").parse();
    let instances =
        instances.map_err(|_| invalid("Instances must be a whole number, 1 or more."))?;
    let options = Options {
        instances,
        shadow: !typed.get("shadow").is_empty(),
        interface: import::Interface::Console,
    };
    if !typed.get("text").trim().is_empty() {
        // Pasted text is UTF-8 whatever it declares, and the mark says so.
        let text = format!("\u{feff}{}", typed.get("text").trim_start_matches('\u{feff}'));
        files.push(File { name: "pasted text".into(), bytes: text.into() });
    }
    let is_dotnet = is_dotnet(typed);
    let converted = tokio::task::spawn_blocking(move || {
        let imported = match files.as_slice() {
            [] => return Err(invalid("Choose a file, or paste its text.")),
            [file] if is_dotnet => import::dotnet(file, options),
            _ if is_dotnet => return Err(invalid("Give one .NET file at a time.")),
            files => import::sentinel(files, options),
        };
        imported.map_err(|broken| invalid(&broken.to_string()))
    });
    converted.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

async fn submit(
    web: &Web,
    user: &User,
    fields: &Value,
    dry_run: bool,
) -> Result<Vec<Change>, Problem> {
    let mut document = Document::read(fields)?;
    let snapshot = web.control.snapshot();
    document.items.retain(|item| !is_provided(&snapshot.config, item));
    let edit =
        Edit::Apply { document, prune: false, expect: crate::control::Expect::Anything, dry_run };
    Ok(web.control.submit(&user.author, edit).await?.changes)
}

/// An import's callers and upstreams are bare, and must not wipe the networks or secrets of real ones.
fn is_provided(config: &Config, item: &Item) -> bool {
    match (item, config.get(item.kind(), item.name())) {
        (Item::Caller(_), Some(_)) => true,
        (Item::Upstream(new), Some(Item::Upstream(present))) => new.url == present.url,
        _ => false,
    }
}

impl Plan {
    fn size(&self) -> String {
        counted(self.rows.len() as u64, "change")
    }
}

impl Row {
    fn of(change: &Change) -> Self {
        let fields = |item: &Option<Item>| serde_json::to_value(item).unwrap_or_default();
        let (before, after) = (fields(&change.before), fields(&change.after));
        let (action, lines) = match after.as_object().filter(|_| change.before.is_none()) {
            Some(fields) => {
                let shown = fields.iter().filter(|(key, _)| *key != "name");
                ("Add", shown.map(|(key, value)| format!("{key}: {value}")).collect())
            }
            None => ("Change", differences(&before, &after)),
        };
        Self { action, noun: change.kind.noun(), name: change.name.to_string(), lines }
    }
}
