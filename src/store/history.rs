//! What past revisions did.

use std::collections::BTreeMap;

use super::{Lock, Revision, Store, StoreError, args, damaged, item::read_item};
use crate::config::{Change, Config, Item, Kind, Name};

/// The revision, the kind, the name, and the old and new bodies.
type ChangeRow = (i64, String, String, Option<String>, Option<String>);

/// A revision's number, author and time, and how many changes it has.
type HeadRow = (i64, String, i64, i64);

/// One revision: who made it, when, and what it changed.
#[derive(Debug)]
pub struct Revised {
    pub revision: Revision,
    pub author: String,
    pub at_ms: i64,
    pub changes: Vec<Change>,
}

impl Store {
    /// Up to `most` revisions that end with `last`, oldest first. Older ones are left out to stay
    /// within `most_changes`, but `last` never is.
    pub async fn load_revisions(
        &self,
        last: &Revision,
        most: usize,
        most_changes: usize,
    ) -> Result<Vec<Revised>, StoreError> {
        let sql = "SELECT number, author, at_ms, (SELECT count(*) FROM changes WHERE revision = number) \
                   FROM revisions WHERE number <= $1 ORDER BY number DESC LIMIT $2";
        let mut reading = self.snapshot().await?;
        let heads = reading.rows(sql, args![last.number(), most as i64]).await?;
        let mut revisions = within(last, heads, most_changes);
        let first = revisions.keys().next().copied().unwrap_or(i64::MAX);
        let sql = "SELECT revision, kind, name, old_body, new_body FROM changes \
                   WHERE revision BETWEEN $1 AND $2";
        let changes = reading.rows(sql, args![first, last.number()]).await?;
        reading.commit().await?;
        add_changes(&mut revisions, changes)?;
        Ok(revisions.into_values().collect())
    }

    /// As [`Self::load_revisions`], with only the changes whose item or author has `part` in its
    /// name, in any letter case, and only the revisions that have such a change.
    pub async fn search_revisions(
        &self,
        last: &Revision,
        part: &str,
        most: usize,
        most_changes: usize,
    ) -> Result<Vec<Revised>, StoreError> {
        let escaped = part.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        // PostgreSQL takes no NUL in a text.
        let pattern = format!("%{}%", escaped.replace('\0', " ").to_lowercase());
        let sql = "SELECT number, author, at_ms, count(*) \
                   FROM revisions JOIN changes ON revision = number WHERE number <= $1 \
                   AND (lower(name) LIKE $2 ESCAPE '!' OR lower(author) LIKE $2 ESCAPE '!') \
                   GROUP BY number, author, at_ms ORDER BY number DESC LIMIT $3";
        let mut reading = self.snapshot().await?;
        let heads = reading.rows(sql, args![last.number(), &*pattern, most as i64]).await?;
        let mut revisions = within(last, heads, most_changes);
        let first = revisions.keys().next().copied().unwrap_or(i64::MAX);
        let sql = "SELECT revision, kind, name, old_body, new_body \
                   FROM revisions JOIN changes ON revision = number WHERE number BETWEEN $1 AND $2 \
                   AND (lower(name) LIKE $3 ESCAPE '!' OR lower(author) LIKE $3 ESCAPE '!')";
        let changes = reading.rows(sql, args![first, last.number(), &*pattern]).await?;
        reading.commit().await?;
        add_changes(&mut revisions, changes)?;
        Ok(revisions.into_values().collect())
    }

    /// Takes `config`, which is of the revision `from`, back to what it was at `to`. Gives false,
    /// and leaves it alone, if the revisions in between are no longer kept.
    pub async fn rewind(
        &self,
        config: &mut Config,
        from: &Revision,
        to: &Revision,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT kind, name, old_body FROM changes WHERE (revision, kind, name) IN \
                   (SELECT min(revision), kind, name FROM changes \
                    WHERE revision > $1 AND revision <= $2 GROUP BY kind, name)";
        let rows: Vec<(String, String, Option<String>)> =
            self.rows(sql, args![to.number(), from.number()]).await?;
        // This is asked afterwards, because they may be pruned at any moment.
        if self.oldest_revision().await? > to.number() + 1 {
            return Ok(false);
        }
        for (kind, name, old) in rows {
            let (kind, name) = read_key(&kind, &name)?;
            config.set(kind, &name, read_body(kind, &name, old)?);
        }
        Ok(true)
    }

    /// The last version of each deleted item of a kind, as far as revisions are kept.
    pub(super) async fn load_deleted(&self, kind: Kind) -> Result<Config, StoreError> {
        let sql =
            "SELECT kind, name, old_body FROM changes WHERE new_body IS NULL ORDER BY revision";
        let mut deleted = Config::default();
        for (its_kind, name, old) in self.rows::<(String, String, _)>(sql, args![]).await? {
            let (its_kind, name) = read_key(&its_kind, &name)?;
            if its_kind == kind {
                deleted.set(kind, &name, read_body(kind, &name, old)?);
            }
        }
        Ok(deleted)
    }

    /// The number of the oldest revision that is kept, or 0 if there is none.
    pub async fn oldest_revision(&self) -> Result<i64, StoreError> {
        let sql = "SELECT coalesce(min(number), 0) FROM revisions";
        Ok(self.connection().await?.value(sql, args![]).await?.unwrap_or(0))
    }

    /// Deletes the oldest revisions until `most_changes` are left, or only the latest revision.
    pub async fn prune_revisions(&self, most_changes: u32) -> Result<(), StoreError> {
        /// About this many changes are deleted in one transaction, so that it holds nobody up.
        const BATCH: i64 = 2000;
        let sql = "SELECT revision, (SELECT max(number) FROM revisions) FROM changes \
                   ORDER BY revision DESC LIMIT 1 OFFSET $1";
        let found = self.rows::<(i64, i64)>(sql, args![i64::from(most_changes)]).await?.pop();
        let Some((newest_surplus, latest)) = found else { return Ok(()) };
        let last = newest_surplus.min(latest - 1);
        while self.oldest_revision().await? <= last {
            let mut writing = self.write(Lock::History).await?;
            let sql = "SELECT revision FROM changes ORDER BY revision LIMIT 1 OFFSET $1";
            let end = writing.value(sql, args![BATCH]).await?.unwrap_or(last).min(last);
            writing.run("DELETE FROM changes WHERE revision <= $1", args![end]).await?;
            writing.run("DELETE FROM revisions WHERE number <= $1", args![end]).await?;
            writing.commit().await?;
        }
        Ok(())
    }
}

/// The newest of `heads` that together have at most `most_changes`, but at least one.
fn within(last: &Revision, heads: Vec<HeadRow>, most_changes: usize) -> BTreeMap<i64, Revised> {
    let mut revisions = BTreeMap::new();
    let mut total = 0;
    for (number, author, at_ms, count) in heads {
        total += count as usize;
        if total > most_changes && !revisions.is_empty() {
            break;
        }
        let revision = last.numbered(number);
        revisions.insert(number, Revised { revision, author, at_ms, changes: Vec::new() });
    }
    revisions
}

fn add_changes(
    revisions: &mut BTreeMap<i64, Revised>,
    rows: Vec<ChangeRow>,
) -> Result<(), StoreError> {
    for (number, kind, name, old, new) in rows {
        let (kind, name) = read_key(&kind, &name)?;
        let before = read_body(kind, &name, old)?;
        let after = read_body(kind, &name, new)?;
        if let Some(revised) = revisions.get_mut(&number) {
            revised.changes.push(Change { kind, name, before, after });
        }
    }
    for revised in revisions.values_mut() {
        sort_changes(&mut revised.changes);
    }
    Ok(())
}

/// One order, so that a revision reads the same before and after a restart.
pub(super) fn sort_changes(changes: &mut [Change]) {
    changes.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
}

fn read_key(kind: &str, name: &str) -> Result<(Kind, Name), StoreError> {
    let key = Kind::from_slug(kind).zip(name.parse().ok()).ok_or("its kind or name is unknown");
    key.map_err(damaged(format_args!("a change, to {kind}/{name},")))
}

fn read_body(kind: Kind, name: &str, body: Option<String>) -> Result<Option<Item>, StoreError> {
    let item = body.map(|body| read_item(kind.slug(), &body)).transpose();
    item.map_err(damaged(format_args!("a change, to {}/{name},", kind.slug())))
}
