//! One seed: a cluster under overload, its faults, and the check that limits are used again.

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{
    limits::{Kind, Limit},
    servers::Planted,
    world::{MS, World},
};
use crate::{
    cluster::protocol::pages::Record,
    limiter::{Duration, Instant},
};

/// A dead node is found within 4 s, and what it sent then counts for a period more.
const RECOVERY: Duration = Duration::from_secs(8);
const MEASURED: Duration = Duration::from_secs(6);

/// A number names a process.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    CutFromRedis(usize),
    CutFromDatabase(usize),
    CutFromBoth(usize),
    Slow(usize),
    Freeze(usize),
    /// With whether a new process takes its place.
    Crash(usize, bool),
    Stop(usize, bool),
    FlushRedis,
    RedisDown,
    DatabaseDown,
    /// The process ran on the same host as that server.
    CrashWithRedis(usize),
    CrashWithDatabase(usize),
    /// The process reaches only Redis, and the others only the database.
    Split(usize),
}

pub fn run(seed: u64, planted: Option<Planted>) -> Result<(), String> {
    let mut dice = StdRng::seed_from_u64(seed);
    let nodes = match seed % 200 {
        199 => dice.random_range(16..=50),
        last if last % 20 == 19 => dice.random_range(5..=15),
        _ => dice.random_range(2..=4),
    };
    let limits = (0..1 + usize::from(seed.is_multiple_of(8)))
        .map(|it| Limit::random(it, &mut dice))
        .collect();
    let mut world = World::new(dice, limits, planted);
    for number in 0..nodes {
        // The first two always have load, and no run takes both away.
        let is_loaded = number < 2 || world.dice.random_bool(0.6);
        world.start_process(is_loaded);
    }
    let mut faults = Vec::new();
    let result = play(&mut world, &mut faults);
    result.map_err(|why| format!("{why}, with {nodes} nodes, at {:?}, after {faults:?}", world.now))
}

fn play(world: &mut World, faults: &mut Vec<Fault>) -> Result<(), String> {
    world.run_for(1500 * MS)?;
    // One fault alone is left in place, since limits must be used while it lasts.
    let count = world.dice.random_range(1..=4);
    for _ in 0..count {
        let fault = random_fault(world);
        faults.push(fault);
        begin(world, fault)?;
        let pause = [10, 1000, 7000][world.dice.random_range(0..3)];
        let pause = world.dice.random_range(0..pause) * MS;
        world.run_for(pause)?;
        if count > 1 && world.dice.random_bool(0.3) {
            heal(world, fault);
        }
    }
    let lasting = faults[0];
    let lasting = (count == 1 && !matches!(lasting, Fault::Slow(_))).then_some(lasting);
    for fault in faults.iter().filter(|_| lasting.is_none()) {
        heal(world, *fault);
    }
    let is_slow = faults.iter().any(|fault| matches!(fault, Fault::Slow(_)));
    world.run_for(RECOVERY + if is_slow { 4000 * MS } else { Duration::ZERO })?;
    let from = world.now;
    world.run_for(MEASURED)?;
    for limit in &world.limits {
        let (used, usable) = (limit.used(from, world.now), usable(world, limit, lasting));
        if used < 0.9 * usable {
            return Err(format!("only {used:.2} of {usable} was used of {:?}", limit.kind));
        }
    }
    // A frozen node that wakes, or one that is connected again, must not use what it had.
    if let Some(fault) = lasting {
        heal(world, fault);
        world.run_for(1500 * MS)?;
    }
    Ok(())
}

/// The limit, less the share of a node that cannot be known to have ended. A long rate needs the database.
fn usable(world: &World, limit: &Limit, lasting: Option<Fault>) -> f64 {
    let holding = |number: usize| {
        let page = world.servers.redis.pages.get(&limit.name)?;
        match page.records.get(&world.processes[number].id)? {
            (_, Record::Share(share)) if limit.kind == Kind::SlowPace => {
                Some(share.holding * limit.limit)
            }
            (_, Record::Share(share)) => Some(share.holding),
            _ => None,
        }
    };
    match (lasting, limit.kind) {
        (Some(Fault::DatabaseDown | Fault::CrashWithDatabase(_)), Kind::Long(_)) => 0.0,
        (Some(Fault::Freeze(number) | Fault::CrashWithDatabase(number)), _) => {
            (limit.limit - holding(number).unwrap_or(0)) as f64
        }
        // One of two nodes is no majority.
        (Some(Fault::CrashWithRedis(_) | Fault::Split(_)), _) if world.processes.len() == 2 => 0.0,
        _ => limit.limit as f64,
    }
}

fn random_fault(world: &mut World) -> Fault {
    let alive =
        Vec::from_iter((0..world.processes.len()).filter(|it| world.processes[*it].is_alive));
    let number = alive[world.dice.random_range(0..alive.len())];
    let others_are_loaded = alive.iter().any(|it| *it != number && world.processes[*it].is_loaded);
    let is_replaced = !others_are_loaded || world.dice.random_bool(0.5);
    match world.dice.random_range(0..14) {
        0 => Fault::CutFromRedis(number),
        1 => Fault::CutFromDatabase(number),
        2 => Fault::CutFromBoth(number),
        3 => Fault::Slow(number),
        4 => Fault::Freeze(number),
        5 => Fault::Crash(number, is_replaced),
        6 => Fault::Stop(number, is_replaced),
        7 | 8 => Fault::FlushRedis,
        9 => Fault::RedisDown,
        10 if others_are_loaded => Fault::CrashWithRedis(number),
        11 if others_are_loaded => Fault::CrashWithDatabase(number),
        12 => Fault::Split(number),
        _ => Fault::DatabaseDown,
    }
}

fn begin(world: &mut World, fault: Fault) -> Result<(), String> {
    let now = world.now;
    match fault {
        Fault::CutFromRedis(number) => world.processes[number].has_redis = false,
        Fault::CutFromDatabase(number) | Fault::CutFromBoth(number) => {
            let process = &mut world.processes[number];
            process.has_database = false;
            process.has_redis &= fault == Fault::CutFromDatabase(number);
            let noticed = if world.dice.random_bool(0.5) { Duration::ZERO } else { 2000 * MS };
            world.servers.end_session(&process.id, process.session, noticed, now);
        }
        Fault::Slow(number) => world.processes[number].is_slow = true,
        Fault::Freeze(number) => drop(world.processes[number].frozen.get_or_insert_default()),
        Fault::Crash(number, is_replaced) | Fault::Stop(number, is_replaced) => {
            end_calls(world, number);
            let process = &mut world.processes[number];
            process.is_alive = false;
            world.servers.end_session(&process.id, process.session, Duration::ZERO, now);
            let can_leave = process.has_connection && process.has_database && world.is_database_up;
            if let Some(row) = world.servers.nodes.get_mut(&process.id)
                && can_leave
                && matches!(fault, Fault::Stop(..))
            {
                row.ended.get_or_insert(now);
            }
            if is_replaced {
                world.start_process(true);
            }
        }
        Fault::CrashWithRedis(number) => {
            begin(world, Fault::Crash(number, false))?;
            begin(world, Fault::RedisDown)?;
        }
        Fault::CrashWithDatabase(number) => {
            begin(world, Fault::Crash(number, false))?;
            begin(world, Fault::DatabaseDown)?;
        }
        Fault::Split(number) => {
            for (other, process) in world.processes.iter_mut().enumerate() {
                process.has_redis &= other == number;
            }
            begin(world, Fault::CutFromDatabase(number))?;
        }
        Fault::FlushRedis => world.servers.flush_redis(),
        Fault::RedisDown => {
            world.is_redis_up = false;
            if world.dice.random_bool(0.5) {
                world.servers.flush_redis();
            }
        }
        Fault::DatabaseDown => {
            world.is_database_up = false;
            world.servers.fallback = Default::default();
            for row in world.servers.nodes.values_mut() {
                row.session_ends = row.session_ends.min(now);
            }
        }
    }
    // Nothing can stop the calls of a process that is frozen and has also lost its session. The
    // promises say so, and here those calls are taken out of the count.
    for number in 0..world.processes.len() {
        let process = &world.processes[number];
        let row = world.servers.nodes.get(&process.id);
        let has_session = row.is_some_and(|row| row.session_ends == Instant::MAX);
        let has_long_rate = world.limits.iter().any(|limit| matches!(limit.kind, Kind::Long(_)));
        if process.frozen.is_some() && (!has_session || process.is_slow || has_long_rate) {
            abandon_calls(world, number);
        }
    }
    Ok(())
}

fn end_calls(world: &mut World, number: usize) {
    for (call, (limit, ..)) in &world.processes[number].calls {
        world.limits[*limit].end(*call, world.now);
    }
}

/// The calls end when the process wakes, and those that are unwritten are never sent.
fn abandon_calls(world: &mut World, number: usize) {
    end_calls(world, number);
    let calls = Vec::from_iter(world.processes[number].calls.keys().copied());
    let ends = calls.into_iter().map(super::world::Event::End);
    if let Some(backlog) = &mut world.processes[number].frozen {
        backlog.splice(..0, ends);
    }
}

fn heal(world: &mut World, fault: Fault) {
    match fault {
        Fault::CutFromRedis(number)
        | Fault::CutFromDatabase(number)
        | Fault::CutFromBoth(number) => {
            world.processes[number].has_redis = true;
            world.processes[number].has_database = true;
        }
        Fault::Slow(number) => world.processes[number].is_slow = false,
        Fault::Freeze(number) => {
            for event in world.processes[number].frozen.take().unwrap_or_default() {
                world.after(Duration::ZERO, number, event);
            }
        }
        Fault::Split(_) => {
            for number in 0..world.processes.len() {
                heal(world, Fault::CutFromBoth(number));
            }
        }
        Fault::RedisDown | Fault::CrashWithRedis(_) => world.is_redis_up = true,
        Fault::DatabaseDown | Fault::CrashWithDatabase(_) => world.is_database_up = true,
        Fault::Crash(..) | Fault::Stop(..) | Fault::FlushRedis => {}
    }
}
