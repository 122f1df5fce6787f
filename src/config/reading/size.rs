//! Measures a document before it is parsed.
//!
//! A parsed value takes a hundred times the memory of its text, and a table several times that, so
//! a limit on bytes alone would let one document take gigabytes.

use toml_parser::lexer::TokenKind;

/// A document's size, or a limit on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub bytes: usize,
    /// Fields, and entries of lists.
    pub values: usize,
    /// The number of JSON objects. In TOML, every token that may begin a table or a list counts.
    pub tables: usize,
}

impl Size {
    /// The limit on a JSON request, and so on the whole configuration.
    pub const JSON_REQUEST: Self = Self { bytes: 16 << 20, values: 1_000_000, tables: 200_000 };
    /// TOML takes about four times as much memory to parse.
    pub const TOML_REQUEST: Self = Self { bytes: 16 << 20, values: 300_000, tables: 100_000 };
    /// The two file limits fit the largest configuration, as `export` formats it.
    pub const JSON_FILE: Self = Self { bytes: 64 << 20, ..Self::JSON_REQUEST };
    pub const TOML_FILE: Self = Self { tables: 1_000_000, ..Self::JSON_FILE };

    /// The text need not be valid.
    pub fn of_json(text: &str) -> Self {
        let mut size = Self { bytes: text.len(), ..Self::default() };
        let mut is_in_string = false;
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_in_string = !is_in_string,
                b'\\' if is_in_string => drop(bytes.next()),
                b',' | b'[' | b'{' if !is_in_string => {
                    size.values += 1;
                    size.tables += usize::from(byte == b'{');
                }
                _ => {}
            }
        }
        size
    }

    /// The text need not be valid.
    pub fn of_toml(text: &str) -> Self {
        /// The parser keeps blank lines and comments too, so this many tokens count as a value.
        const TOKENS_PER_VALUE: usize = 8;
        let mut size = Self { bytes: text.len(), ..Self::default() };
        let mut tokens = 0;
        for token in toml_parser::Source::new(text).lex() {
            tokens += 1;
            match token.kind() {
                TokenKind::Equals | TokenKind::Comma => size.values += 1,
                TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket | TokenKind::Dot => {
                    size.tables += 1
                }
                _ => {}
            }
        }
        Self { values: size.values.max(tokens / TOKENS_PER_VALUE), ..size }
    }

    /// Describes the part of `limit` that this size exceeds, if any.
    pub fn excess(self, limit: Self) -> Option<String> {
        if self.bytes > limit.bytes {
            Some(format!("{} MiB", limit.bytes >> 20))
        } else if self.values > limit.values {
            Some(format!("{} values", limit.values))
        } else if self.tables > limit.tables {
            Some(format!("{} tables or objects", limit.tables))
        } else {
            None
        }
    }

    /// Combines each measure with the same one of `other`.
    pub fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            bytes: operation(self.bytes, other.bytes),
            values: operation(self.values, other.values),
            tables: operation(self.tables, other.tables),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_in_strings_and_comments_is_not_counted() {
        let json = Size::of_json(r#"{"a,{": ["\\", "\",[{"], "b": {"c": 1}}"#);
        assert_eq!([json.values, json.tables], [5, 2]);
        let toml = Size::of_toml("[a.b] # [,=\nc = ['[,', \"{.\"]\n");
        assert_eq!([toml.values, toml.tables], [2, 3]);
    }

    #[test]
    fn a_size_fits_a_limit_that_it_equals() {
        let limit = Size::JSON_REQUEST;
        assert_eq!(limit.excess(limit), None);
        let over = Size { tables: limit.tables + 1, ..limit };
        assert_eq!(over.excess(limit).unwrap(), "200000 tables or objects");
    }
}
