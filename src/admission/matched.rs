use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{Limiter, Refusal, Rules};
use crate::{
    config::{ConnectionRule, FlowRule, Name, SocketTimes},
    limiter::{Blocked, Claim, Claims, Nanos},
};

/// A claim's tag is its place in [`Matched::hits`], or one of these.
pub(super) const ORIGIN_CAP: u32 = u32::MAX;
pub(super) const PATH_CAP: u32 = u32::MAX - 1;
pub(super) const VENDOR_BUDGET: u32 = u32::MAX - 2;

/// The rules that govern one call.
#[derive(Clone)]
pub struct Matched {
    pub(super) rules: Arc<Rules>,
    pub(super) hits: SmallVec<[Hit; 4]>,
    pub origin_rule: Option<Arc<ConnectionRule>>,
    pub path_rule: Option<Arc<ConnectionRule>>,
    /// Of those two, in [`Rules::matched`].
    pub(super) cap_positions: [Option<u32>; 2],
}

/// A flow rule that matches a call, by its `match`, its `counts` or both.
#[derive(Clone, Copy)]
pub(super) struct Hit {
    /// In [`Rules::flow`].
    pub position: u32,
    pub checks: bool,
    pub spends: bool,
    /// Which of the call's readings of its path the rule matched.
    pub reading: u8,
}

impl Hit {
    /// Takes in another hit of the same rule.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let is_same_rule = self.position == other.position;
        if is_same_rule {
            self.checks |= other.checks;
            self.spends |= other.spends;
        }
        is_same_rule
    }
}

impl Matched {
    /// Those that judge the call, and not those that only count it.
    pub fn flow_rules(&self) -> impl Iterator<Item = &Arc<FlowRule>> {
        self.hits.iter().filter(|hit| hit.checks).map(|hit| self.rules.rule_of(hit))
    }

    /// The rule with the tightest cap on the call.
    pub fn tightest_cap(&self) -> Option<&Arc<ConnectionRule>> {
        self.path_rule.iter().chain(&self.origin_rule).min_by_key(|rule| rule.max_connections)
    }

    pub fn socket_times(&self) -> SocketTimes {
        let rules = self.origin_rule.iter().chain(&self.path_rule);
        rules.fold(SocketTimes::default(), |times, rule| rule.over(times))
    }

    /// A shadow that would have refused the call.
    pub(super) fn shadow_among(&self, claims: &Claims) -> Option<Name> {
        let claim = claims.iter().find(|claim| claim.would_refuse)?;
        Some(self.rules.rule_of(self.hits.get(claim.tag as usize)?).name.clone())
    }

    /// When the first of its rules that are still in force expires.
    pub(super) fn first_expiry(&self, now: Nanos) -> Option<Nanos> {
        let times = self.hits.iter().filter_map(|hit| self.rules.rule_of(hit).expires_at);
        let times = times.filter_map(|at| Nanos::try_from(at.as_nanosecond()).ok());
        times.filter(|at| *at > now).min()
    }

    /// Counts admission's decision and names its cause.
    pub fn conclude(&self, decision: Result<Claims, Blocked>) -> Result<Claims, Refusal> {
        decision.inspect(|claims| self.count_passes(claims, 1)).map_err(|why| self.refusal(why))
    }

    pub(super) fn count_passes(&self, claims: &[Claim], calls: u64) {
        for claim in claims {
            if let Some(hit) = self.hits.get(claim.tag as usize).filter(|hit| hit.checks) {
                let counters = &self.rules.flow[hit.position as usize].counters;
                if claim.would_refuse { &counters.shadow } else { &counters.pass }.add_many(calls);
            }
        }
    }

    /// Counts the refusal too.
    pub(super) fn refusal(&self, Blocked { tag, retry_after, cause }: Blocked) -> Refusal {
        let by = match self.hits.get(tag as usize) {
            Some(hit) => {
                let flow = &self.rules.flow[hit.position as usize];
                flow.counters.block.add();
                Limiter::Flow(flow.rule.clone())
            }
            None if tag == VENDOR_BUDGET => Limiter::Vendor,
            None if tag == PATH_CAP => Limiter::Sockets(self.path_rule.clone()),
            None => Limiter::Sockets(self.origin_rule.clone()),
        };
        Refusal::Limited { by, retry_after: Duration::from_nanos(retry_after), cause }
    }
}
