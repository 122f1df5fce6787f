//! One simulated process.

use std::{collections::BTreeMap, sync::Arc};

use rand::{Rng, rngs::StdRng};

use super::{limits::Limit, world::Event};
use crate::{
    admission::scheduler::{Claims, GateId, Owner, Scheduler},
    cluster::protocol::Node,
    limiter::{Duration, Instant},
};

pub struct Process {
    pub id: Arc<str>,
    pub node: Node,
    /// A waiter's ticket is the number of its limit.
    pub scheduler: Scheduler<usize>,
    pub gates: Vec<GateId>,
    /// The admitted calls, by number, with their limits and when they were admitted.
    pub calls: BTreeMap<u64, (usize, Claims, Instant)>,
    pub is_alive: bool,
    pub is_serving: bool,
    pub is_loaded: bool,
    /// While it is frozen, what has come for it.
    pub frozen: Option<Vec<Event>>,
    pub has_redis: bool,
    pub has_database: bool,
    pub is_slow: bool,
    pub session: u64,
    pub has_connection: bool,
    pub is_committing: bool,
    /// When its next timer is, by the true time.
    pub alarm: Instant,
    offset: Duration,
    speed: f64,
}

impl Process {
    pub fn start(limits: &[Limit], is_loaded: bool, dice: &mut StdRng) -> Self {
        let id: Arc<str> = format!("{:08x}", dice.random::<u32>()).into();
        let mut scheduler = Scheduler::default();
        let add = |(limit, number): (&Limit, u32)| {
            scheduler.add_gate(&limit.spec(), Owner::Rule(number), Instant::ZERO)
        };
        let gates = limits.iter().zip(0..).map(add).collect();
        Self {
            node: Node::new(id.clone(), dice.random()),
            id,
            scheduler,
            gates,
            calls: BTreeMap::new(),
            is_alive: true,
            is_serving: false,
            is_loaded,
            frozen: None,
            has_redis: true,
            has_database: true,
            is_slow: false,
            session: 0,
            has_connection: false,
            is_committing: false,
            alarm: Instant::MAX,
            offset: Duration::from_millis(dice.random_range(0..86_400_000)),
            speed: dice.random_range(0.999..1.001),
        }
    }

    /// What its clock reads at this true time.
    pub fn clock(&self, now: Instant) -> Instant {
        Instant::from_nanos((now.as_nanos() as f64 * self.speed) as u64) + self.offset
    }

    /// A true time at which its clock has reached `reading`.
    pub fn true_time(&self, reading: Instant) -> Instant {
        Instant::from_nanos(((reading - self.offset).as_nanos() as f64 / self.speed) as u64)
            + Duration::from_nanos(1000)
    }
}
