//! What this process has counted, for the server's console and for the user's own registry.

use std::{cmp::Reverse, sync::Arc};

use prometheus::{
    IntCounterVec, IntGaugeVec, Opts,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use super::{Refused, weir::Core};
use crate::{
    admission::Refusal,
    config::{FlowRule, Policy, ResourceCounts, RuleCounts, Usage},
    limiter::BreakerState,
    metrics::{Bounded, Count, RuleCounters},
};

pub struct Meters {
    resources: Bounded<Meter>,
    rules: Bounded<RuleCounters>,
}

/// One resource's calls.
#[derive(Default)]
pub struct Meter {
    pub passed: Count,
    pub refused: Count,
    pub failed: Count,
}

impl Default for Meters {
    fn default() -> Self {
        Self { resources: Bounded::new(2000, 2000), rules: Bounded::new(0, 50_000) }
    }
}

impl Meters {
    pub fn resource(&self, label: &str) -> Arc<Meter> {
        let label = &label[..label.floor_char_boundary(Usage::MAX_LABEL)];
        self.resources.get(label, false, |_| Arc::default())
    }

    pub fn rule(&self, name: &str) -> Arc<RuleCounters> {
        self.rules.get(name, true, |_| Arc::default())
    }
}

impl Meter {
    #[inline]
    pub fn count<P>(&self, decision: Result<P, Refusal>) -> Result<P, Refused> {
        if decision.is_ok() { &self.passed } else { &self.refused }.add();
        decision.map_err(Refused::by)
    }
}

impl Core {
    /// Every resource and every rule in force, the busiest first.
    pub fn usage(&self) -> Usage {
        let resource = |(label, meter): (Box<str>, Arc<Meter>)| ResourceCounts {
            resource: label.into(),
            passed: meter.passed.get(),
            refused: meter.refused.get(),
            failed: meter.failed.get(),
        };
        let rule = |rule: &Arc<FlowRule>| {
            let rule = rule.name.clone();
            let RuleCounters { pass, block, shadow, .. } = &*self.meters.rule(&rule);
            RuleCounts { passed: pass.get(), refused: block.get(), shadowed: shadow.get(), rule }
        };
        let mut usage = Usage {
            resources: self.meters.resources.labelled().into_iter().map(resource).collect(),
            rules: self.in_force.lock().iter().map(rule).collect(),
        };
        usage
            .resources
            .sort_by_cached_key(|it| (Reverse(it.passed + it.refused), it.resource.clone()));
        usage.rules.sort_by_key(|it| Reverse(it.passed + it.refused + it.shadowed));
        usage
    }
}

/// Reads the counts when it is scraped, so that a call pays nothing for it.
pub struct Exposition {
    core: Arc<Core>,
    descriptions: Vec<Desc>,
}

struct Families {
    resources: IntCounterVec,
    failures: IntCounterVec,
    rules: IntCounterVec,
    breakers: IntGaugeVec,
}

impl Exposition {
    pub fn new(core: Arc<Core>) -> prometheus::Result<Self> {
        let descriptions = Families::new()?.all().flat_map(Collector::desc).cloned().collect();
        Ok(Self { core, descriptions })
    }
}

impl Families {
    fn new() -> prometheus::Result<Self> {
        let counter = |name, help, labels| IntCounterVec::new(Opts::new(name, help), labels);
        let breakers = Opts::new("outweir_breaker_state", "0 closed, 1 open, 2 half-open.");
        Ok(Self {
            resources: counter(
                "outweir_resource_decisions_total",
                "Calls that were passed or refused.",
                &["resource", "decision"][..],
            )?,
            failures: counter(
                "outweir_resource_failures_total",
                "Calls that passed, then failed or got a 5xx.",
                &["resource"],
            )?,
            rules: counter(
                "outweir_rule_decisions_total",
                "What each flow rule has decided.",
                &["rule", "decision"],
            )?,
            breakers: IntGaugeVec::new(breakers, &["rule"])?,
        })
    }

    fn all(&self) -> impl Iterator<Item = &dyn Collector> {
        [&self.resources as &dyn Collector, &self.failures, &self.rules, &self.breakers].into_iter()
    }
}

impl Collector for Exposition {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Ok(families) = Families::new() else { return Vec::new() };
        let Usage { resources, rules } = self.core.usage();
        for ResourceCounts { resource, passed, refused, failed } in resources {
            for (decision, calls) in [("pass", passed), ("block", refused)] {
                families.resources.with_label_values(&[&*resource, decision]).inc_by(calls);
            }
            families.failures.with_label_values(&[resource]).inc_by(failed);
        }
        for RuleCounts { rule, passed, refused, shadowed } in rules {
            for (decision, calls) in [("pass", passed), ("block", refused), ("shadow", shadowed)] {
                families.rules.with_label_values(&[&*rule, decision]).inc_by(calls);
            }
        }
        let in_force = self.core.in_force.lock().clone();
        for rule in in_force.iter().filter(|rule| matches!(rule.policy, Policy::Breaker(_))) {
            let state = match self.core.engine.rule_state(&rule.name).usage.breaker {
                BreakerState::Closed => 0,
                BreakerState::Open => 1,
                BreakerState::HalfOpen => 2,
            };
            families.breakers.with_label_values(&[&*rule.name]).set(state);
        }
        families.all().flat_map(Collector::collect).collect()
    }
}
