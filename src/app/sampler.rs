//! Reads the parts each second, raises alerts from what it sees, and stores what must last.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::Parts;
use crate::{
    control::Follower,
    flow::BreakerState,
    flow::BudgetState,
    model::{Name, Origin, Policy, unix_ms},
    telemetry::{
        About, AlertKind, BreakerReading, BudgetReading, MAX_UNKNOWN, OriginReading, Readings,
        Slice,
    },
};

/// An allocator is near its end with this share used, or this many seconds left.
const NEAR_END: (f64, f64) = (0.9, 86_400.0);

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
            allocators: self.ids.readings(),
            breakers: breakers.collect(),
            budgets: self.engine.budgets().into_iter().map(budget_reading).collect(),
        }
    }

    /// Closes the second that has just ended.
    pub async fn sample(self: &Arc<Self>, trips: &mut HashMap<Name, u64>) {
        let mut readings = self.readings();
        self.raise_alerts(&readings, trips);
        self.alert_on_followers();
        let (second, minute) =
            self.telemetry.close_second(unix_ms() / 1000 * 1000, &mut readings.origins);
        if let Some(minute) = minute {
            let parts = self.clone();
            tokio::spawn(async move { parts.save_minute(minute).await });
        }
        self.tell_second(&second, &readings.origins);
        if !self.peers.current().is_empty() {
            tokio::time::sleep(PEERS_NEWS).await;
        }
        self.telemetry.feed.publish(second, readings.origins);
    }

    pub async fn run_sampler(self: Arc<Self>) {
        let mut trips = HashMap::new();
        loop {
            // Just past each whole second, so that every node's seconds line up.
            tokio::time::sleep(Duration::from_millis(1002 - unix_ms() % 1000)).await;
            self.sample(&mut trips).await;
        }
    }

    /// `trips` is how often each breaker had opened at the last look: one can open and close between two.
    fn raise_alerts(&self, readings: &Readings, trips: &mut HashMap<Name, u64>) {
        let alerts = &self.telemetry.alerts;
        for BreakerReading { rule, state } in &readings.breakers {
            let count = self.telemetry.rule(rule).trips.get();
            if trips.insert(rule.clone(), count).unwrap_or(0) < count
                || *state != BreakerState::Closed
            {
                alerts.raise(
                    AlertKind::BreakerOpen,
                    About::FlowRule(rule.clone()),
                    format!("Breaker {rule} has opened"),
                );
            }
        }
        for BudgetReading { origin, bucket, paused_seconds, is_told_to_wait, .. } in
            &readings.budgets
        {
            // A steady refill is empty for moments all the time, which is no news.
            if *is_told_to_wait || *paused_seconds >= 1.0 {
                let which =
                    if bucket.is_empty() { String::new() } else { format!(", for {bucket}") };
                alerts.raise(
                    AlertKind::BudgetPaused,
                    About::Origin(origin.clone()),
                    format!("Calls to {origin} are paused at the vendor's word{which}"),
                );
            }
        }
        for reading in &readings.allocators {
            let why = match reading.runs_out_in {
                _ if reading.needs_advance => "was restored, and must be advanced".into(),
                _ if reading.remaining == 0 => "has run out".into(),
                Some(seconds) if seconds < NEAR_END.1 => {
                    format!("has {} IDs left, which is under a day's", reading.remaining)
                }
                _ if reading.used >= NEAR_END.0 && !reading.starts_over => {
                    format!("has {} IDs left, under a tenth of its range", reading.remaining)
                }
                _ => continue,
            };
            alerts.raise(
                AlertKind::AllocatorEnding,
                About::Allocator(reading.name.clone()),
                format!("Allocator {} {why}", reading.name),
            );
        }
    }

    fn alert_on_followers(&self) {
        for Follower { name, report, behind, lags } in self.control.followers(unix_ms() as i64) {
            let (kind, how) = match (report.error, behind) {
                (Some(error), _) => (AlertKind::SubscriberError, format!("reports: {error}")),
                _ if !lags => continue,
                (_, Some(1)) => (AlertKind::SubscriberLags, "is a revision behind".into()),
                (_, Some(count)) => {
                    (AlertKind::SubscriberLags, format!("is {count} revisions behind"))
                }
                (_, None) => {
                    (AlertKind::SubscriberLags, "is on another database's revision".into())
                }
            };
            let about = About::Subscriber(name.to_string());
            self.telemetry.alerts.raise(kind, about, format!("Subscriber {name} {how}"));
        }
    }

    /// The origins that the configuration names, then any others with calls or sockets.
    fn origins(&self) -> Vec<OriginReading> {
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
                limit: rules.cap(origin),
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

    async fn save_minute(&self, minute: Slice) {
        if let Err(error) = self.store.add_minute(minute.start_ms, &minute.into_stored()).await {
            tracing::warn!(%error, "could not store a minute of traffic");
        }
    }

    pub async fn run_unknown_saver(self: Arc<Self>) {
        loop {
            self.telemetry.recent.until_unsaved().await;
            let parts = self.clone();
            // A task of its own, so that a stop cannot drop calls that have been taken.
            let _ = tokio::spawn(async move { parts.save_unknown().await }).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn save_unknown(&self) {
        let calls = self.telemetry.recent.take_unsaved();
        let rows: Vec<_> =
            calls.iter().map(|call| (call.at_us, serde_json::json!(call).to_string())).collect();
        if !rows.is_empty()
            && let Err(error) = self.store.add_unknown_calls(&rows, MAX_UNKNOWN).await
        {
            tracing::warn!(%error, "could not store unknown outcomes; trying again");
            self.telemetry.recent.return_unsaved(calls);
        }
    }

    /// At a clean stop.
    pub async fn save_traffic(&self) {
        self.save_unknown().await;
        let (_, over) =
            self.telemetry.close_second(unix_ms().next_multiple_of(1000), &mut self.origins());
        for minute in over.into_iter().chain(self.telemetry.feed.take_minute()) {
            self.save_minute(minute).await;
        }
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
