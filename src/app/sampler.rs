//! Reads the parts each second, and closes that second's traffic.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Parts, alerts::Trips};
use crate::{
    config::{Origin, Policy, unix_ms},
    limiter::BudgetState,
    telemetry::{BreakerReading, BudgetReading, OriginReading, Readings},
};

/// How long other nodes get to tell of the same second.
const PEERS_NEWS: Duration = Duration::from_millis(400);

impl Parts {
    pub fn readings(&self) -> Readings {
        let config = self.control.snapshot().config;
        let breakers = config.flow_rules().filter(|rule| matches!(rule.policy, Policy::Breaker(_)));
        let breakers = breakers.map(|rule| BreakerReading {
            rule: rule.name.clone(),
            state: self.engine.rule_state(&rule.name).usage.breaker,
        });
        Readings {
            origins: self.origins(),
            socket_bound: self.engine.rules().socket_bound,
            allocators: self.ids.readings(),
            breakers: breakers.collect(),
            budgets: self.engine.budgets().into_iter().map(budget_reading).collect(),
        }
    }

    /// Closes the second that has just ended.
    pub async fn sample(&self, trips: &mut Trips) {
        let mut readings = self.readings();
        self.raise_alerts(&readings, trips);
        let second = self.telemetry.close_second(unix_ms() / 1000 * 1000, &mut readings.origins);
        self.tell_second(&second, &readings.origins);
        if !self.peers.current().is_empty() {
            tokio::time::sleep(PEERS_NEWS).await;
        }
        self.telemetry.feed.publish(second, readings.origins);
    }

    pub async fn run_sampler(self: Arc<Self>) {
        let mut trips = Trips::new();
        loop {
            // Just past each whole second, so that every node's seconds line up.
            tokio::time::sleep(Duration::from_millis(1002 - unix_ms() % 1000)).await;
            self.sample(&mut trips).await;
        }
    }

    /// The origins that the configuration names, then any others with calls or sockets.
    pub(super) fn origins(&self) -> Vec<OriginReading> {
        let rules = Arc::clone(&self.engine.rules());
        let (loads, sockets) =
            (self.engine.loads(), self.pool.sockets().into_iter().collect::<HashMap<_, _>>());
        let named = rules.named_origins();
        let others =
            sockets.keys().chain(loads.keys().filter(|origin| !sockets.contains_key(origin)));
        let reading = |origin: &Origin| {
            let load = loads.get(origin).copied().unwrap_or_default();
            let sockets = sockets.get(origin).copied().unwrap_or_default();
            OriginReading {
                origin: origin.to_string(),
                configured: named.contains(origin),
                limit: rules.cap(origin).unwrap_or(0),
                in_flight: load.in_flight,
                waiting: load.waiting,
                dialling: sockets.dialling,
                active: sockets.active,
                idle: sockets.idle,
                closing: sockets.closing,
            }
        };
        named.iter().chain(others.filter(|origin| !named.contains(origin))).map(reading).collect()
    }
}

fn budget_reading(budget: BudgetState) -> BudgetReading {
    BudgetReading {
        origin: budget.origin,
        credential: budget.credential.unwrap_or_default(),
        bucket: budget.bucket.as_deref().unwrap_or_default().into(),
        id: budget.id,
        paused_seconds: budget.paused_for.unwrap_or(0) as f64 / 1e9,
        is_told_to_wait: budget.is_told_to_wait,
        limits: budget.limits,
    }
}
