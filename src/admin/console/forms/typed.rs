use std::collections::HashMap;

use axum::extract::{FromRequest, Multipart, Request, multipart::MultipartError};
use http::StatusCode;

use crate::{
    admin::{Problem, extract::read_body, guard::User},
    config::{Digest, reading::Source},
    import::File,
};

/// A form's fields, just as they were typed.
#[derive(Default)]
pub struct Typed {
    fields: HashMap<String, String>,
    /// The current version of the item being edited, or null for a new item.
    pub stored: serde_json::Value,
}

impl Typed {
    pub async fn read(request: Request, most_bytes: usize) -> Result<Self, Problem> {
        Ok(Self::parse(&read_body(request, most_bytes).await?))
    }

    pub fn parse(encoded: &[u8]) -> Self {
        let fields = url::form_urlencoded::parse(encoded).into_owned().take(1000).collect();
        Self { fields, ..Self::default() }
    }

    /// Refuses a form that was not served to this login.
    pub async fn posted_by(user: &User, request: Request) -> Result<Self, Problem> {
        Self::read(request, Source::MAX_BYTES).await?.served_to(user)
    }

    /// Like [`Self::posted_by`], for a form with files.
    pub async fn uploaded_by(user: &User, request: Request) -> Result<(Self, Vec<File>), Problem> {
        let (parts, body) = request.into_parts();
        let body = read_body(Request::new(body), Source::MAX_BYTES).await?;
        let mut form = Multipart::from_request(Request::from_parts(parts, body.into()), &())
            .await
            .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.body_text()))?;
        let unreadable =
            |error: MultipartError| Problem::new(StatusCode::BAD_REQUEST, error.body_text());
        let mut typed = Self::default();
        let mut files = Vec::new();
        while let Some(field) = form.next_field().await.map_err(unreadable)? {
            let key = field.name().unwrap_or_default().to_owned();
            let file_name =
                field.file_name().map(|name| name.chars().take(255).collect::<String>());
            let bytes = field.bytes().await.map_err(unreadable)?;
            match file_name {
                // A browser sends this empty part when no file is chosen.
                Some(name) if name.is_empty() && bytes.is_empty() => {}
                Some(name) => files.push(File { name, bytes: bytes.into() }),
                None => typed.set(&key, String::from_utf8_lossy(&bytes).into()),
            }
        }
        Ok((typed.served_to(user)?, files))
    }

    fn served_to(self, user: &User) -> Result<Self, Problem> {
        if !self.was_served_to(user) {
            let why = "this form is from another login, so nothing was changed; open it again";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        Ok(self)
    }

    pub fn was_served_to(&self, user: &User) -> bool {
        let proof = self.get("csrf").split('.').next().unwrap_or_default();
        // Comparing digests prevents a timing attack on the value.
        user.csrf.as_ref().is_none_or(|csrf| Digest::of(csrf) == Digest::of(proof))
    }

    /// Returns the form embedded in the login form's `resume` field, or else `self`. A resumed form
    /// must only be shown, never saved.
    pub fn or_resumed(self) -> Self {
        let Some(encoded) = self.fields.get("resume") else { return self };
        let mut resumed = Self::parse(encoded.as_bytes());
        resumed.fields.remove("csrf");
        resumed
    }

    pub fn get(&self, key: &str) -> &str {
        self.fields.get(key).map_or("", String::as_str)
    }

    pub fn set(&mut self, key: &str, value: String) {
        self.fields.insert(key.to_owned(), value);
    }
}
