//! What a node takes of one limit, given the limit's page.

use std::sync::Arc;

use super::{
    division::targets,
    membership::{Membership, Status},
    pages::{Page, Record, Share},
};
use crate::{
    admission::lease::{ShareGrant, ShareRequest, Shortfall},
    limiter::{Awaited, Duration, Instant},
};

/// A node whose record is older may have less demand than it says.
const DEMAND_LASTS: Duration = Duration::from_millis(100);

pub struct Decision {
    /// The node's new record, and what its lease is told once that is written.
    pub share: Share,
    pub grant: ShareGrant,
    /// Whether it takes capacity, and so must be written only if the page has not changed.
    pub grows: bool,
    /// The nodes to ask whether they still need what they hold.
    pub recalls: Vec<Arc<str>>,
    /// The nodes that have ended, and whose usage no longer counts.
    pub expired: Vec<Arc<str>>,
}

/// What a node has if it gets nothing more.
pub fn unchanged(
    request: &ShareRequest,
    membership: &Membership,
    why: Shortfall,
) -> (Share, ShareGrant) {
    let term = membership.validity().term;
    let is_valid = request.term == term && !membership.is_suspended();
    let ShareRequest { holding, demand, desired, least, .. } = *request;
    let granted = if is_valid { request.granted } else { 0 };
    let session = membership.session;
    let share = Share { session, granted, holding, demand, desired, least, ..Share::default() };
    let grant = ShareGrant {
        requested_at: request.requested_at,
        granted,
        term,
        holding,
        shortfall: Some(why),
        is_small: request.limit < 2 * (1 + u64::from(membership.peers())),
        last_sent: None,
    };
    (share, grant)
}

pub fn decide(
    request: &ShareRequest,
    page: &Page,
    membership: &Membership,
    now_ms: u64,
    now: Instant,
) -> Decision {
    let (mut own, mut grant) = unchanged(request, membership, Shortfall::Conflict);
    let before = match page.records.get(&membership.id) {
        Some((_, Record::Share(share))) if share.desired > 0 => Some(*share),
        _ => None,
    };
    let since_ms = |share: &Share| {
        before.filter(|it| it.is_usable() == share.is_usable()).map_or(now_ms, |it| it.since_ms)
    };
    own.since_ms = since_ms(&own);

    // The live nodes that want a share, in the order of their names.
    let mut contenders: Vec<(&Arc<str>, Duration, Share)> = Vec::new();
    let mut expired = Vec::new();
    let (mut held_by_others, mut held_by_silent, mut held_by_ended) = (0, 0, 0);
    for (node, (written_ms, record)) in &page.records {
        let Record::Share(share) = record else { continue };
        if *node == membership.id {
            continue;
        }
        // Both times are rounded down to a millisecond, and too great an age would shorten a gap.
        let age = Duration::from_millis(now_ms.saturating_sub(written_ms + 1));
        let last_sent = share.last_sent_ago.map(|ago| now - age - ago);
        grant.last_sent = grant.last_sent.max(last_sent.filter(|at| now < *at + request.memory));
        match membership.status(node, share.session, age, now) {
            Status::Ended(at) if now >= at + request.memory => {
                expired.push(node.clone());
                continue;
            }
            Status::Ended(_) => held_by_ended += share.holding,
            Status::Silent => held_by_silent += share.holding,
            Status::Live if share.desired > 0 => contenders.push((node, age, *share)),
            Status::Live => {}
        }
        held_by_others += share.holding;
    }
    let place = contenders.partition_point(|(node, ..)| **node < membership.id);
    contenders.insert(place, (&membership.id, Duration::ZERO, own));
    let shares: Vec<_> = contenders.iter().map(|(.., share)| *share).collect();
    let available = request.limit.saturating_sub(held_by_silent + held_by_ended);
    let targets = targets(available, &shares, now_ms);
    let target = if own.desired > 0 { targets[place] } else { 0 };

    let free = request.limit.saturating_sub(held_by_others);
    // So slow a pace also has a durable lease, from which it learns the time of the last call.
    let is_recorded = request.spec.gap.is_some_and(|gap| gap >= Duration::from_secs(60));
    let memory = if is_recorded { Duration::ZERO } else { request.memory };
    let may_grow = !membership.is_suspended() && membership.knows_all_usage(memory, now);
    let had = own.granted;
    own.granted = match may_grow {
        true => target.min(had.max(free)),
        // While no share can grow, it keeps what it has, unless the limit has been lowered.
        false if own.desired > 0 && had <= free => had,
        false => target.min(had),
    };
    own.holding = own.holding.max(own.granted);
    own.since_ms = since_ms(&own);
    grant.granted = own.granted;
    grant.holding = own.holding;
    let is_short = own.granted < own.demand;
    grant.shortfall = is_short.then_some(match may_grow {
        false if membership.is_suspended() => Shortfall::Fault(Awaited::Coordinator),
        false => Shortfall::Fault(Awaited::OtherNode),
        true if held_by_silent > 0 => Shortfall::Fault(Awaited::OtherNode),
        true => Shortfall::Contended { is_due_more: own.granted < target },
    });

    let is_recalled = |(node, age, share): &(&Arc<str>, Duration, Share), its_target: u64| {
        let has_too_much = share.granted > its_target && own.granted < target.min(own.desired);
        let may_be_idle = is_short && share.granted > 0 && *age > DEMAND_LASTS;
        may_grow && **node != membership.id && (has_too_much || may_be_idle)
    };
    let recalled = contenders.iter().zip(targets).filter(|(it, target)| is_recalled(it, *target));
    let recalls = recalled.map(|((node, ..), _)| Arc::clone(node)).collect();
    Decision { share: own, grant, grows: own.granted > had, recalls, expired }
}
