use foldhash::{HashMap, HashMapExt};

use super::{
    Host, Matched, Rules,
    matched::{ORIGIN_CAP, PATH_CAP},
};
use crate::{
    config::{ConnectionRule, Name, Origin},
    limiter::{Admission, Claim, Claims, GateId, GateSpec, Limit, Nanos, Shared},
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
        let host = self.host;
        let rule = matched.origin_rule.as_deref();
        let caps = self.origins.entry(origin.clone()).or_insert_with(|| Caps {
            origin: admission.add_gate(origin_spec(host, origin, rule, &matched.rules)),
            paths: HashMap::new(),
        });
        claims.push(Claim::new(caps.origin, ORIGIN_CAP));
        if let Some(rule) = matched.path_rule.as_deref() {
            let gate = caps.paths.entry(rule.name.clone()).or_insert_with(|| {
                let name = format!("path {origin} {}", rule.name).into();
                let shared = (host == Host::Node).then_some(Shared { name, origin: None });
                admission.add_gate(GateSpec { shared, ..spec_of(rule) })
            });
            claims.push(Claim::new(*gate, PATH_CAP));
        }
    }

    pub fn edit<W>(&mut self, admission: &mut Admission<W>, rules: &Rules, now: Nanos) {
        for (origin, caps) in &mut self.origins {
            let spec = origin_spec(self.host, origin, rules.origin_rule(origin).as_deref(), rules);
            admission.set_shared(caps.origin, spec.shared.as_ref());
            admission.edit_gate(caps.origin, spec, now);
            caps.paths.retain(|name, id| {
                let rule = rules.connection.get(name);
                match rule {
                    Some(rule) => admission.edit_gate(*id, spec_of(rule), now),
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

/// A rule's cap holds for all nodes together. Without a rule, the bound protects the node's own
/// open files, so no other node has a say in it.
fn origin_spec(
    host: Host,
    origin: &Origin,
    rule: Option<&ConnectionRule>,
    rules: &Rules,
) -> GateSpec {
    let Some(rule) = rule else {
        return GateSpec {
            limit: Limit::Slots(rules.socket_bound),
            max_wait: ConnectionRule::DEFAULT_WAIT.nanos(),
            // Each waiter holds a client's connection, and some must be left for other origins.
            max_queue: rules.socket_bound / 2,
            durable: None,
            shared: None,
        };
    };
    let shared = (host == Host::Node)
        .then(|| Shared { name: format!("sockets {origin}").into(), origin: Some(origin.clone()) });
    GateSpec { shared, ..spec_of(rule) }
}

fn spec_of(rule: &ConnectionRule) -> GateSpec {
    GateSpec {
        limit: Limit::Slots(rule.max_connections),
        max_wait: rule.max_wait.nanos(),
        max_queue: rule.max_queue,
        durable: None,
        shared: None,
    }
}
