//! The values of secrets, from the environment or from files.

mod file;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use http::HeaderValue;
use parking_lot::RwLock;

use self::file::SecretFile;
use crate::config::Name;

const VARIABLE_PREFIX: &str = "OUTWEIR_SECRET_";

/// It names the secret, and never holds any of its value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SecretError {
    #[error("secret {0} is not set: give the server the variable {VARIABLE_PREFIX}{variable}, or the file {0} in its secrets folder", variable = variable_name(.0))]
    Missing(Name),
    #[error("secret {0} cannot be read: {1}")]
    Unreadable(Name, String),
    #[error("secret {0} is empty")]
    Empty(Name),
    #[error("secret {0} cannot go in a header: it must be one line of text")]
    NotOneLine(Name),
}

type Value = Result<Arc<str>, SecretError>;

/// Values from `OUTWEIR_SECRET_<NAME>`, or else from the file `NAME` in one folder.
pub struct Secrets {
    variables: HashMap<String, Arc<str>>,
    folder: PathBuf,
    files: RwLock<HashMap<Name, Arc<SecretFile>>>,
}

impl Secrets {
    /// Takes the secrets from the process's environment.
    pub fn new(folder: PathBuf) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((
                variable_name(name.to_str()?.strip_prefix(VARIABLE_PREFIX)?),
                value.to_str()?.trim().into(),
            ))
        });
        Self { variables: variables.collect(), folder, files: RwLock::default() }
    }

    /// Reads on the present thread, which must not be one of the gateway's.
    pub fn get(&self, name: &Name) -> Value {
        self.variable(name).unwrap_or_else(|| self.file(name).read())
    }

    /// Why a secret cannot be used, for those who run the server. It reads as [`Self::get`] does.
    pub fn fault_of(&self, name: &Name) -> Option<String> {
        // A form asks about each name as it is typed, so no new file is remembered.
        let known = self.files.read().get(name).cloned();
        let file = known.unwrap_or_else(|| self.new_file(name));
        Some(match self.variable(name).unwrap_or_else(|| file.read()).err()? {
            SecretError::Missing(_) => {
                format!("secret {name} is not set: {}", self.places_of(name))
            }
            other => other.to_string(),
        })
    }

    /// Where a secret's value goes.
    pub fn places_of(&self, name: &str) -> String {
        let variable = variable_name(name);
        let file = self.folder.join(name);
        let file = std::path::absolute(&file).unwrap_or(file);
        format!(
            "put its value in the file {}, or in the server's variable {VARIABLE_PREFIX}{variable}",
            file.display()
        )
    }

    /// The value for a call. A file is read on another thread.
    pub(super) async fn current(&self, name: &Name) -> Value {
        if let Some(value) = self.variable(name) {
            return value;
        }
        self.file(name).current().await
    }

    pub(super) async fn header_value(
        &self,
        name: &Name,
        prefix: &str,
    ) -> Result<HeaderValue, SecretError> {
        let text = [prefix, &self.current(name).await?].concat();
        let mut value =
            HeaderValue::try_from(text).map_err(|_| SecretError::NotOneLine(name.clone()))?;
        value.set_sensitive(true);
        Ok(value)
    }

    fn variable(&self, name: &Name) -> Option<Value> {
        self.variables.get(&variable_name(name)).map(|value| not_empty(name, value.clone()))
    }

    fn file(&self, name: &Name) -> Arc<SecretFile> {
        if let Some(file) = self.files.read().get(name) {
            return file.clone();
        }
        self.files.write().entry(name.clone()).or_insert_with(|| self.new_file(name)).clone()
    }

    fn new_file(&self, name: &Name) -> Arc<SecretFile> {
        Arc::new(SecretFile::new(name.clone(), self.folder.join(&**name)))
    }
}

fn not_empty(name: &Name, value: Arc<str>) -> Value {
    if value.is_empty() { Err(SecretError::Empty(name.clone())) } else { Ok(value) }
}

/// Shells allow no dots or dashes in a variable's name.
fn variable_name(secret: &str) -> String {
    secret
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' })
        .collect()
}
