use std::sync::Arc;

use http::Uri;

use super::{Identity, Origin, Vendor};

/// What tells which of a vendor's budgets and pauses govern a call.
#[derive(Clone, Debug)]
pub struct VendorCall {
    pub vendor: Vendor,
    pub origin: Origin,
    pub caller: Identity,
    /// A fingerprint of its credentials and tenant; zero for none.
    pub account: u64,
    /// Its resource as the console names it, with no ID or secret in it.
    pub resource: String,
    /// The path and query as sent.
    pub uri: Uri,
    /// Whether it asks for a reply only if something has changed.
    pub is_conditional: bool,
    pub model: Option<ModelCall>,
    /// Whether it has a JSON body that was not read, which might name a model.
    pub may_hide_model: bool,
    /// How long it may wait for them.
    pub max_wait: std::time::Duration,
    pub route: Route,
    pub keys: CallKeys,
}

/// What a vendor's profile makes of a call. Without a profile, all of it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The resource, where the profile knows better than the console which segments are IDs.
    pub resource: Option<String>,
    /// The bucket that it is expected to spend, until a reply names another. Users see it.
    pub bucket: Option<String>,
    /// Splits a bucket further. It may hold a secret, so it is only ever hashed.
    pub scope: String,
    /// Whether the vendor documents that such a call spends nothing.
    pub is_free: bool,
}

/// Fingerprints of the sets of calls that a call belongs to, from the narrowest to the widest.
/// Each takes in the method and the model.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallKeys {
    pub path: u64,
    /// The resource with its first ID, which may name a tenant.
    pub instance: u64,
    pub resource: u64,
    /// The resources that begin alike and are as long, such as `/users/ada` and `/users/bob`.
    pub family: u64,
}

/// A call to a model, with an estimate of its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelCall {
    pub model: Arc<str>,
    pub input_tokens: u32,
    /// The part of the input that the call asks the vendor to cache.
    pub cacheable_tokens: u32,
    /// The most that it asks for; zero if it does not say.
    pub output_tokens: u32,
    /// Whether it asks for Anthropic's fast mode, which has limits of its own.
    pub is_fast: bool,
}
