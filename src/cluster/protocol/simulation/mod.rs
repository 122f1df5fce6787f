//! The real scheduler, leases and protocol of several nodes, on a simulated clock and network.
//!
//! Each seed picks a cluster, limits, load and faults. It fails if a limit is ever passed, or if
//! less than 90% of one is used soon after the faults. `docs/testing.md` says how to run more seeds.

mod limits;
mod process;
mod scenario;
mod servers;
mod world;

use rand::{SeedableRng, rngs::StdRng};

use self::{
    limits::{Kind, Limit},
    scenario::run,
    servers::Planted,
    world::{MS, World},
};

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

#[test]
fn no_fault_passes_a_limit_and_each_is_used_again_soon() {
    let first = number_in("OUTWEIR_SIMULATION_FIRST").unwrap_or(0);
    let seeds = first..first + number_in("OUTWEIR_SIMULATION_SEEDS").unwrap_or(400);
    let failure = |seed| run(seed, None).err().inspect(|why| println!("seed {seed}: {why}"));
    assert_eq!(seeds.filter_map(failure).count(), 0);
}

/// `docs/performance.md` rests its estimate on what this prints.
#[test]
fn fifty_nodes_that_are_all_short_of_a_limit_use_it_and_keep_the_coordinator_calm() {
    let mut dice = StdRng::seed_from_u64(1);
    let mut limit = Limit::random(0, &mut dice);
    limit.kind = Kind::Window;
    limit.limit = 500;
    limit.per = 1000 * MS;
    let mut world = World::new(dice, vec![limit], None);
    for _ in 0..50 {
        world.start_process(true);
    }
    world.run_for(4000 * MS).unwrap();
    let from = world.now;
    world.servers.work = [0; 3];
    world.run_for(5000 * MS).unwrap();
    let [calls, reads, writes] = world.servers.work.map(|sum| sum / 5);
    println!("each second: {calls} calls, {reads} pages read, {writes} writes");
    assert!(world.limits[0].used(from, world.now) >= 450.0 && calls < 4000);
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
