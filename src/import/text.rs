//! A file's text, and the lines that messages point to.

use std::borrow::Cow;

use encoding_rs::Encoding;

use super::{Broken, File};

pub struct Text<'a> {
    pub file: &'a str,
    pub content: Cow<'a, str>,
    line_ends: Vec<usize>,
}

impl<'a> Text<'a> {
    pub fn new(file: &'a str, content: Cow<'a, str>) -> Self {
        let line_ends = content.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { file, content, line_ends }
    }

    /// A byte-order mark overrides `encoding`.
    pub fn decode(file: &'a File, encoding: &'static Encoding) -> Result<Self, Broken> {
        let (content, encoding, malformed) = encoding.decode(&file.bytes);
        let text = Self::new(&file.name, content);
        // UTF-16 without a byte-order mark is valid UTF-8 that is full of NUL bytes.
        match text.content.find(if malformed { '\u{fffd}' } else { '\0' }) {
            Some(offset) => Err(text
                .broken(offset, format!("not {} text; save the file as UTF-8", encoding.name()))),
            None => Ok(text),
        }
    }

    pub fn line_at(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }

    pub fn broken(&self, offset: usize, cause: impl std::fmt::Display) -> Broken {
        Broken::at(self.file, self.line_at(offset), cause)
    }
}

/// Quotes part of a file, shortened and made safe for a terminal.
pub fn quoted(text: &str) -> String {
    const MOST: usize = 200;
    let shown: String =
        text.chars().take(MOST).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    format!("\"{shown}{}\"", if text.chars().nth(MOST).is_some() { "…" } else { "" })
}
