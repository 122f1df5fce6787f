//! The changes that calls and operators make to the journal.

use std::{collections::HashSet, sync::Arc};

use super::Entry;
use crate::store::{Connection, Lock, Store, StoreError, args, unix_ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// Adds an entry, unless another holds its key.
    Begin,
    /// Makes an unknown entry pending again, unless it has changed since it was read. The last of
    /// its `resends` is the new attempt.
    Resend,
    /// Stores how an attempt ended, unless a later one has begun. It is safe to repeat, and adds
    /// the entry if it is not there. It frees the key unless the entry `holds_key`.
    Finish,
}

pub struct JournalWrite {
    pub kind: WriteKind,
    pub entry: Entry,
    pub reply: Vec<u8>,
    /// More texts by which the entry is found.
    pub terms: Vec<String>,
}

/// An operator's resolution outlasts a late reply.
const FINISH: &str = "INSERT INTO journal VALUES {rows} ON CONFLICT (request_id) DO UPDATE SET
    state = CASE WHEN journal.state = 'resolved' THEN journal.state ELSE excluded.state END,
    stamp = excluded.stamp, status = excluded.status, changed_ms = excluded.changed_ms,
    notes = excluded.notes, reply = excluded.reply
    WHERE journal.resends = excluded.resends";

/// A call gives up its key only here, and only if it is the entry's one attempt.
const FREE_KEYS: &str = "UPDATE journal SET claim = NULL
    WHERE request_id IN (VALUES {rows}) AND resends = '' AND state <> 'resolved'";

impl Store {
    /// Makes all the writes in one transaction. Says of each whether it took effect, which for a
    /// `Begin` or a `Resend` means that its call may be sent.
    pub async fn commit_journal(
        &self,
        writes: &[Arc<JournalWrite>],
    ) -> Result<Vec<bool>, StoreError> {
        let of_kind = |kind| writes.iter().map(Arc::as_ref).filter(move |write| write.kind == kind);
        let mut writing = self.write(Lock::Journal).await?;
        // These come first, since they may free keys.
        finish(&mut writing, of_kind(WriteKind::Finish).collect()).await?;
        let rows = of_kind(WriteKind::Begin).map(|write| write.entry.to_args(&[])).collect();
        let begin = "INSERT INTO journal VALUES {rows} ON CONFLICT DO NOTHING RETURNING request_id";
        let begun: HashSet<(String,)> = writing.rows_for(begin, rows).await?.into_iter().collect();

        let mut took_effect = Vec::with_capacity(writes.len());
        let mut terms = Vec::new();
        for write in writes {
            let request_id = &write.entry.request_id;
            let has_taken_effect = match write.kind {
                WriteKind::Begin => begun.contains(&(request_id.clone(),)),
                WriteKind::Resend => resend(&mut writing, &write.entry).await?,
                WriteKind::Finish => true,
            };
            if has_taken_effect {
                terms.extend(write.terms.iter().map(|term| args![&**request_id, &**term]));
            }
            took_effect.push(has_taken_effect);
        }
        writing
            .run_for("INSERT INTO journal_terms VALUES {rows} ON CONFLICT DO NOTHING", terms)
            .await?;
        writing.commit().await?;
        Ok(took_effect)
    }

    /// Resolves an entry if it is unknown, and says whether it was.
    pub async fn resolve_entry(
        &self,
        request_id: &str,
        is_executed: bool,
        resolution: &str,
    ) -> Result<bool, StoreError> {
        let sql = "UPDATE journal SET state = 'resolved', resolution = $2, changed_ms = $3,
                   claim = CASE WHEN $4 = 1 THEN claim END
                   WHERE request_id = $1 AND state = 'unknown' RETURNING request_id";
        let args = args![request_id, resolution, unix_ms(), i64::from(is_executed)];
        let mut writing = self.write(Lock::Journal).await?;
        let resolved = writing.value::<String>(sql, args).await?;
        writing.commit().await?;
        Ok(resolved.is_some())
    }
}

async fn finish(writing: &mut Connection, writes: Vec<&JournalWrite>) -> Result<(), StoreError> {
    let mut rows = Vec::new();
    let mut request_ids = HashSet::new();
    for write in &writes {
        // PostgreSQL lets one statement change a row only once.
        if !request_ids.insert(&write.entry.request_id) {
            writing.run_for(FINISH, std::mem::take(&mut rows)).await?;
        }
        // If the entry is not there, another may hold its key by now.
        rows.push(Entry { holds_key: false, ..write.entry.clone() }.to_args(&write.reply));
    }
    writing.run_for(FINISH, rows).await?;
    let freed = writes.iter().filter(|write| write.entry.key.is_some() && !write.entry.holds_key);
    writing.run_for(FREE_KEYS, freed.map(|write| args![&*write.entry.request_id]).collect()).await
}

async fn resend(writing: &mut Connection, entry: &Entry) -> Result<bool, StoreError> {
    let earlier = entry.resends.split_last().map_or(&[][..], |(_, earlier)| earlier);
    let sql =
        "UPDATE journal SET state = 'pending', node = $2, changed_ms = $3, resends = $4, stamp = $5
               WHERE request_id = $1 AND state = 'unknown' AND resends = $6 RETURNING request_id";
    let args = args![
        &*entry.request_id,
        &*entry.node,
        entry.changed_ms as i64,
        entry.resends.join(" "),
        entry.stamp.clone(),
        earlier.join(" "),
    ];
    Ok(writing.value::<String>(sql, args).await?.is_some())
}
