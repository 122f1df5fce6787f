//! Headers as lines: `Name: text`, or `Name: prefix ${SECRET}`. `$${` is a plain `${`.

use serde_json::{Map, Value, json};

pub fn show(headers: &Value) -> String {
    let escaped = |text: &Value| text.as_str().unwrap_or_default().replace("${", "$${");
    let lines = headers.as_object().into_iter().flatten().map(|(name, source)| {
        match source["secret"].as_str() {
            Some(secret) => format!("{name}: {}${{{secret}}}", escaped(&source["prefix"])),
            None => format!("{name}: {}", escaped(source)),
        }
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn read(text: &str) -> Result<Value, String> {
    let mut headers = Map::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let wrong = |why: &str| format!("line {} {why}", index + 1);
        let (name, value) =
            line.split_once(':').ok_or_else(|| wrong("needs a colon, as in Name: value"))?;
        let source =
            read_value(value.trim()).ok_or_else(|| wrong("can have one ${SECRET}, at its end"))?;
        if headers.insert(name.trim().to_owned(), source).is_some() {
            return Err(wrong("repeats a header"));
        }
    }
    Ok(headers.into())
}

fn read_value(value: &str) -> Option<Value> {
    let unescaped = |text: &str| text.replace("$${", "${");
    let Some((at, _)) = value.match_indices("${").find(|(at, _)| !value[..*at].ends_with('$'))
    else {
        return Some(unescaped(value).into());
    };
    let secret = value[at + "${".len()..].strip_suffix('}').filter(|name| !name.contains('}'))?;
    Some(json!({"secret": secret, "prefix": unescaped(&value[..at])}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_reads_back_the_same() {
        let headers = json!({"A": {"secret": "KEY", "prefix": "Bearer "}, "B": "cost ${x}: $5"});
        assert_eq!(show(&headers), "A: Bearer ${KEY}\nB: cost $${x}: $5");
        assert_eq!(read(&show(&headers)), Ok(headers));
        assert!(read("A: ${KEY} tail").unwrap_err().starts_with("line 1"));
    }
}
