use std::{borrow::Cow, collections::HashMap, path::Path};

use serde_json::{Value, value::RawValue};
use toml::de::{DeTable, DeValue};

use super::{FieldError, Size, Step, strict_json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Toml,
    Json,
}

impl Format {
    pub fn of_file(path: &Path) -> Self {
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("json") => Self::Json,
            _ => Self::Toml,
        }
    }
}

/// The error for a malformed document. It never quotes the text, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Unreadable {
    pub line: usize,
    pub message: String,
    pub is_too_large: bool,
}

impl Unreadable {
    fn at(line: usize, message: String) -> Self {
        Self { line, message, is_too_large: false }
    }
}

/// A parsed TOML or JSON text that can report the line of a field.
pub struct Source<'a> {
    text: Cow<'a, str>,
    format: Format,
    pub value: Value,
}

impl<'a> Source<'a> {
    /// The most bytes that an admin request or a file to import may have.
    pub const MAX_BYTES: usize = Size::JSON_REQUEST.bytes;

    /// Parses a document within the size limit for files.
    pub fn parse(bytes: &'a [u8], format: Format) -> Result<Self, Unreadable> {
        let limit = if format == Format::Json { Size::JSON_FILE } else { Size::TOML_FILE };
        Self::parse_within(bytes, format, limit)
    }

    pub fn parse_within(bytes: &'a [u8], format: Format, limit: Size) -> Result<Self, Unreadable> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            let line = line_at(&text, text.find('\u{fffd}').unwrap_or(0));
            return Err(Unreadable::at(line, "not UTF-8; save the file as UTF-8".into()));
        }
        let size = if format == Format::Json { Size::of_json(&text) } else { Size::of_toml(&text) };
        if let Some(limit) = size.excess(limit) {
            let message = format!("the document is over the limit of {limit}");
            return Err(Unreadable { line: 1, message, is_too_large: true });
        }
        let value = match format {
            Format::Json => strict_json::parse(&text).map_err(|error| {
                let hint = pasted_cause(&text, error.line());
                Unreadable::at(error.line(), format!("not valid JSON: {error}{hint}"))
            })?,
            Format::Toml => toml::from_str(&text).map_err(|error| {
                let line = line_at(&text, error.span().map_or(0, |span| span.start));
                let hint = pasted_cause(&text, line);
                Unreadable::at(line, format!("not valid TOML: {}{hint}", error.message()))
            })?,
        };
        Ok(Self { text, format, value })
    }

    pub fn into_owned(self) -> Source<'static> {
        Source { text: self.text.into_owned().into(), format: self.format, value: self.value }
    }

    /// The line of each error's field or, if the field is missing, of its parent.
    pub fn lines_of(&self, errors: &[FieldError]) -> Vec<usize> {
        let paths = errors.iter().map(|error| error.path.as_slice());
        let offsets: Vec<_> = match self.format {
            Format::Json => paths.map(|path| json_offset(&self.text, path)).collect(),
            Format::Toml => {
                let root = DeValue::Table(DeTable::parse_recoverable(&self.text).0.into_inner());
                paths.map(|path| toml_offset(&root, path)).collect()
            }
        };
        offsets.into_iter().map(|offset| line_at(&self.text, offset)).collect()
    }
}

/// Names the stray characters in a line pasted from a word processor, a chat or a web page.
fn pasted_cause(text: &str, line: usize) -> String {
    let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    if line.trim_start().starts_with("```") {
        return "; remove the lines of ``` that Markdown put around the text".into();
    }
    if line.trim_start().starts_with("//") {
        return "; JSON has no comments, and those of TOML begin with #".into();
    }
    let found = line.chars().find_map(|character| {
        let (what, fix) = match character {
            '\u{a0}' | '\u{202f}' => ("a no-break space", "type a plain space in its place"),
            '\u{2000}'..='\u{200a}' | '\u{3000}' => ("a special space", "type a plain one"),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' => {
                ("an invisible character", "type the line again")
            }
            '\u{2018}'..='\u{201f}' => ("a curly quote", "type \" in its place"),
            '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a long dash", "type - in its place"),
            '\u{ff01}'..='\u{ff5e}' => ("a full-width character", "type the plain one"),
            _ => return None,
        };
        Some(format!("; this line has {what} (U+{:04X}): {fix}", u32::from(character)))
    });
    found.unwrap_or_default()
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

fn toml_offset(mut value: &DeValue<'_>, path: &[Step]) -> usize {
    let mut offset = 0;
    for step in path {
        let child = match step {
            Step::Key(key) => value.get(key.as_str()),
            Step::Index(index) => value.get(*index),
        };
        let Some(child) = child else { break };
        offset = child.span().start;
        value = child.get_ref();
    }
    offset
}

fn json_offset(text: &str, path: &[Step]) -> usize {
    let mut value = text;
    for step in path {
        let child = match step {
            Step::Key(key) => serde_json::from_str::<HashMap<String, &RawValue>>(value)
                .ok()
                .and_then(|object| object.get(key).copied()),
            Step::Index(index) => serde_json::from_str::<Vec<&RawValue>>(value)
                .ok()
                .and_then(|list| list.get(*index).copied()),
        };
        let Some(child) = child else { break };
        value = child.get();
    }
    // A raw value borrows from the text, so its address gives its offset.
    value.as_ptr().addr() - text.as_ptr().addr()
}
