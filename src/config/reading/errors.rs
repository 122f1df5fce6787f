use std::fmt;

/// One step of the path from a document's root to a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// What is wrong with one field, and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub path: Vec<Step>,
    pub message: String,
}

impl FieldError {
    /// Parses a path as [`Self::field`] writes it. A key that contains a dot is read as two keys.
    pub fn of_field(field: &str, message: String) -> Self {
        let step = |part: &str| match part.strip_suffix(']').and_then(|index| index.parse().ok()) {
            Some(index) => Step::Index(index),
            None => Step::Key(part.into()),
        };
        let parts = field.split(['.', '[']).filter(|part| !part.is_empty());
        Self { path: parts.map(step).collect(), message }
    }

    /// The path as users write it, such as `flow_rules[2].limit`.
    pub fn field(&self) -> String {
        let mut text = String::new();
        for step in &self.path {
            match step {
                Step::Key(key) if text.is_empty() => text.extend(key.escape_debug()),
                Step::Key(key) => text += &format!(".{}", key.escape_debug()),
                Step::Index(index) => text += &format!("[{index}]"),
            }
        }
        text
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            return f.write_str(&self.message);
        }
        write!(f, "{}: {}", self.field(), self.message)
    }
}

/// The errors found in one input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invalid(pub Vec<FieldError>);

impl Invalid {
    /// Reading stops at this many errors, so a huge bad input is refused quickly.
    const MAX_ERRORS: usize = 100;

    pub fn field(key: &str, message: impl Into<String>) -> Self {
        Self::from(message.into()).under(key)
    }

    pub fn under(self, key: &str) -> Self {
        self.behind(&Step::Key(key.chars().take(100).collect()))
    }

    pub fn at(self, index: usize) -> Self {
        self.behind(&Step::Index(index))
    }

    fn behind(mut self, step: &Step) -> Self {
        for error in &mut self.0 {
            error.path.insert(0, step.clone());
        }
        self
    }

    pub fn add(&mut self, more: Self) {
        self.0.extend(more.0);
        self.0.truncate(Self::MAX_ERRORS);
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= Self::MAX_ERRORS
    }

    /// Returns `value` if no error was found.
    pub fn or_ok<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<String> for Invalid {
    fn from(message: String) -> Self {
        Self(vec![FieldError { path: Vec::new(), message }])
    }
}

impl From<&str> for Invalid {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors: Vec<_> = self.0.iter().map(FieldError::to_string).collect();
        f.write_str(&errors.join("; "))
    }
}

impl std::error::Error for Invalid {}
