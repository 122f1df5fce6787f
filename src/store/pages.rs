//! The coordinator's pages in PostgreSQL. What they hold is the cluster's business.

use std::collections::BTreeMap;

use super::{Lock, Store, StoreError, args};

pub struct PageChanges {
    /// Whether to delete all pages first.
    pub clears: bool,
    /// Each page's body and when it ends, or `None` to delete it.
    pub rows: BTreeMap<String, Option<(String, u64)>>,
}

impl Store {
    /// Gives `change` the named pages and the database's time in milliseconds, and writes what it
    /// returns, all in one transaction.
    pub async fn update_pages<T>(
        &self,
        names: Vec<&str>,
        change: impl FnOnce(Vec<(String, String)>, u64) -> (PageChanges, T),
    ) -> Result<T, StoreError> {
        let mut writing = self.write(Lock::Pages).await?;
        let now_ms = writing.now_nanos().await? / 1_000_000;
        let names = names.into_iter().map(|name| args![name]).collect();
        let sql = "SELECT name, body FROM pages WHERE name IN (VALUES {rows})";
        let (changes, result) = change(writing.rows_for(sql, names).await?, now_ms);
        let ended_by = if changes.clears { i64::MAX } else { now_ms as i64 };
        writing.run("DELETE FROM pages WHERE ends_ms <= $1", args![ended_by]).await?;
        // A page that has ended is ignored, and the next call deletes it.
        let row = |(name, page): (String, Option<(String, u64)>)| {
            let (body, ends_ms) = page.unwrap_or_default();
            args![name, body, ends_ms as i64]
        };
        let sql = "INSERT INTO pages VALUES {rows} ON CONFLICT (name) \
                   DO UPDATE SET body = excluded.body, ends_ms = excluded.ends_ms";
        writing.run_for(sql, changes.rows.into_iter().map(row).collect()).await?;
        writing.commit().await.map(|()| result)
    }
}
