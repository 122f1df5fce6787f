use super::{Connection, Lock, Store, StoreError, args, damaged, item::read_item};
use crate::config::{Allocator, Change, HighWaterMark, Item, Kind};

impl Store {
    pub async fn load_marks(&self) -> Result<Vec<(String, HighWaterMark)>, StoreError> {
        let rows: Vec<(String, String)> =
            self.rows("SELECT allocator, mark FROM marks", args![]).await?;
        rows.into_iter().map(|(name, mark)| Ok((name, parse(&mark)?))).collect()
    }

    /// Reads a mark and writes what `step` makes of it, in one commit. `step` also sees the
    /// allocator as it is stored. The result is handed out only once the new mark is on disk.
    pub async fn move_mark<T>(
        &self,
        allocator: &str,
        step: impl FnOnce(&mut HighWaterMark, Option<&Allocator>) -> T,
    ) -> Result<T, StoreError> {
        let mut writing = self.write(Lock::Allocator(allocator)).await?;
        let kind = Kind::Allocator.slug();
        let sql = "SELECT body FROM items WHERE kind = $1 AND name = $2";
        let body: Option<String> = writing.value(sql, args![kind, allocator]).await?;
        let item =
            body.map(|body| read_item(kind, &body).map_err(damaged("an allocator"))).transpose()?;
        let before = read_mark(&mut writing, allocator).await?;
        let mut mark = before;
        let result = match &item {
            Some(Item::Allocator(stored)) => step(&mut mark, Some(stored)),
            _ => step(&mut mark, None),
        };
        if mark != before {
            write_mark(&mut writing, allocator, &mark).await?;
        }
        writing.commit().await?;
        Ok(result)
    }

    /// What [`Self::commit`] would refuse, besides an outdated revision.
    pub async fn check_changes(&self, changes: &[Change]) -> Result<(), StoreError> {
        match changes.iter().any(|change| change.kind == Kind::Allocator) {
            true => check_leased_blocks(&mut self.connection().await?, changes).await,
            false => Ok(()),
        }
    }
}

/// A block that a caller holds could outlive a cycle or a day.
pub(super) async fn check_leased_blocks(
    connection: &mut Connection,
    changes: &[Change],
) -> Result<(), StoreError> {
    for change in changes {
        if let Some(Item::Allocator(allocator)) = &change.after
            && allocator.starts_over()
            && read_mark(connection, &allocator.name).await?.has_leased_blocks
        {
            return Err(StoreError::BlocksLeased(allocator.name.clone()));
        }
    }
    Ok(())
}

async fn read_mark(
    connection: &mut Connection,
    allocator: &str,
) -> Result<HighWaterMark, StoreError> {
    let sql = "SELECT mark FROM marks WHERE allocator = $1";
    let text: Option<String> = connection.value(sql, args![allocator]).await?;
    text.map_or(Ok(HighWaterMark::default()), |text| parse(&text))
}

pub(super) async fn write_mark(
    connection: &mut Connection,
    allocator: &str,
    mark: &HighWaterMark,
) -> Result<(), StoreError> {
    let sql = "INSERT INTO marks VALUES ($1, $2) ON CONFLICT (allocator) DO UPDATE SET mark = $2";
    connection.run(sql, args![allocator, serde_json::json!(mark).to_string()]).await
}

fn parse(text: &str) -> Result<HighWaterMark, StoreError> {
    serde_json::from_str(text).map_err(damaged("an allocator's mark"))
}
