//! Configuration types, selectors and their validation. Nothing here does IO.

mod change;
mod digest;
mod document;
pub mod headers;
mod items;
mod kinds;
pub mod lint;
mod mark;
mod matching;
#[cfg(test)]
pub mod mutation;
mod name;
mod quota;
pub mod reading;
mod span;
mod usage;
mod vendor_call;

pub use change::{Action, Author, Change, differences};
pub use digest::Digest;
pub use document::Document;
pub use items::{Config, Conflict, MAX_ITEMS_PER_KIND};
pub use kinds::*;
pub use mark::Mark;
pub use matching::*;
pub use name::Name;
pub use quota::{Pause, Quota, QuotaId};
pub use reading::Invalid;
pub use span::Span;
pub use usage::{ResourceCounts, RuleCounts, Usage};
pub use vendor_call::{CallKeys, ModelCall, Route, VendorCall};

pub fn unix_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Serialises a type by its `Display`, and describes it in OpenAPI as a string.
macro_rules! written_as_text {
    ($type:ty, $example:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new();
                text.schema_type(utoipa::openapi::Type::String).examples([$example]).into()
            }
        }

        impl utoipa::ToSchema for $type {}
    };
}
use written_as_text;
