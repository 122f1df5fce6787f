//! The quorum that decides about a node that has no session, when nodes use different coordinators.
//!
//! Such a node may be dead, or alive and alone with Redis. It renews its leases there only while at
//! least half of its voters use Redis, and it is marked as ended without Redis only once more than
//! half use PostgreSQL. The two cannot both be true.

use std::sync::Arc;

use crate::limiter::Instant;

/// The other nodes that had not ended when a node last listed them. The node is its own voter too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Voters(pub Vec<Arc<str>>);

impl Voters {
    /// The latest time at which half were known to use Redis, from that time for each voter.
    pub fn half_until(&self, until: impl Fn(&str) -> Option<Instant>) -> Option<Instant> {
        let mut times = Vec::from_iter(self.0.iter().filter_map(|node| until(node)));
        times.push(Instant::MAX);
        times.sort();
        times.into_iter().nth_back(self.0.len() / 2)
    }

    /// The time since which more than half have used PostgreSQL, from that time for each voter.
    pub fn majority_since(&self, since: impl Fn(&str) -> Option<Instant>) -> Option<Instant> {
        let mut times = Vec::from_iter(self.0.iter().filter_map(|node| since(node)));
        times.sort();
        times.get(self.0.len().div_ceil(2)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_split_of_the_voters_gives_exactly_one_side_its_quorum() {
        for others in 0..8 {
            let voters = Voters((0..others).map(|it| it.to_string().into()).collect());
            for in_redis in 0..=others {
                let uses_redis = |node: &str| node.parse::<u32>().unwrap() < in_redis;
                let renews = voters.half_until(|node| uses_redis(node).then_some(Instant::ZERO));
                let ends = voters.majority_since(|it| (!uses_redis(it)).then_some(Instant::ZERO));
                assert_ne!(renews.is_some(), ends.is_some(), "{in_redis} of {others}");
                assert_eq!(renews.is_some(), 2 * (in_redis + 1) > others);
            }
        }
    }
}
