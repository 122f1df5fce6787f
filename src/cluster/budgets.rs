//! The ledger's pages for vendor budgets. Nodes do the arithmetic; Redis only keeps writes apart.

use std::sync::LazyLock;

use redis::{RedisError, Script};
use serde_json::{Value, json};

use super::Ledger;
use crate::limiter::{Page, Stake};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("budgets.lua")));

type Answer = (Vec<bool>, Vec<(u64, Vec<(u64, String)>)>);

impl Ledger {
    pub async fn read_pages(
        &mut self,
        names: &[&str],
        peers: u32,
    ) -> Result<Vec<Page>, RedisError> {
        let request = json!({"node": self.node(), "writes": [], "reads": names});
        let (_, pages): Answer = self.run(&SCRIPT, &request).await?;
        let stake = |(age_ms, text): (u64, String)| {
            Some((age_ms.saturating_mul(1_000_000), serde_json::from_str(&text).ok()?))
        };
        let page = |(version, stakes): (u64, Vec<_>)| Page {
            version,
            peers,
            stakes: stakes.into_iter().filter_map(stake).collect(),
        };
        Ok(pages.into_iter().map(page).collect())
    }

    /// Each goes on the named page if that still has the version given. Says which did.
    pub async fn write_stakes(
        &mut self,
        stakes: &[(&str, u64, Stake)],
    ) -> Result<Vec<bool>, RedisError> {
        let write = |(name, version, stake): &(&str, u64, Stake)| json!({"name": name, "version": version, "stake": json!(stake).to_string()});
        let writes: Vec<Value> = stakes.iter().map(write).collect();
        let request = json!({"node": self.node(), "writes": writes, "reads": []});
        let (written, _): Answer = self.run(&SCRIPT, &request).await?;
        Ok(written)
    }
}
