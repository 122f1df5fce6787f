//! The real binary under mixed traffic and faults, with every promise checked from outside.
//!
//! The seed fixes what each caller and the operator choose, but not how their steps interleave.
#![cfg(target_os = "linux")]

mod callers;
mod footprint;
mod limits;
mod operator;
mod records;
mod vendor;

use std::sync::Arc;

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::task::JoinSet;

use self::{footprint::Footprint, operator::Operator, records::Records};
use crate::support::*;

type Shared = Arc<Mutex<Records>>;

const CALLERS: u64 = 16;
/// Part of every secret, query value, key and ID in a path, so that one search finds any of them.
const HUSH: &str = "hush4711";

fn setting(name: &str, default: u64) -> u64 {
    let value = std::env::var(format!("OUTWEIR_SOAK_{name}"));
    value.map_or(default, |text| text.parse().expect("a whole number"))
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn every_promise_holds_through_faults_and_the_footprint_levels_off() {
    let length = Duration::from_secs(setting("SECONDS", 60).max(20));
    let seed = setting("SEED", 1);
    println!("soak: {} s with seed {seed}", length.as_secs());
    let mut seeds = StdRng::seed_from_u64(seed);
    let mut dice = || StdRng::from_rng(&mut seeds);
    let records = Shared::default();
    let mut background = JoinSet::new();
    let mut traffic = JoinSet::new();
    background.spawn(limits::watch_for_lag(records.clone()));
    let mut operator = Operator::start(&records, dice(), &mut background).await;
    for _ in 0..CALLERS {
        traffic.spawn(callers::call(records.clone(), dice()));
    }
    for _ in 0..3 {
        traffic.spawn(callers::subscribe(records.clone(), dice()));
    }

    // A kill hides leaks, so the last two thirds have none.
    let start = Instant::now();
    while start.elapsed() < length / 3 || records.lock().times("kill") < 3 {
        operator.work_for(2..7).await;
        if records.lock().times("kill") % 4 == 1 {
            operator.lock_database().await;
        }
        operator = operator.kill().await;
    }
    println!("soak: {} kills, and no more from here", records.lock().times("kill"));
    let calm = Instant::now();
    let mut footprint = Footprint::default();
    let mut next_lock = length / 12;
    // A busy machine may need longer to meet every fault.
    let is_over = |time: Duration| {
        time > length * 2 / 3
            && (records.lock().missing().is_empty() || time > length + 2 * TEST_TIMEOUT)
    };
    while !is_over(calm.elapsed()) {
        operator.work_for(1..2).await;
        footprint.sample(&operator.server);
        if calm.elapsed() > next_lock {
            operator.lock_database().await;
            next_lock += Duration::from_secs(60);
        }
    }

    records.lock().is_ending = true;
    traffic.join_all().await;
    operator.check_slots().await;
    footprint.check(&operator.server, &records).await;
    operator.stop().await;
    if let Some(ended) = background.try_join_next() {
        panic!("a mock ended: {ended:?}");
    }
    records.lock().close();
}
