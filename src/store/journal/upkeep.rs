//! Marks the entries of dead nodes as unknown, and deletes old entries.

use std::collections::BTreeMap;

use crate::store::{Lock, Store, StoreError, args, postgres, unix_ms};

/// The metadata that holds how long each upstream's entries are kept. It outlasts the upstream.
pub const KEEP: &str = "journal_keep";

impl Store {
    /// The nodes that have entries pending.
    pub async fn nodes_with_pending_entries(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT DISTINCT node FROM journal WHERE state = 'pending'";
        Ok(self.rows(sql, args![]).await?.into_iter().map(|(node,)| node).collect())
    }

    /// The nodes of a cluster that have a session at PostgreSQL.
    pub async fn connected_nodes(&self) -> Result<Vec<String>, StoreError> {
        let (sql, class) = postgres::CONNECTED_NODES;
        Ok(self.rows(sql, args![class]).await?.into_iter().map(|(node,)| node).collect())
    }

    /// If the node is alive after all, its calls still store how they end.
    pub async fn abandon_entries_of(&self, node: &str) -> Result<(), StoreError> {
        let sql = "UPDATE journal SET state = 'unknown', changed_ms = $2
                   WHERE state = 'pending' AND node = $1";
        let mut writing = self.write(Lock::Journal).await?;
        writing.run(sql, args![node, unix_ms()]).await?;
        writing.commit().await
    }

    /// Milliseconds, for each upstream that has ever had a journal.
    pub async fn journal_retention(&self) -> Result<BTreeMap<String, u64>, StoreError> {
        let text = self.metadata(KEEP).await?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    pub async fn set_journal_retention(
        &self,
        keep: &BTreeMap<String, u64>,
    ) -> Result<(), StoreError> {
        self.set_metadata(KEEP, &serde_json::json!(keep).to_string()).await
    }

    /// Looks at up to `most` entries with request IDs between `after` and `before`, and deletes those
    /// that were settled before `cutoff_ms`. Gives the last ID that it looked at, if more may follow.
    pub async fn prune_journal(
        &self,
        upstream: &str,
        [after, before]: [&str; 2],
        cutoff_ms: u64,
        most: usize,
    ) -> Result<Option<String>, StoreError> {
        let sql = "SELECT request_id, state, changed_ms FROM journal
                   WHERE upstream = $1 AND request_id > $2 AND request_id < $3
                   ORDER BY request_id LIMIT $4";
        let old: Vec<(String, String, i64)> =
            self.rows(sql, args![upstream, after, before, most as i64]).await?;
        // An entry in any other state never becomes pending or unknown again.
        let settled = old.iter().filter(|(_, state, changed_ms)| {
            !matches!(&**state, "pending" | "unknown") && *changed_ms < cutoff_ms as i64
        });
        let settled: Vec<_> = settled.map(|(request_id, ..)| args![&**request_id]).collect();
        if !settled.is_empty() {
            let mut writing = self.write(Lock::History).await?;
            writing
                .run_for("DELETE FROM journal WHERE request_id IN (VALUES {rows})", settled)
                .await?;
            writing.commit().await?;
            if !self.is_shared() {
                // Otherwise a call's commit would soon have to copy these pages out of the log.
                self.connection().await?.run("PRAGMA wal_checkpoint(PASSIVE)", args![]).await?;
            }
        }
        Ok(old.into_iter().nth(most.saturating_sub(1)).map(|(request_id, ..)| request_id))
    }
}
