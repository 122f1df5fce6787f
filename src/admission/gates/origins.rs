use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Deployment, ORIGIN_CAP, PATH_CAP};
use crate::{
    admission::scheduler::{Claim, Claims, GateId, Owner, Scheduler},
    config::{Name, Origin},
    limiter::{Duration, Instant},
    routing::{Matched, Rules},
};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Gives the number of streams that the pool can have open to an origin. It runs under the
/// admission lock, when an origin's gate is made or edited.
pub type PoolCapacity = Box<dyn Fn(&Origin) -> u64 + Send>;

/// A gate for each origin that calls go to, and for each path cap on it. A call holds one unit for
/// the stream that it uses. Only the pool counts sockets.
pub struct OriginGates {
    deployment: Deployment,
    capacity: PoolCapacity,
    origins: HashMap<Origin, Caps>,
    /// Each origin once, with when to see whether it is idle. All wait equally long, so the queue
    /// is in order of time.
    expiries: VecDeque<(Instant, Origin)>,
}

struct Caps {
    origin: GateId,
    paths: HashMap<Name, GateId>,
}

/// The calls to one origin.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub in_flight: u64,
    pub waiting: u64,
}

impl OriginGates {
    pub fn new(deployment: Deployment, capacity: PoolCapacity) -> Self {
        Self { deployment, capacity, origins: HashMap::default(), expiries: VecDeque::new() }
    }

    pub fn claim<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        origin: &Origin,
        matched: &Matched,
        claims: &mut Claims,
        now: Instant,
    ) {
        let deployment = self.deployment;
        let caps = self.origins.entry(origin.clone()).or_insert_with(|| {
            let rule = matched.origin_rule.as_deref();
            let spec = deployment.origin_gate(origin, rule, (self.capacity)(origin));
            self.expiries.push_back((now + LOOK_AGAIN, origin.clone()));
            Caps { origin: scheduler.add_gate(&spec, Owner::Other, now), paths: HashMap::default() }
        });
        if let Some(rule) = matched.path_rule.as_deref() {
            let add = || scheduler.add_gate(&deployment.path_gate(origin, rule), Owner::Other, now);
            let gate = caps.paths.entry(rule.name.clone()).or_insert_with(add);
            claims.push(Claim::new(*gate, PATH_CAP));
        }
        claims.push(Claim::new(caps.origin, ORIGIN_CAP));
    }

    /// Gives the gates of the path caps that are gone, to be removed once no waiter needs them.
    pub fn edit<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        rules: &Rules,
        now: Instant,
    ) -> Vec<GateId> {
        let mut gone = Vec::new();
        for (origin, caps) in &mut self.origins {
            let rule = rules.origin_rule(origin);
            let spec =
                self.deployment.origin_gate(origin, rule.as_deref(), (self.capacity)(origin));
            scheduler.edit_gate(caps.origin, &spec, now);
            caps.paths.retain(|name, gate| {
                let rule = rules.connection.get(name);
                match rule {
                    Some(rule) => {
                        scheduler.edit_gate(*gate, &self.deployment.path_gate(origin, rule), now)
                    }
                    None => gone.push(*gate),
                }
                rule.is_some()
            });
        }
        gone
    }

    /// Looks at up to `most` origins that are due. True if more are.
    #[inline]
    pub fn expire<W>(&mut self, scheduler: &mut Scheduler<W>, most: usize, now: Instant) -> bool {
        for _ in 0..most {
            let Some((_, origin)) = self.expiries.pop_front_if(|(at, _)| *at <= now) else {
                return false;
            };
            let Some(caps) = self.origins.get(&origin) else { continue };
            let gates = || caps.paths.values().chain([&caps.origin]).copied();
            if gates().all(|gate| scheduler.is_idle(gate, now)) {
                for gate in gates() {
                    scheduler.remove_gate(gate, now);
                }
                self.origins.remove(&origin);
            } else {
                self.expiries.push_back((now + LOOK_AGAIN, origin));
            }
        }
        true
    }

    /// Every waiter has a claim on its origin's gate.
    pub fn loads<W>(
        &self,
        scheduler: &mut Scheduler<W>,
        now: Instant,
    ) -> std::collections::HashMap<Origin, Load> {
        let load = |(origin, caps): (&Origin, &Caps)| {
            let in_flight = scheduler.usage(caps.origin, now).used;
            let waiting = scheduler.claimants(caps.origin);
            (in_flight + waiting > 0).then(|| (origin.clone(), Load { in_flight, waiting }))
        };
        self.origins.iter().filter_map(load).collect()
    }
}
