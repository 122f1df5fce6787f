//! Reading a configuration document, with file, line and fix for each error, and writing one.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde_json::Value;

use super::{Error, input};
use crate::model::{
    Document,
    reading::{Format, Source},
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
    /// The valid document, and its fields as they were written.
    pub fn read(&self) -> Result<(Document, Value), Error> {
        let name = self.name();
        let bytes = input::read(&self.file)?;
        let format = FormatName::or_of_file(self.format, &self.file);
        let source = Source::parse(&bytes, format).map_err(|error| {
            let is_json = format == Format::Toml && bytes.trim_ascii_start().starts_with(b"{");
            let hint = if is_json { "; for JSON, give --format json" } else { "" };
            format!("{name}:{}: {}{hint}", error.line, error.message)
        })?;
        let checked =
            Document::read(&source.value).and_then(|document| document.check().map(|()| document));
        let document = checked.map_err(|invalid| {
            let mut errors: Vec<_> =
                source.lines_of(&invalid.0).into_iter().zip(&invalid.0).collect();
            errors.sort_by_key(|(line, _)| *line);
            let lines: String =
                errors.iter().map(|(line, error)| format!("\n{name}:{line}: {error}")).collect();
            format!("{name} is not valid{lines}")
        })?;
        Ok((document, source.value))
    }

    pub fn name(&self) -> String {
        input::name(&self.file)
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
