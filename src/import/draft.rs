//! The document and its notes while an import builds them.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::{Broken, Imported, Interface, Note, NoteKind, near_miss};
use crate::config::{
    Config, Document, Invalid, Item, Kind,
    lint::{Lint, Severity},
};

#[derive(Default)]
pub struct Draft {
    entries: Vec<Entry>,
    notes: Vec<Note>,
    general: Vec<String>,
}

struct Entry {
    /// The entry's source, in the form that notes use.
    about: String,
    kind: Kind,
    fields: Value,
}

impl Draft {
    pub fn add(&mut self, about: &str, kind: Kind, fields: Value) {
        self.entries.push(Entry { about: about.into(), kind, fields });
    }

    pub fn note(&mut self, about: &str, text: impl Into<String>) {
        self.notes.push(Note::new(NoteKind::Remark, about, text));
    }

    pub fn leave_out(&mut self, about: &str, why: impl Into<String>) {
        self.notes.push(Note::new(NoteKind::LeftOut, about, why));
    }

    /// Adds a note that appears once, at the end, however many entries it concerns.
    pub fn note_once(&mut self, text: impl Into<String>) {
        self.general.push(text.into());
    }

    pub fn finish(mut self, interface: Interface) -> Result<Imported, Broken> {
        let broken =
            |invalid: Invalid| Broken(format!("the result is not a valid document: {invalid}"));
        let mut lists = BTreeMap::<Kind, Vec<Value>>::new();
        for entry in self.validated(interface).map_err(broken)? {
            lists.entry(entry.kind).or_default().push(entry.fields);
        }
        let mut said = HashSet::new();
        for text in std::mem::take(&mut self.general) {
            if said.insert(text.clone()) {
                self.note("", text);
            }
        }
        let lists =
            lists.into_iter().map(|(kind, items)| (kind.list_key().to_owned(), items.into()));
        let document = Value::Object(Map::from_iter(lists));
        Document::read(&document).and_then(|document| document.check()).map_err(broken)?;
        Ok(Imported { document, notes: self.notes })
    }

    /// Keeps the entries that `outweir check` accepts, so that one near miss does not fail the
    /// import.
    fn validated(&mut self, interface: Interface) -> Result<Vec<Entry>, Invalid> {
        let entries = std::mem::take(&mut self.entries);
        let items = entries.iter().map(|entry| entry.kind.read(&entry.fields));
        let items = items.collect::<Result<Vec<Item>, _>>()?;
        let config: Config = items.iter().cloned().collect();
        let lint = Lint::of_file(&config);
        let mut kept = Vec::new();
        for (mut entry, mut item) in entries.into_iter().zip(items) {
            // The import generated these upstream names, so no resource name can refer to one.
            if near_miss::mark_resources(&mut entry.fields, &lint, &item) {
                item = entry.kind.read(&entry.fields)?;
            }
            let findings = lint.findings(&item);
            if let Some(finding) = findings.iter().find(|it| it.severity == Severity::Error) {
                self.leave_out(&entry.about, finding.error.to_string());
                continue;
            }
            // The console shows the server's warnings, which already include these.
            for finding in findings.iter().filter(|_| interface == Interface::Command) {
                self.notes.push(Note::new(
                    NoteKind::Warning,
                    &entry.about,
                    finding.error.to_string(),
                ));
            }
            kept.push(entry);
        }
        Ok(kept)
    }
}
