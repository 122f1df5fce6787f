//! Makes a PostgreSQL database safe to serve after it has gone back in time.

use std::collections::HashMap;

use super::{
    Address, FollowUp, Lock, LockMode, Store, StoreError, args, marks::write_mark, versions,
};
use crate::config::HighWaterMark;

pub async fn recover(address: &Address, keep_tokens: bool) -> Result<FollowUp, StoreError> {
    let (store, lock) = Store::connect(address, LockMode::Command).await?;
    let (_, config) = store.load_config().await?;
    let names: Vec<_> = config.allocators().map(|allocator| allocator.name.clone()).collect();
    let mut marks: HashMap<_, _> =
        names.iter().map(|name| (name.to_string(), HighWaterMark::default())).collect();
    marks.extend(store.load_marks().await?);

    let gap = store.open_journal_gap(store.last_known_ms().await?).await?;
    let mut writing = store.write(Lock::Everything).await?;
    for (name, mark) in marks {
        write_mark(&mut writing, &name, &HighWaterMark { needs_advance: true, ..mark }).await?;
    }
    writing.run("DELETE FROM logins", args![]).await?;
    if !keep_tokens {
        writing.run("DELETE FROM tokens", args![]).await?;
    }
    for part in ["epoch", "tokens", "logins"] {
        versions::renew(&mut writing, part).await?;
    }
    writing.commit().await?;
    store.close().await;
    lock.leave().await;
    Ok(FollowUp::new(names, Some(gap), &config))
}
