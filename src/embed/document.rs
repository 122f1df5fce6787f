//! Reading the rules that the library is given.

use serde_json::Value;

use super::Error;
use crate::config::{
    Config, Document, Invalid,
    reading::{Format, Source},
};

pub(super) fn read_value(value: &Value) -> Result<Config, Invalid> {
    let document = Document::read(value)?;
    document.check()?;
    Ok(document.items.into_iter().collect())
}

pub(super) fn read_text(text: &str) -> Result<Config, Error> {
    let format = if text.trim_start().starts_with('{') { Format::Json } else { Format::Toml };
    read_bytes("the rules", text.as_bytes(), format)
}

pub(super) fn read_bytes(what: &str, bytes: &[u8], format: Format) -> Result<Config, Error> {
    let source = Source::parse(bytes, format).map_err(|error| Error::invalid(what, error))?;
    read_value(&source.value).map_err(|Invalid(errors)| {
        let lines = source.lines_of(&errors).into_iter().zip(&errors);
        let lines: Vec<_> = lines.map(|(line, error)| format!("line {line}: {error}")).collect();
        Error::invalid(what, lines.join("; "))
    })
}
