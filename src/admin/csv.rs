//! CSV (RFC 4180) that is safe to open in a spreadsheet.

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// Appends one line. Callers choose their own names, keys and headers, so a cell that a spreadsheet
/// would run as a formula gets an apostrophe.
pub fn push_row(text: &mut String, cells: impl IntoIterator<Item = impl AsRef<str>>) {
    for (position, cell) in cells.into_iter().enumerate() {
        let cell = cell.as_ref();
        if position > 0 {
            text.push(',');
        }
        let is_formula = cell.starts_with(['\t', '\r', '\n'])
            || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        let guard = if is_formula { "'" } else { "" };
        if cell.contains([',', ';', '"', '\t', '\r', '\n']) {
            text.extend(["\"", guard, &cell.replace('"', "\"\""), "\""]);
        } else {
            text.extend([guard, cell]);
        }
    }
    text.push_str("\r\n");
}

/// The cell of a value that may be absent.
pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_becomes_a_formula_or_a_second_cell() {
        let mut text = String::new();
        push_row(&mut text, ["=1+1", " @x", "a;=b", "say \"hi\"\n", "", "-5"]);
        assert_eq!(text, "'=1+1,' @x,\"a;=b\",\"say \"\"hi\"\"\n\",,'-5\r\n");
    }
}
