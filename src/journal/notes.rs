//! The parts of an entry that are only shown. They are stored as JSON, so a new field needs a default.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    store::Entry,
    traffic::{RecordedHeaders, Trace},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub origin: String,
    pub resource: String,
    /// The upstream that it failed over to, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_to: Option<String>,
    #[serde(skip_serializing_if = "RecordedHeaders::is_empty")]
    pub headers: RecordedHeaders,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// An operator's finding on an unknown call.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resolution {
    pub executed: bool,
    /// The name of the token that was used.
    pub by: String,
    /// In RFC 3339.
    pub at: String,
    pub note: Option<String>,
}

impl Resolution {
    pub fn at_ms(&self) -> i64 {
        self.at.parse().map_or(0, jiff::Timestamp::as_millisecond)
    }
}

impl Notes {
    pub fn of(entry: &Entry) -> Self {
        serde_json::from_str(&entry.notes).unwrap_or_default()
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The texts by which a search finds the entry.
    pub(super) fn terms(&self) -> Vec<String> {
        let values = self.headers.iter().map(|(_, _, value)| value.to_owned());
        let terms = values.chain(self.trace.as_ref().map(Trace::id_text));
        terms.filter(|term| !term.is_empty()).collect()
    }
}
