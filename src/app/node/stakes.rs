//! Keeps a node's stakes in vendor budgets up to date in the ledger.

use std::sync::Arc;

use crate::{
    admission::Engine,
    cluster::{Ledger, RedisError},
    limiter::{GateId, Staked},
};

/// Small, so that few pages change between their reading and their writing.
const BATCH: usize = 100;

/// Without a `ledger`, or once it fails, budgets are spent with room left for `peers`.
pub async fn renew(engine: &Arc<Engine>, mut ledger: Option<&mut Ledger>, peers: u32) {
    for due in engine.budgets_due().chunks(BATCH) {
        if let Some(reachable) = &mut ledger
            && exchange(engine, reachable, due, peers).await.is_err()
        {
            ledger = None;
        }
        if ledger.is_none() {
            due.iter().for_each(|(gate, _)| engine.settle_stake(*gate, Staked::Alone { peers }));
        }
    }
}

async fn exchange(
    engine: &Arc<Engine>,
    ledger: &mut Ledger,
    due: &[(GateId, Arc<str>)],
    peers: u32,
) -> Result<(), RedisError> {
    let names: Vec<&str> = due.iter().map(|(_, name)| &**name).collect();
    let pages = ledger.read_pages(&names, peers).await?;
    let offers = due.iter().zip(&pages).filter_map(|((gate, name), page)| {
        Some((*gate, (&**name, page.version, engine.offer_stake(*gate, page)?)))
    });
    let (gates, stakes): (Vec<_>, Vec<_>) = offers.unzip();
    for (gate, is_written) in gates.into_iter().zip(ledger.write_stakes(&stakes).await?) {
        engine.settle_stake(gate, if is_written { Staked::Written } else { Staked::Overtaken });
    }
    Ok(())
}
