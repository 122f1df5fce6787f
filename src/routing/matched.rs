use std::sync::Arc;

use smallvec::SmallVec;

use super::Rules;
use crate::config::{ConnectionRule, FlowRule, SocketTimes};

/// The rules that govern one call.
#[derive(Clone)]
pub struct Matched {
    pub rules: Arc<Rules>,
    pub hits: SmallVec<[Hit; 4]>,
    pub origin_rule: Option<Arc<ConnectionRule>>,
    pub path_rule: Option<Arc<ConnectionRule>>,
    /// Of those two, in [`Rules::matched`].
    pub cap_positions: [Option<u32>; 2],
}

/// A flow rule that matches a call, by its `match`, its `counts` or both.
#[derive(Clone, Copy)]
pub struct Hit {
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
}
