//! All that goes through Redis: the ledger of shared limits, and the nodes' news of each other.

mod budgets;
mod channel;
mod deeds;
mod ledger;
mod news;

pub use channel::Channel;
pub use deeds::{Cleared, Deed, Deeds};
pub use ledger::{Entry, Ledger, Reply};
pub use news::{FollowerNews, News, NodeInfo, Peers, RuleNews, Second};
pub use redis::RedisError;

/// One node's way to Redis.
pub struct Redis {
    client: redis::Client,
    /// Begins every key, so that several installs can share a Redis.
    prefix: String,
    node: String,
}

impl Redis {
    /// `install` is the same for all nodes of one database.
    pub fn new(url: &str, install: &str, node: &str) -> Result<Self, RedisError> {
        // The Redis client takes its TLS provider from the process.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Ok(Self {
            client: redis::Client::open(url)?,
            prefix: format!("outweir:{{{install}}}:"),
            node: node.into(),
        })
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::new(self.client.clone(), self.prefix.clone(), self.node.clone())
    }

    pub fn channel(&self) -> Channel {
        Channel::new(self.client.clone(), format!("{}news", self.prefix))
    }
}
