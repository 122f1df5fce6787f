use std::collections::HashMap;

use super::{Connection, Lock, Store, StoreError, args, damaged, unix_ms};
use crate::config::{Change, Item, Pause, Quota, QuotaId};

impl Store {
    pub async fn load_quotas(&self) -> Result<Vec<Quota>, StoreError> {
        let sql = "SELECT rule, key, node, spent, ends_ms FROM quotas";
        let rows: Vec<(String, String, String, String, i64)> = self.rows(sql, args![]).await?;
        let read = |(rule, key, node, spent, ends_ms): (String, String, String, String, i64)| -> Result<_, Box<dyn std::error::Error>> {
            let id = QuotaId { rule: rule.parse()?, key: key.parse().ok() };
            Ok(Quota { id, node, spent: serde_json::from_str(&spent)?, ends: (ends_ms as u64).saturating_mul(1_000_000) })
        };
        rows.into_iter().map(|row| read(row).map_err(damaged("a rule's spent quota"))).collect()
    }

    /// Replaces these budgets' rows, and drops those that have ended.
    pub async fn put_quotas(&self, quotas: &[&Quota]) -> Result<(), StoreError> {
        let mut writing = self.write(Lock::Quotas).await?;
        writing.run("DELETE FROM quotas WHERE ends_ms < $1", args![unix_ms()]).await?;
        insert(&mut writing, quotas).await?;
        writing.commit().await
    }

    /// Replaces one node's rows, or all.
    pub async fn save_quotas(
        &self,
        node: Option<&str>,
        quotas: &[Quota],
    ) -> Result<(), StoreError> {
        let mut writing = self.write(Lock::Quotas).await?;
        let sql = "DELETE FROM quotas WHERE node = coalesce($1, node)";
        writing.run(sql, args![node.map(str::to_owned)]).await?;
        insert(&mut writing, &Vec::from_iter(quotas)).await?;
        writing.commit().await
    }

    pub async fn load_pauses(&self) -> Result<Vec<Pause>, StoreError> {
        let text = self.fact("pauses").await?;
        serde_json::from_str(text.as_deref().unwrap_or("[]")).map_err(damaged("a vendor's pause"))
    }

    pub async fn save_pauses(&self, pauses: &[Pause]) -> Result<(), StoreError> {
        self.set_fact("pauses", &serde_json::json!(pauses).to_string()).await
    }
}

async fn insert(connection: &mut Connection, quotas: &[&Quota]) -> Result<(), StoreError> {
    // One statement may not write a row twice, so only the last of each counts.
    let last: HashMap<_, _> =
        quotas.iter().map(|quota| ((&quota.id, &quota.node), *quota)).collect();
    let row = |Quota { id, node, spent, ends }: &Quota| {
        let key = id.key.map(|key| key.to_string()).unwrap_or_default();
        args![
            &*id.rule,
            key,
            &**node,
            serde_json::json!(spent).to_string(),
            (ends / 1_000_000) as i64
        ]
    };
    let rows = last.into_values().map(row).collect();
    let sql = "INSERT INTO quotas VALUES {rows} ON CONFLICT (rule, key, node) \
               DO UPDATE SET spent = excluded.spent, ends_ms = excluded.ends_ms";
    connection.run_for(sql, rows).await
}

/// A rule that starts afresh in memory must not find its old quota after a crash.
pub(super) async fn drop_ended(
    connection: &mut Connection,
    changes: &[Change],
) -> Result<(), StoreError> {
    let has_ended = |change: &&Change| match (&change.before, &change.after) {
        (Some(Item::FlowRule(before)), Some(Item::FlowRule(after))) => !after.continues(before),
        (before, _) => matches!(before, Some(Item::FlowRule(_))),
    };
    let rules = changes.iter().filter(has_ended).map(|change| args![&*change.name]).collect();
    connection.run_for("DELETE FROM quotas WHERE rule IN (VALUES {rows})", rules).await
}
