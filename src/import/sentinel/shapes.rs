//! Finding the rules in a file.

use std::collections::BTreeMap;

use encoding_rs::UTF_8;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    kinds::{self, Guess, Kind},
    lenient::as_strict_json,
    saved::{Saved, loose},
};
use crate::{
    config::{
        MAX_ITEMS_PER_KIND,
        reading::{Format, Source},
    },
    import::{
        Broken, File,
        text::{Text, quoted},
    },
};

/// How many objects may enclose a list of rules.
const MAX_WRAPPERS: usize = 3;

pub struct Found {
    pub kind: Kind,
    /// Whether the rule could equally be of another kind.
    pub is_guessed: bool,
    /// The rule's position in its list, from 1. A dashboard writes all rules on one line.
    pub number: usize,
    pub app: Option<String>,
    pub rule: Saved,
}

pub fn rules_in(file: &File) -> Result<Vec<Found>, Broken> {
    let text = Text::new(&file.name, as_strict_json(&Text::decode(file, UTF_8)?.content).into());
    // This bounds the nesting, and refuses a field that is given twice.
    Source::parse(text.content.as_bytes(), Format::Json).map_err(|error| {
        let found =
            unreadable_part(&text.content).map(|it| format!(", which reads {}", quoted(it)));
        Broken::at(text.file, error.line, format!("{}{}", error.message, found.unwrap_or_default()))
    })?;
    let mut search = Search { text: &text, found: Vec::new() };
    let root = serde_json::from_str(&text.content).map_err(|error| text.broken(0, error))?;
    search.look_in(root, None, 0)?;
    Ok(search.found)
}

/// The word at which the syntax fails, such as `NaN` or a name in single quotes.
fn unreadable_part(json: &str) -> Option<&str> {
    let error = serde_json::from_str::<IgnoredAny>(json).err().filter(|it| it.is_syntax())?;
    let line = json.lines().nth(error.line().checked_sub(1)?)?;
    let rest = line.get(error.column().checked_sub(1)?..)?;
    rest.split([' ', ',', ':', '}', ']']).next().filter(|word| !word.is_empty())
}

/// Detects Outweir's own rules and Nacos's items, which are also lists of objects.
fn is_other_data(rule: &Saved) -> bool {
    !rule.has_any(&["resource"]) && rule.has_any(&["match", "dataId"])
}

type Object<'a> = BTreeMap<String, &'a RawValue>;

struct Search<'a> {
    text: &'a Text<'a>,
    found: Vec<Found>,
}

impl<'a> Search<'a> {
    /// Searches a list of rules, a single rule, or an object that holds such lists.
    fn look_in(
        &mut self,
        raw: &'a RawValue,
        kind: Option<Kind>,
        depth: usize,
    ) -> Result<(), Broken> {
        const EXPECTED: &str =
            "a list of Sentinel rules, such as [{\"resource\": \"pay\", \"count\": 10}]";
        if raw.get().starts_with('[') {
            return self.take_list(self.parse(raw, EXPECTED)?, kind);
        }
        let object: Object = self.parse(raw, EXPECTED)?;
        if object.keys().any(|key| matches!(&*loose(key), "resource" | "rule")) {
            return self.take_list(vec![raw], kind);
        }
        let holds_rules = |key: &str| Kind::named(key).is_some() || matches!(key, "rules" | "data");
        let mut lists: Vec<_> = object
            .iter()
            .filter(|(key, inner)| holds_rules(key) && inner.get().starts_with(['[', '{']))
            .collect();
        if lists.is_empty() || depth == MAX_WRAPPERS {
            return Err(self.text.broken(self.offset(raw), format!("expected {EXPECTED}")));
        }
        lists.sort_by_key(|(_, inner)| self.offset(inner));
        lists
            .into_iter()
            .try_for_each(|(key, inner)| self.look_in(inner, Kind::named(key), depth + 1))
    }

    fn take_list(&mut self, list: Vec<&'a RawValue>, named: Option<Kind>) -> Result<(), Broken> {
        if let Some(extra) = list.get(MAX_ITEMS_PER_KIND.saturating_sub(self.found.len())) {
            let cause = format!("a file may hold at most {MAX_ITEMS_PER_KIND} rules");
            return Err(self.text.broken(self.offset(extra), cause));
        }
        let rules =
            list.into_iter().map(|raw| self.unwrapped(raw)).collect::<Result<Vec<_>, _>>()?;
        let (apps, rules): (Vec<_>, Vec<_>) = rules.into_iter().unzip();
        if let Some(rule) = rules.iter().find(|rule| is_other_data(rule)) {
            return Err(Broken::at(
                rule.file.as_str(),
                rule.line,
                "expected a rule with a resource",
            ));
        }
        let guesses = kinds::of_list(&rules, named)?;
        for (index, ((app, rule), guess)) in apps.into_iter().zip(rules).zip(guesses).enumerate() {
            let Guess { kind, is_guessed } = guess;
            self.found.push(Found { kind, is_guessed, number: index + 1, app, rule });
        }
        Ok(())
    }

    /// The dashboard keeps some kinds under `rule`, beside the application's name.
    fn unwrapped(&self, raw: &'a RawValue) -> Result<(Option<String>, Saved), Broken> {
        const EXPECTED: &str = "a rule, such as {\"resource\": \"pay\", \"count\": 10}";
        let line = |raw| self.text.line_at(self.offset(raw));
        let saved = |object: Object<'a>| -> Result<Saved, Broken> {
            let fields =
                object.into_iter().map(|(key, raw)| Ok((key, self.parse(raw, "JSON")?, line(raw))));
            Ok(Saved::new(self.text.file, line(raw), fields.collect::<Result<Vec<_>, Broken>>()?))
        };
        let outer: Object = self.parse(raw, EXPECTED)?;
        let inner = outer.get("rule").map(|inner| self.parse(inner, EXPECTED)).transpose()?;
        let outer = saved(outer)?;
        Ok((outer.text("app")?, inner.map_or(Ok(outer), saved)?))
    }

    fn parse<T: Deserialize<'a>>(&self, raw: &'a RawValue, expected: &str) -> Result<T, Broken> {
        serde_json::from_str(raw.get())
            .map_err(|_| self.text.broken(self.offset(raw), format!("expected {expected}")))
    }

    /// A raw value borrows from the text, so its address gives its offset.
    fn offset(&self, raw: &RawValue) -> usize {
        raw.get().as_ptr().addr() - self.text.content.as_ptr().addr()
    }
}
