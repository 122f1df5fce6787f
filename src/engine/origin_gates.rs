use foldhash::{HashMap, HashMapExt};

use super::{
    Host, Matched, Rules,
    matched::{ORIGIN_CAP, PATH_CAP},
};
use crate::{
    flow::{Admission, Claim, Claims, GateId, GateSpec, Limit, Nanos, Shared},
    model::{ConnectionRule, Name, Origin},
};

/// A gate for each origin that calls go to, and for each path cap on it. A call holds a slot for
/// the one socket that it uses; the pool keeps idle and closing sockets within the same cap.
pub struct OriginGates {
    host: Host,
    origins: HashMap<Origin, Caps>,
}

struct Caps {
    origin: GateId,
    paths: HashMap<Name, GateId>,
}

impl OriginGates {
    pub fn new(host: Host) -> Self {
        Self { host, origins: HashMap::new() }
    }

    pub fn claim<W>(
        &mut self,
        admission: &mut Admission<W>,
        origin: &Origin,
        matched: &Matched,
        claims: &mut Claims,
    ) {
        let is_shared = self.host == Host::Node;
        let shared = |name: String, origin| is_shared.then(|| Shared { name: name.into(), origin });
        let caps = self.origins.entry(origin.clone()).or_insert_with(|| Caps {
            origin: admission.add_gate(GateSpec {
                shared: shared(format!("sockets {origin}"), Some(origin.clone())),
                ..spec_of(matched.origin_rule.as_deref())
            }),
            paths: HashMap::new(),
        });
        claims.push(Claim::new(caps.origin, ORIGIN_CAP));
        if let Some(rule) = matched.path_rule.as_deref() {
            let gate = caps.paths.entry(rule.name.clone()).or_insert_with(|| {
                admission.add_gate(GateSpec {
                    shared: shared(format!("path {origin} {}", rule.name), None),
                    ..spec_of(Some(rule))
                })
            });
            claims.push(Claim::new(*gate, PATH_CAP));
        }
    }

    pub fn edit<W>(&mut self, admission: &mut Admission<W>, rules: &Rules, now: Nanos) {
        for (origin, caps) in &mut self.origins {
            admission.edit_gate(caps.origin, spec_of(rules.origin_rule(origin).as_deref()), now);
            caps.paths.retain(|name, id| {
                let rule = rules.connection.get(name);
                match rule {
                    Some(rule) => admission.edit_gate(*id, spec_of(Some(rule)), now),
                    None => admission.remove_gate(*id),
                }
                rule.is_some()
            });
        }
    }

    pub fn forget_idle<W>(&mut self, admission: &mut Admission<W>, now: Nanos) {
        self.origins.retain(|_, caps| {
            // Whoever claims a path's gate claims its origin's too.
            let is_idle = admission.is_idle(caps.origin, now);
            if is_idle {
                caps.paths.values().chain([&caps.origin]).for_each(|id| admission.remove_gate(*id));
            }
            !is_idle
        });
    }

    pub fn all(&self) -> impl Iterator<Item = (&Origin, GateId)> {
        self.origins.iter().map(|(origin, caps)| (origin, caps.origin))
    }
}

fn spec_of(rule: Option<&ConnectionRule>) -> GateSpec {
    let default =
        (ConnectionRule::DEFAULT_CAP, ConnectionRule::DEFAULT_WAIT, ConnectionRule::DEFAULT_QUEUE);
    let (limit, max_wait, max_queue) =
        rule.map_or(default, |r| (r.max_connections, r.max_wait, r.max_queue));
    GateSpec {
        limit: Limit::Slots(limit),
        max_wait: max_wait.nanos(),
        max_queue,
        durable: None,
        shared: None,
    }
}
