//! PostgreSQL as the coordinator, while a node cannot reach Redis.

use std::sync::Arc;

use serde_json::json;

use crate::{
    cluster::protocol::pages::{Call, Pages, Reply},
    store::{PageChanges, Store, StoreError},
};

/// No page has this name, since each has a space in it or is `nodes` or a budget's ID.
const STATE: &str = "state";

pub async fn call(store: &Store, call: &Call) -> Result<Reply, StoreError> {
    let written = || call.writes.iter().map(|write| &write.page).chain([&call.inbox]);
    let names = written().chain(&call.reads).map(|name| &**name).chain([STATE]);
    let apply = |rows: Vec<(String, String)>, now_ms: u64| {
        let mut pages = Pages::default();
        for (name, body) in rows {
            match &*name {
                STATE => pages.state = serde_json::from_str(&body).ok(),
                _ => {
                    pages.pages.extend(serde_json::from_str(&body).map(|page| (name.into(), page)))
                }
            }
        }
        let before = pages.state.map(|state| state.epoch);
        let reply = pages.apply(call, now_ms);
        let row = |name: &Arc<str>| {
            let page = pages.pages.get(name).map(|page| (json!(page).to_string(), page.ends_ms));
            (name.to_string(), page)
        };
        let state = pages.state.map(|state| (json!(state).to_string(), state.ends_ms));
        let rows = written().map(row).chain([(STATE.into(), state)]).collect();
        (PageChanges { clears: before != Some(reply.epoch), rows }, reply)
    };
    store.update_pages(names.collect(), apply).await
}
