//! The real scheduler, leases and protocol of several nodes, on a simulated clock and network.
//!
//! Each seed picks a cluster, limits, load and faults. It fails if a limit is ever passed, or if
//! less than 90% of one is used soon after the faults. `docs/testing.md` says how to run more seeds.

mod limits;
mod process;
mod scenario;
mod servers;
mod world;

use self::{scenario::run, servers::Planted};

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

#[test]
fn no_fault_passes_a_limit_and_each_is_used_again_soon() {
    let first = number_in("OUTWEIR_SIMULATION_FIRST").unwrap_or(0);
    let seeds = first..first + number_in("OUTWEIR_SIMULATION_SEEDS").unwrap_or(200);
    let failure = |seed| run(seed, None).err().inspect(|why| println!("seed {seed}: {why}"));
    assert_eq!(seeds.filter_map(failure).count(), 0);
}

#[test]
fn planted_faults_are_caught() {
    for planted in Planted::ALL {
        let is_caught =
            |seed: &u64| run(*seed, Some(planted)).is_err_and(|why| why.contains("passed"));
        let seed = (0..300).find(is_caught);
        println!("{planted:?} is caught by seed {seed:?}");
        assert!(seed.is_some(), "{planted:?}");
    }
}
