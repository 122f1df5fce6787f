//! The failed calls that are kept after the list of recent calls has moved on.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use super::RecentCall;

pub const MAX_FAILURES: usize = 20_000;
const MAX_GROUPS: usize = 2000;

/// A caller, an origin, and the number of an outcome.
type Group = (Box<str>, Box<str>, u8);

/// Failures in groups by caller, origin and outcome. Past the bound, the largest groups lose their
/// oldest calls, so a job that fails by the thousand pushes out only its own failures.
#[derive(Default)]
pub struct Failures {
    groups: HashMap<Group, VecDeque<Arc<RecentCall>>>,
}

impl Failures {
    /// Takes calls, oldest first, and keeps those that failed.
    pub fn extend<'a>(&mut self, calls: impl DoubleEndedIterator<Item = &'a RecentCall>) {
        let mut new = HashMap::<_, Vec<_>>::default();
        for call in calls.rev().filter(|call| call.is_failure()) {
            let labels = call.counted_series_key();
            let group = (&*labels.caller, &*labels.origin, call.outcome as u8);
            let newest_first = new.entry(group).or_default();
            if newest_first.len() < MAX_FAILURES {
                newest_first.push(call);
            }
        }
        if new.is_empty() {
            return;
        }
        for ((caller, origin, outcome), newest_first) in new {
            let group = self.groups.entry((caller.into(), origin.into(), outcome)).or_default();
            group.extend(newest_first.into_iter().rev().map(|call| Arc::new(call.clone())));
        }
        self.drop_quiet_groups();
        self.trim_largest_groups();
    }

    fn drop_quiet_groups(&mut self) {
        if self.groups.len() <= MAX_GROUPS {
            return;
        }
        let mut groups = Vec::from_iter(self.groups.drain());
        groups.sort_by_key(|(_, calls)| Reverse(calls.back().map(|call| call.at_us)));
        self.groups.extend(groups.into_iter().take(MAX_GROUPS));
    }

    fn trim_largest_groups(&mut self) {
        let mut groups = Vec::from_iter(self.groups.values_mut());
        groups.sort_by_key(|calls| calls.len());
        let mut room = MAX_FAILURES;
        let mut groups_left = groups.len();
        for calls in groups {
            let share = room / groups_left;
            calls.drain(..calls.len().saturating_sub(share));
            calls.shrink_to(2 * share);
            room -= calls.len();
            groups_left -= 1;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<RecentCall>> {
        self.groups.values().flatten()
    }
}
