use serde::{Deserialize, Serialize};

use super::{Name, Vendor};

/// One budget of a rate rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QuotaId {
    pub rule: Name,
    /// The fingerprint of its key's value.
    pub key: Option<u64>,
}

/// What a budget has spent, or may have, as it is kept across a restart.
#[derive(Clone, Debug)]
pub struct Quota {
    pub id: QuotaId,
    /// Whose spending it is; empty for a server on its own.
    pub node: String,
    /// Unix nanoseconds and calls, oldest first. A time that is still to come is a grant's expiry.
    pub spent: Vec<(u64, u64)>,
    /// The Unix nanosecond after which none of it counts.
    pub ends: u64,
}

/// A hold on a vendor's budget, as it is kept across a restart and told to other nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// Release 0.1.0 wrote none.
    #[serde(default)]
    pub version: u8,
    pub origin: String,
    pub vendor: Vendor,
    /// Fingerprints of the account, and of the calls that are held.
    pub credential: u64,
    pub class: u64,
    /// What the console calls it.
    pub bucket: Option<String>,
    /// The vendor's own name for it.
    pub name: Option<String>,
    /// Only version 0 fills this: the routes that lead to the bucket.
    pub routes: Vec<String>,
    /// Fingerprints of the resources that are known to spend it.
    #[serde(default)]
    pub resources: Vec<u64>,
    pub until_ms: u64,
    #[serde(default)]
    pub probe_at_ms: u64,
    /// Whether the vendor asked for it, and did not only say that nothing is left.
    pub is_told: bool,
    /// The node that tells the others of it.
    #[serde(default)]
    pub node: String,
}

impl Pause {
    pub const VERSION: u8 = 1;
}
