//! What the commands that read the API print.

use clap::{Args, ValueEnum};
use serde_json::Value;

use super::{Error, print};

#[derive(Args)]
pub struct Output {
    /// Tables for people, or the API's JSON
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    pub fn print(
        &self,
        value: &Value,
        as_text: impl FnOnce(&Value) -> String,
    ) -> Result<(), Error> {
        print(&if self.is_json() { format!("{value:#}\n") } else { as_text(value) })
    }
}

/// A value as one cell. Callers choose some of these texts, so none may control the terminal.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(list) => Vec::from_iter(list.iter().map(cell)).join(", "),
        other => other.to_string(),
    };
    text.replace(char::is_control, " ")
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Lines whose columns are as wide as their widest cells.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter(rows);
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = std::array::from_fn(width);
    rows.iter().map(|row| line(row, widths)).collect()
}

pub fn line<const N: usize>(row: &[String; N], widths: [usize; N]) -> String {
    let padded = row.iter().zip(widths).map(|(cell, width)| {
        format!("{cell}{}", " ".repeat(width.saturating_sub(cell.chars().count())))
    });
    format!("{}\n", Vec::from_iter(padded).join("  ").trim_end())
}

pub fn heading<const N: usize>(names: [&str; N]) -> [[String; N]; 1] {
    [names.map(Into::into)]
}
