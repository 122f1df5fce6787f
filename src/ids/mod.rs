//! Allocators: reserve a block in the database, then issue from memory.

mod buffer;
mod demand;
mod error;
mod issuer;
mod numbering;
#[cfg(test)]
mod properties;
mod state;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
pub use error::DrawError;
pub use issuer::{Id, Issuer};
use parking_lot::Mutex;
pub use state::{AllocatorState, Ending};
use tokio::runtime::Handle;

use crate::{
    config::{Allocator, Config, HighWaterMark, Name},
    metrics::{AllocatorGauges, Metrics},
    store::{Store, StoreError},
};

/// The issuer of each allocator. Call [`Self::install`] with every configuration, and
/// [`Self::give_back`] at a clean stop. An edit keeps the issuer, and so its buffered blocks.
pub struct Ids {
    issuers: ArcSwap<HashMap<Name, Arc<Issuer>>>,
    /// As they stood at the start, and as deleted allocators left them.
    marks: Mutex<HashMap<String, HighWaterMark>>,
    store: Store,
    runtime: Handle,
}

impl Ids {
    /// Blocks are committed to `store`, by tasks on `runtime`.
    pub async fn open(store: Store, runtime: Handle) -> Result<Self, StoreError> {
        let marks = store.load_marks().await?.into_iter().collect::<HashMap<_, _>>().into();
        Ok(Self { issuers: ArcSwap::default(), marks, store, runtime })
    }

    pub fn install(&self, config: &Config, metrics: &Metrics) {
        let mut old = HashMap::clone(&self.issuers.load());
        let mut marks = self.marks.lock();
        let issuers = config.allocators().map(|settings| {
            let name = &settings.name;
            let issuer = old.remove(name).unwrap_or_else(|| {
                let mark = marks.remove(&**name).unwrap_or_default();
                let issued = metrics.ids_issued(name);
                Issuer::new(
                    settings.clone(),
                    mark,
                    issued,
                    self.store.clone(),
                    self.runtime.clone(),
                )
                .into()
            });
            issuer.edit(settings.clone());
            (name.clone(), issuer)
        });
        self.issuers.store(Arc::new(issuers.collect()));
        marks.extend(old.iter().map(|(name, issuer)| (name.to_string(), issuer.mark())));
    }

    pub fn get(&self, name: &str) -> Result<Arc<Issuer>, DrawError> {
        self.issuers.load().get(name).cloned().ok_or(DrawError::Unknown)
    }

    /// The first IDs that an allocator would give, were it saved now.
    pub fn preview(&self, settings: &Arc<Allocator>) -> Vec<u64> {
        match self.get(&settings.name) {
            Ok(issuer) => issuer.preview(settings),
            Err(_) => issuer::preview(
                self.marks.lock().get(&*settings.name).copied().unwrap_or_default(),
                settings,
            ),
        }
    }

    pub fn gauges(&self) -> Vec<AllocatorGauges> {
        let gauges = |(name, issuer): (&Name, &Arc<Issuer>)| {
            let state = issuer.state();
            AllocatorGauges {
                name: name.clone(),
                starts_over: state.then != Ending::RunsOut,
                remaining: state.remaining,
                used: state.used,
                blocks_in_hand: state.blocks_in_hand,
                ids_in_hand: state.ids_in_hand,
                runs_out_in: state.seconds_left.filter(|_| state.then == Ending::RunsOut),
                needs_advance: state.needs_advance,
            }
        };
        self.issuers.load().iter().map(gauges).collect()
    }

    /// Each mark that has moved, with this node's IDs a second.
    pub fn marks(&self) -> impl Iterator<Item = (Name, (HighWaterMark, f64))> + use<> {
        let marks: Vec<_> = self
            .issuers
            .load()
            .iter()
            .map(|(name, issuer)| (name.clone(), (issuer.mark(), issuer.state().rate)))
            .collect();
        marks.into_iter().filter(|(_, (mark, _))| mark.serial > 0)
    }

    pub fn handle_peer_mark(&self, name: &str, mark: HighWaterMark) {
        if let Ok(issuer) = self.get(name) {
            issuer.handle_peer_mark(mark);
        }
    }

    /// At a clean stop, so that it leaves no gap.
    pub async fn give_back(&self) -> Result<(), StoreError> {
        for issuer in self.issuers.load_full().values() {
            issuer.give_back().await?;
        }
        Ok(())
    }
}
