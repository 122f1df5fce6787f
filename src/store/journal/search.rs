//! Lists entries. Each filter has an index, so no search reads the whole journal.

use super::{Entry, EntryState, select};
use crate::store::{Store, StoreError, args, connection::Arg};

/// Every filter that is given must fit.
#[derive(Clone, Debug, Default)]
pub struct JournalFilter {
    pub upstream: Option<String>,
    /// It has no index of its own, so give it only with `key`.
    pub caller: Option<String>,
    pub key: Option<String>,
    pub stamp: Option<String>,
    /// A key, a stamp, a request ID or a term.
    pub any_id: Option<String>,
    pub state: Option<EntryState>,
    /// The lowest request ID.
    pub from: Option<String>,
    /// The request ID that all are below.
    pub before: Option<String>,
}

impl JournalFilter {
    /// Neither database knows how rare a value is, so only the most selective filter may use its
    /// index. `|| ''` keeps the others from it.
    fn condition(&self) -> (String, Vec<Arg>) {
        let state = self.state.map(|state| state.as_str().to_owned());
        let (common_state, rare_state) = match self.state {
            Some(EntryState::Answered) => (state, None),
            _ => (None, state),
        };
        let mut parts = vec!["TRUE".to_owned()];
        let mut args = Vec::new();
        if let Some(text) = &self.any_id {
            args.push(Arg::from(&**text));
            parts.push(
                "request_id IN (SELECT request_id FROM journal WHERE key = $1
                 UNION ALL SELECT request_id FROM journal WHERE stamp = $1
                 UNION ALL SELECT request_id FROM journal WHERE request_id = $1
                 UNION ALL SELECT request_id FROM journal_terms WHERE term = $1)"
                    .into(),
            );
        }
        let most_selective_first = [
            ("key", &self.key),
            ("stamp", &self.stamp),
            ("state", &rare_state),
            ("upstream", &self.upstream),
            ("state", &common_state),
            ("caller", &self.caller),
        ];
        for (column, value) in most_selective_first {
            let Some(value) = value else { continue };
            let unindexed = if args.is_empty() { "" } else { " || ''" };
            args.push(Arg::from(&**value));
            parts.push(format!("{column}{unindexed} = ${}", args.len()));
        }
        for (comparison, bound) in [(">=", &self.from), ("<", &self.before)] {
            let Some(bound) = bound else { continue };
            args.push(Arg::from(&**bound));
            parts.push(format!("request_id {comparison} ${}", args.len()));
        }
        (parts.join(" AND "), args)
    }
}

impl Store {
    /// Newest first.
    pub async fn search_journal(
        &self,
        filter: &JournalFilter,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let (condition, args) = filter.condition();
        // With an ID, few entries fit, and sorting them is cheaper than reading all in order.
        let has_id = filter.key.is_some() || filter.stamp.is_some();
        let order = if has_id { "request_id || ''" } else { "request_id" };
        let condition = format!("{condition} ORDER BY {order} DESC LIMIT {limit}");
        select(&mut self.connection().await?, &condition, args).await
    }

    /// How many entries are in a state, or `most` if there are more.
    pub async fn count_entries(&self, state: EntryState, most: u64) -> Result<u64, StoreError> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM journal WHERE state = $1 LIMIT $2) AS found";
        let args = args![state.as_str(), most as i64];
        Ok(self.connection().await?.value::<i64>(sql, args).await?.unwrap_or(0) as u64)
    }

    /// The number of unknown entries of each upstream that has any.
    pub async fn count_unresolved(&self) -> Result<Vec<(String, u64)>, StoreError> {
        let sql = "SELECT upstream, count(*) FROM journal WHERE state = 'unknown' GROUP BY upstream || '', upstream";
        let rows: Vec<(String, i64)> = self.rows(sql, args![]).await?;
        Ok(rows.into_iter().map(|(upstream, count)| (upstream, count as u64)).collect())
    }
}
