//! One saved rule, parsed as leniently as Sentinel's usual parser does.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::import::{Broken, text::quoted};

/// Why a rule is not imported.
pub enum Skip {
    /// Holds advice on what to write instead.
    LeftOut(String),
    Broken(Broken),
}

impl From<Broken> for Skip {
    fn from(broken: Broken) -> Self {
        Self::Broken(broken)
    }
}

pub fn left_out<T>(why: impl Into<String>) -> Result<T, Skip> {
    Err(Skip::LeftOut(why.into()))
}

/// Sentinel drops invalid rules one by one, so they were never in force.
pub fn require(is_valid: bool, demand: &str) -> Result<(), Skip> {
    if is_valid { Ok(()) } else { left_out(format!("Sentinel does not load it either: {demand}")) }
}

pub struct Saved {
    pub file: String,
    pub line: usize,
    /// Each field's name as written, its value and its line, keyed by [`loose`] name.
    fields: BTreeMap<String, (String, Value, usize)>,
}

/// Sentinel's parser ignores case, dashes and underscores in names.
pub fn loose(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

impl Saved {
    pub fn new(
        file: &str,
        line: usize,
        fields: impl IntoIterator<Item = (String, Value, usize)>,
    ) -> Self {
        let given = fields.into_iter().filter(|(_, value, _)| !value.is_null());
        let fields = given.map(|field| (loose(&field.0), field)).collect();
        Self { file: file.to_owned(), line, fields }
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.fields.contains_key(&loose(name)))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.values().map(|(name, ..)| name.as_str())
    }

    /// Also returns `None` for blank text.
    pub fn text(&self, name: &str) -> Result<Option<String>, Broken> {
        self.read(name, "text", |value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        })
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>, Broken> {
        self.read(name, "a number, such as 10 or 0.5", number)
    }

    pub fn whole(&self, name: &str) -> Result<Option<i64>, Broken> {
        let whole = |value: &_| number(value).filter(|n| n.fract() == 0.0).map(|n| n as i64);
        self.read(name, "a whole number", whole)
    }

    /// Go's enumerations are numbers, which its Kubernetes resources write as names.
    pub fn choice(&self, name: &str, choices: &[&str]) -> Result<i64, Broken> {
        let named = self.text(name)?.and_then(|text| {
            choices.iter().position(|choice| choice.eq_ignore_ascii_case(text.trim()))
        });
        match named {
            Some(position) => Ok(position as i64),
            None => Ok(self.whole(name)?.unwrap_or(0)),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Broken> {
        let flag = self.read(name, "true or false", |value| {
            match &*value.to_string().trim_matches(['"', ' ']).to_ascii_lowercase() {
                "true" | "1" => Some(true),
                "false" | "0" => Some(false),
                _ => None,
            }
        });
        Ok(flag?.unwrap_or(false))
    }

    pub fn object(&self, name: &str) -> Result<Option<Self>, Broken> {
        self.read(name, "an object", |value| self.inner(name, value))
    }

    /// An object whose keys are data, and so are kept as written.
    pub fn map(&self, name: &str) -> Option<&Map<String, Value>> {
        self.fields.get(&loose(name)).and_then(|(_, value, _)| value.as_object())
    }

    pub fn objects(&self, name: &str) -> Result<Vec<Self>, Broken> {
        let objects = self.read(name, "a list of objects", |value| {
            value.as_array()?.iter().map(|item| self.inner(name, item)).collect()
        });
        Ok(objects?.unwrap_or_default())
    }

    fn inner(&self, name: &str, value: &Value) -> Option<Self> {
        let line = self.fields.get(&loose(name))?.2;
        let fields =
            value.as_object()?.iter().map(|(key, value)| (key.clone(), value.clone(), line));
        Some(Self::new(&self.file, line, fields))
    }

    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Broken> {
        match self.fields.get(&loose(name)) {
            None => Ok(None),
            Some((_, Value::String(text), _)) if text.trim().is_empty() => Ok(None),
            Some((_, value, line)) => read(value).map(Some).ok_or_else(|| {
                let found = quoted(&value.as_str().map_or_else(|| value.to_string(), Into::into));
                Broken::at(&self.file, *line, format!("{name} is {found}, and must be {expected}"))
            }),
        }
    }
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|n| n.is_finite())
}
