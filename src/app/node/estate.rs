use std::collections::HashMap;

use crate::{
    clock::unix_ms,
    config::{Quota, QuotaId},
    limiter::Nanos,
};

/// What nodes that are gone spent of long windows. The living share only the rest.
#[derive(Default)]
pub struct Estate {
    /// The nodes that it leaves out, since the ledger counts their spending.
    pub living: Vec<String>,
    spent: HashMap<QuotaId, Vec<(Nanos, u64)>>,
    /// When each node was first found gone. Its grants cannot have been spent any later.
    gone: HashMap<String, Nanos>,
}

impl Estate {
    /// `quotas` were read after the ledger named `living`.
    pub fn update(&mut self, living: Vec<String>, quotas: Vec<Quota>) {
        let (known, now) = (std::mem::take(&mut self.gone), unix_ms() * 1_000_000);
        self.spent.clear();
        for Quota { id, node, spent, .. } in
            quotas.into_iter().filter(|quota| !living.contains(&quota.node))
        {
            let gone = known.get(&node).copied().unwrap_or(now);
            self.gone.insert(node, gone);
            self.spent
                .entry(id)
                .or_default()
                .extend(spent.into_iter().map(|(at, calls)| (at.min(gone), calls)));
        }
        self.living = living;
    }

    pub fn spent(&self, quota: &QuotaId, per: Nanos) -> u64 {
        let since = (unix_ms() * 1_000_000).saturating_sub(per);
        self.spent
            .get(quota)
            .into_iter()
            .flatten()
            .filter(|(at, _)| *at > since)
            .map(|(_, calls)| calls)
            .sum()
    }
}
