//! Sentinel's usual parser takes comments and trailing commas, so people's files have them.

/// Replaces comments and trailing commas with spaces, so that line numbers do not change.
pub fn as_strict_json(text: &str) -> String {
    let mut json = String::with_capacity(text.len());
    let mut rest = text;
    let mut last_comma = None;
    while let Some(first) = rest.chars().next() {
        let comment = comment_length(rest);
        let length = if first == '"' { string_length(rest) } else { first.len_utf8() };
        let (token, after) = rest.split_at(comment.unwrap_or(length));
        rest = after;
        if comment.is_some() {
            json.extend(token.chars().map(|c| if c == '\n' { c } else { ' ' }));
            continue;
        }
        if let (']' | '}', Some(comma)) = (first, last_comma) {
            json.replace_range(comma..=comma, " ");
        }
        if !first.is_ascii_whitespace() {
            last_comma = (first == ',').then_some(json.len());
        }
        json.push_str(token);
    }
    json
}

fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    let inside = text.strip_prefix("/*")?;
    Some(inside.find("*/").map_or(text.len(), |length| length + "/**/".len()))
}

fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    let end = text.bytes().skip(1).position(|byte| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    });
    end.map_or(text.len(), |length| length + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blanks_comments_and_trailing_commas_but_not_inside_strings() {
        let text = "// é\n[\"http://a/*\\\",]\", /* a\nb */ 1, // c\n]";
        assert_eq!(as_strict_json(text), "    \n[\"http://a/*\\\",]\",     \n     1      \n]");
    }
}
