//! Reading a configuration document, with file, line and fix for each error, and writing one.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};
use serde_json::Value;

use super::{Error, input};
use crate::{
    admin::Warning,
    config::{
        Conflict, Document, Invalid, Kind,
        lint::Finding,
        reading::{FieldError, Format, Size, Source},
    },
};

#[derive(Clone, Copy, ValueEnum)]
pub enum FormatName {
    Toml,
    Json,
}

impl FormatName {
    /// The one given, or else that of the file's name.
    pub fn or_of_file(given: Option<Self>, file: &Path) -> Format {
        match given {
            Some(Self::Toml) => Format::Toml,
            Some(Self::Json) => Format::Json,
            None => Format::of_file(file),
        }
    }
}

#[derive(Args)]
pub struct DocumentFile {
    /// A TOML or JSON document; - is standard input
    pub file: PathBuf,
    /// [default: json if the file ends in .json, else toml]
    #[arg(long, ignore_case = true)]
    pub format: Option<FormatName>,
}

impl DocumentFile {
    /// Near misses are not looked for: only the server knows which of them it has stored already.
    pub fn read(&self) -> Result<ReadFile, Error> {
        let name = input::name(&self.file);
        let bytes = input::read(&self.file, Size::JSON_FILE.bytes)?;
        let format = FormatName::or_of_file(self.format, &self.file);
        let source = Source::parse(&bytes, format).map_err(|error| {
            let is_json = format == Format::Toml && bytes.trim_ascii_start().starts_with(b"{");
            let hint = if is_json { "; for JSON, give --format json" } else { "" };
            format!("{name}:{}: {}{hint}", error.line, error.message)
        })?;
        let mut file =
            ReadFile { name, source: source.into_owned(), document: Document::default() };
        let checked = Document::read(&file.source.value)
            .and_then(|document| document.check().map(|()| document));
        file.document = checked.map_err(|invalid| file.refusal(&invalid.0))?;
        Ok(file)
    }
}

/// A well-formed document, which can say on which line each of its fields stands.
pub struct ReadFile {
    pub name: String,
    pub source: Source<'static>,
    pub document: Document,
}

/// An error or a warning about an item, which need not be in the file.
pub struct Remark {
    kind: String,
    name: String,
    /// Its path starts at the item.
    error: FieldError,
}

impl From<Finding> for Remark {
    fn from(Finding { kind, name, error, .. }: Finding) -> Self {
        Self { kind: kind.slug().into(), name: name.to_string(), error }
    }
}

impl From<&Warning> for Remark {
    fn from(Warning { kind, name, field, message }: &Warning) -> Self {
        let error = FieldError::of_field(field, message.clone());
        Self { kind: kind.clone(), name: name.clone(), error }
    }
}

/// Finding a line costs a pass over the file, and nobody reads more.
const MOST_SHOWN: usize = 100;

impl ReadFile {
    /// The errors' paths start at the document's root.
    pub fn refusal(&self, errors: &[FieldError]) -> Error {
        format!("{} is not valid\n{}", self.name, self.lines(errors).join("\n")).into()
    }

    /// Writes to standard error.
    pub fn warn(&self, warnings: &[Remark]) {
        let mut lines = self.lines(&self.locate(warnings));
        if warnings.len() > MOST_SHOWN {
            lines.push(format!("and {} more", warnings.len() - MOST_SHOWN));
        }
        for line in lines {
            let _ = writeln!(io::stderr(), "warning: {line}");
        }
    }

    /// Gives each remark a path from the root, or else its item's name.
    pub fn locate(&self, remarks: &[Remark]) -> Vec<FieldError> {
        let locate = |Remark { kind, name, error }: &Remark| {
            let invalid = Invalid(vec![error.clone()]);
            match Kind::from_slug(kind).zip(name.parse().ok()) {
                Some(item) => self.document.locate(Conflict { item, invalid }).0,
                None => Invalid::from(format!("{kind}/{name}: {error}")).0,
            }
        };
        remarks.iter().take(MOST_SHOWN).flat_map(locate).collect()
    }

    fn lines(&self, errors: &[FieldError]) -> Vec<String> {
        if errors.is_empty() {
            return Vec::new();
        }
        let mut errors: Vec<_> = self.source.lines_of(errors).into_iter().zip(errors).collect();
        errors.sort_by_key(|(line, _)| *line);
        let describe = |(line, error): (usize, &FieldError)| match error.path.is_empty() {
            true => format!("{}: {error}", self.name),
            false => format!("{}:{line}: {error}", self.name),
        };
        errors.into_iter().map(describe).collect()
    }
}

pub fn write_document(mut document: Value, format: Format) -> Result<String, Error> {
    if format == Format::Json {
        return Ok(format!("{document:#}\n"));
    }
    // TOML lets nobody append a `[[table]]` to a list that was written as `[]`.
    if let Some(lists) = document.as_object_mut() {
        lists.retain(|_, list| list.as_array().is_none_or(|list| !list.is_empty()));
    }
    Ok(toml::to_string(&document)?)
}
