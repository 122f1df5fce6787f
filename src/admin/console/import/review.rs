//! Previews what an import would do to the current configuration.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

use super::input::{Input, MOST_NUMBERED};
use crate::{
    admin::{
        Problem, Web,
        collection::Collection,
        console::{forms::finding_in_words, rule_words::rule_in_words, words::counted},
        guard::User,
    },
    config::{Change, Document, Item, differences, lint::Finding},
    control::{Applied, Edit, Expect, Rejection},
    import::{self, Fix, Imported, NearMiss, Note, NoteKind, Reconciled},
};

/// How many times a review is computed if the configuration keeps changing meanwhile.
const MOST_ATTEMPTS: usize = 3;

pub struct Review {
    pub near_misses: Vec<NearMiss>,
    /// The notes, most severe first.
    pub notes: Vec<Note>,
    pub rows: Vec<Row>,
    /// The items that change, and the revision that they were compared with.
    pub document: String,
    /// The fingerprint of the form that was reviewed.
    pub fingerprint: String,
}

pub struct Row {
    pub action: &'static str,
    pub noun: &'static str,
    pub name: String,
    /// What the item will do.
    pub words: String,
    /// The fields that change, if the item already exists.
    pub lines: Vec<String>,
}

impl Review {
    pub async fn of(web: &Web, user: &User, input: &Input) -> Result<Self, Problem> {
        Collection::Config(input.rules()).check_write(&user.author)?;
        let Imported { document, notes } = input.convert().await?;
        Self::of_document(web, user, input, Document::read(&document)?, notes).await
    }

    pub async fn of_document(
        web: &Web,
        user: &User,
        input: &Input,
        document: Document,
        import_notes: Vec<Note>,
    ) -> Result<Self, Problem> {
        let mut attempts = 1;
        let (reconciled, applied) = loop {
            let (reconciled, revision) = reconcile(web, user, input, document.clone()).await?;
            let document = Document { items: reconciled.items.clone() };
            let expect = Expect::OneOf(vec![revision]);
            let edit = Edit::Apply { document, prune: false, expect, dry_run: true };
            match web.submit(&user.author, edit).await {
                Err(Rejection::Behind(_)) if attempts < MOST_ATTEMPTS => attempts += 1,
                applied => break (reconciled, applied?),
            }
        };
        let Reconciled { mut notes, mut near_misses, .. } = reconciled;
        notes.extend(applied.warnings.iter().map(|finding| note_of(NoteKind::Warning, finding)));
        notes.extend(import_notes);
        let without_choice = near_misses.split_off(near_misses.len().min(MOST_NUMBERED));
        let errors =
            without_choice.iter().filter(|it| it.chosen.is_none()).flat_map(|it| &it.errors);
        notes.extend(errors.map(|error| note_of(NoteKind::LeftOut, error)));
        notes.sort_by_key(|note| note.kind);
        let fixes = near_misses.iter().filter_map(|it| Some((it.name.clone(), it.chosen?)));
        Ok(Self {
            fingerprint: input.fingerprint(&fixes.collect()),
            near_misses,
            notes,
            rows: applied.changes.iter().map(Row::of).collect(),
            document: changed_items(&applied).to_string(),
        })
    }

    pub fn size(&self) -> String {
        counted(self.rows.len() as u64, "change")
    }

    /// The value and label of each fix for a near miss, and whether that fix is chosen.
    pub fn choices(near_miss: &NearMiss) -> Vec<(String, String, bool)> {
        let choice = |(fix, written): &(Fix, String)| {
            let value = format!("{} {}", fix.as_str(), near_miss.name);
            (value, format!("Import it with {written}"), near_miss.chosen == Some(*fix))
        };
        near_miss.fixes.iter().map(choice).collect()
    }
}

/// Also returns the revision that the import was reconciled with.
async fn reconcile(
    web: &Web,
    user: &User,
    input: &Input,
    document: Document,
) -> Result<(Reconciled, String), Problem> {
    let snapshot = web.control.snapshot();
    let config = Arc::clone(&snapshot.config);
    let gateway = web.control.gateway.clone();
    let role = user.author.role;
    let rules = input.rules();
    let fixes = input.fixes();
    let reconciled = tokio::task::spawn_blocking(move || {
        let server = import::Server { config: &config, gateway: &gateway, role };
        import::reconcile(document, rules, &server, &fixes)
    });
    let reconciled =
        reconciled.await.map_err(|it| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, it))?;
    Ok((reconciled, snapshot.revision.to_string()))
}

fn changed_items(applied: &Applied) -> Value {
    let mut document = json!({"revision": applied.revision.to_string()});
    for item in applied.changes.iter().filter_map(|change| change.after.as_ref()) {
        match &mut document[item.kind().list_key()] {
            Value::Array(items) => items.push(item.to_json()),
            absent => *absent = json!([item.to_json()]),
        }
    }
    document
}

impl Row {
    fn of(change: &Change) -> Self {
        let (action, lines) = match (&change.before, &change.after) {
            (Some(before), Some(after)) => {
                ("Change", differences(&before.to_json(), &after.to_json()))
            }
            _ => ("Add", Vec::new()),
        };
        let words = match &change.after {
            Some(Item::FlowRule(rule)) => rule_in_words(rule),
            Some(Item::ConnectionRule(rule)) => {
                let sockets = counted(rule.max_connections, "socket");
                format!("Each origin that matches {} gets at most {sockets}.", rule.selector)
            }
            Some(Item::Upstream(upstream)) => {
                format!("Calls to /{} on the gateway go to {}.", upstream.name, upstream.url)
            }
            Some(Item::Caller(_)) => "It needs a token or a network before it can call.".into(),
            Some(Item::Allocator(_)) | None => String::new(),
        };
        Self { action, noun: change.kind.noun(), name: change.name.to_string(), words, lines }
    }
}

/// The full stop is removed, because the page turns a note's text into a sentence.
fn note_of(kind: NoteKind, finding: &Finding) -> Note {
    let about = format!("{} {}", finding.kind.noun(), finding.name);
    let words = finding_in_words(finding);
    Note { about, kind, text: words.strip_suffix('.').unwrap_or(&words).into() }
}
