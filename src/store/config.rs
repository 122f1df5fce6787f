use std::{fmt, str::FromStr};

use super::{
    Connection, Lock, Revised, Store, StoreError, access::orphans_a_token, args, damaged,
    history::sort_changes, marks::check_leased_blocks, put_fact, quotas::drop_ended, unix_ms,
    versions,
};
use crate::config::{Change, Config, Item, Kind};

/// The fact that holds the digest of the last `--config` document applied.
pub const CONFIG_FILE: &str = "config_file";

/// A state of the configuration. Users see it as an opaque string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    epoch: String,
    number: i64,
}

impl Revision {
    pub(super) fn new(epoch: String, number: i64) -> Self {
        Self { epoch, number }
    }

    /// Its place in its database's history. That of an empty database is 0.
    pub fn number(&self) -> i64 {
        self.number
    }

    /// How many revisions it comes after `other`, if the two are of one history.
    pub fn since(&self, other: &Self) -> Option<i64> {
        (self.epoch == other.epoch).then(|| self.number - other.number)
    }

    pub fn previous(&self) -> Option<Self> {
        (self.number > 0).then(|| self.numbered(self.number - 1))
    }

    pub(super) fn numbered(&self, number: i64) -> Self {
        Self { epoch: self.epoch.clone(), number }
    }
}

impl FromStr for Revision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (epoch, number) = text.split_once('-')?;
            let is_epoch =
                (1..=32).contains(&epoch.len()) && epoch.bytes().all(|b| b.is_ascii_hexdigit());
            let number = number.parse().ok().filter(|number| is_epoch && *number >= 0)?;
            Some(Self { epoch: epoch.into(), number })
        };
        read().ok_or_else(|| "is not a revision such as 3f9a1c2e77b0-41; copy one from an export, or from its page in the history".into())
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.number)
    }
}

impl Store {
    pub async fn load_config(&self) -> Result<(Revision, Config), StoreError> {
        let mut reading = self.snapshot().await?;
        let revision = versions::read(&mut reading).await?.revision;
        let rows: Vec<(String, String, String)> =
            reading.rows("SELECT kind, name, body FROM items", args![]).await?;
        reading.commit().await?;
        let items = rows.iter().map(|(kind, name, body)| {
            read_item(kind, body).map_err(damaged(format_args!("an item, {kind}/{name},")))
        });
        Ok((revision, items.collect::<Result<_, _>>()?))
    }

    /// Stores the changes as the revision after `base`, if that is still the latest.
    /// `file` is the digest of the `--config` document that they come from, if they do.
    pub async fn commit(
        &self,
        file: Option<&str>,
        base: &Revision,
        author: &str,
        changes: &[Change],
    ) -> Result<Revised, StoreError> {
        let mut history = Vec::new();
        let mut saved = Vec::new();
        let mut deleted = Vec::new();
        let number = base.number + 1;
        for change in changes {
            let kind = change.kind.slug();
            let name = &*change.name;
            let [old, new] = [&change.before, &change.after]
                .map(|item| item.as_ref().map(|i| i.to_json().to_string()));
            history.push(args![number, kind, name, old, new.clone()]);
            match new {
                Some(body) => saved.push(args![kind, name, body]),
                None => deleted.push(args![kind, name]),
            }
        }

        let mut writing = self.write_after(base, changes).await?;
        check_leased_blocks(&mut writing, changes).await?;
        let at_ms = unix_ms();
        writing
            .run("INSERT INTO revisions VALUES ($1, $2, $3)", args![number, author, at_ms])
            .await?;
        writing.run_for("INSERT INTO changes VALUES {rows}", history).await?;
        let save = "INSERT INTO items VALUES {rows} ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body";
        writing.run_for(save, saved).await?;
        writing.run_for("DELETE FROM items WHERE (kind, name) IN (VALUES {rows})", deleted).await?;
        drop_ended(&mut writing, changes).await?;
        if let Some(digest) = file {
            put_fact(&mut writing, CONFIG_FILE, digest).await?;
        }
        versions::announce(&mut writing).await?;
        writing.commit().await?;
        let mut changes = changes.to_vec();
        sort_changes(&mut changes);
        Ok(Revised { revision: base.numbered(number), author: author.into(), at_ms, changes })
    }

    /// Notes a `--config` document that changes nothing at `base`, if that is still the latest.
    pub async fn note_file(&self, digest: &str, base: &Revision) -> Result<(), StoreError> {
        let mut writing = self.write_after(base, &[]).await?;
        put_fact(&mut writing, CONFIG_FILE, digest).await?;
        writing.commit().await
    }

    async fn write_after(
        &self,
        base: &Revision,
        changes: &[Change],
    ) -> Result<Connection, StoreError> {
        let mut writing = self.write(Lock::Everything).await?;
        if versions::read(&mut writing).await?.revision != *base
            || orphans_a_token(&mut writing, changes).await?
        {
            writing.commit().await?;
            return Err(StoreError::Outdated);
        }
        Ok(writing)
    }
}

pub(super) fn read_item(kind: &str, body: &str) -> Result<Item, Box<dyn std::error::Error>> {
    Ok(Kind::from_slug(kind).ok_or("its kind is unknown")?.read(&serde_json::from_str(body)?)?)
}
