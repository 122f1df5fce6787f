//! The import form's input. A browser cannot be made to resend files, so each response embeds them
//! as form fields. Any node can then handle the next step.

use std::collections::HashMap;

use axum::extract::Request;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::{StatusCode, header};

use crate::{
    admin::{Problem, console::forms::Typed, guard::User},
    config::{Digest, Kind, Name},
    import::{self, File, Fix, Imported, Interface, Options},
};

/// The most files that the form carries, and the most near misses that are offered a choice.
pub const MOST_NUMBERED: usize = 100;
/// Files of this size still fit in one request, in base64 and with the document made from them.
const MOST_KEPT_BYTES: usize = 6 << 20;

pub struct Input {
    pub typed: Typed,
    files: Vec<File>,
}

impl Input {
    pub fn empty(source: String) -> Self {
        let mut typed = Typed::default();
        typed.set("source", source);
        typed.set("instances", "1".into());
        Self { typed, files: Vec::new() }
    }

    /// Newly chosen files replace those that the form carried.
    pub async fn read(user: &User, request: Request) -> Result<Self, Problem> {
        let kind = request.headers().get(header::CONTENT_TYPE);
        let (typed, mut files) =
            match kind.is_some_and(|it| it.as_bytes().starts_with(b"multipart/")) {
                true => Typed::uploaded_by(user, request).await?,
                false => (Typed::posted_by(user, request).await?, Vec::new()),
            };
        if files.is_empty() {
            files = numbered(&typed, "kept").filter_map(decode).collect();
        }
        Ok(Self { typed, files })
    }

    pub fn is_dotnet(&self) -> bool {
        self.typed.get("source") == "dotnet"
    }

    /// The kind of rule that the source format produces.
    pub fn rules(&self) -> Kind {
        if self.is_dotnet() { Kind::ConnectionRule } else { Kind::FlowRule }
    }

    pub fn has_content(&self) -> bool {
        !self.files.is_empty() || !self.typed.get("text").trim().is_empty()
    }

    pub fn is_too_large_to_keep(&self) -> bool {
        self.files.len() > MOST_NUMBERED
            || self.files.iter().map(|file| file.bytes.len()).sum::<usize>() > MOST_KEPT_BYTES
    }

    /// Each file's name, and the value of the field that carries it.
    pub fn kept_files(&self) -> Vec<(&str, String)> {
        let kept = if self.is_too_large_to_keep() { &[] } else { self.files.as_slice() };
        kept.iter().map(|file| (file.name.as_str(), encode(file))).collect()
    }

    pub fn fixes(&self) -> HashMap<Name, Fix> {
        let read = |value: &str| {
            let (fix, name) = value.split_once(' ')?;
            Some((name.parse().ok()?, Fix::ALL.into_iter().find(|it| it.as_str() == fix)?))
        };
        numbered(&self.typed, "fix").filter_map(read).collect()
    }

    /// The fingerprint is equal for two posted forms that produce the same import.
    pub fn fingerprint(&self, fixes: &HashMap<Name, Fix>) -> String {
        let mut parts = vec![self.is_dotnet().to_string()];
        // Browsers change the line endings of text fields.
        parts.extend(
            ["instances", "shadow", "text"].map(|it| self.typed.get(it).trim().replace('\r', "")),
        );
        parts.extend(self.kept_files().into_iter().map(|(_, value)| value));
        let mut fixes: Vec<_> =
            fixes.iter().map(|(name, fix)| format!("{} {name}", fix.as_str())).collect();
        fixes.sort();
        parts.extend(fixes);
        Digest::of(parts.join("\0")).to_string()
    }

    pub fn has_changed_since_review(&self) -> bool {
        let reviewed = self.typed.get("reviewed");
        // Files that are too large to keep must have been uploaded with this request.
        self.is_too_large_to_keep()
            || (!reviewed.is_empty() && reviewed != self.fingerprint(&self.fixes()))
    }

    pub async fn convert(&self) -> Result<Imported, Problem> {
        let invalid = |detail: &str| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail);
        let instances = Some(self.typed.get("instances").trim()).filter(|text| !text.is_empty());
        let instances = instances.unwrap_or("1").parse();
        let options = Options {
            instances: instances
                .map_err(|_| invalid("Instances must be a whole number, 1 or more."))?,
            shadow: !self.typed.get("shadow").is_empty(),
            interface: Interface::Console,
        };
        let mut files = self.files.clone();
        let text = self.typed.get("text");
        if !text.trim().is_empty() {
            // Pasted text is UTF-8 whatever it declares, so a byte-order mark is added.
            let text = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
            files.push(File { name: "pasted text".into(), bytes: text.into() });
        }
        let is_dotnet = self.is_dotnet();
        let converted = tokio::task::spawn_blocking(move || {
            let imported = match files.as_slice() {
                [] => return Err(invalid("Choose a file, or paste its text.")),
                [file] if is_dotnet => import::dotnet(file, options),
                _ if is_dotnet => {
                    return Err(invalid("Give one .NET file at a time: one file, or pasted text."));
                }
                files => import::sentinel(files, options),
            };
            imported.map_err(|broken| invalid(&broken.to_string()))
        });
        converted.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }
}

fn numbered<'a>(typed: &'a Typed, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    (0..MOST_NUMBERED).map(move |number| typed.get(&format!("{prefix}-{number}")))
}

fn encode(file: &File) -> String {
    format!("{}.{}", BASE64.encode(&file.name), BASE64.encode(&file.bytes))
}

fn decode(value: &str) -> Option<File> {
    let (name, bytes) = value.split_once('.')?;
    let name = String::from_utf8(BASE64.decode(name).ok()?).ok()?;
    Some(File { name, bytes: BASE64.decode(bytes).ok()? })
}
