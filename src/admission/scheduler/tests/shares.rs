//! A node's share of a rate, with scripted answers from the coordinator.

use super::*;
use crate::admission::lease::{
    ClusterSpec, Grant, LeaseSource, LeaseSpec, Request, ShareGrant, Shortfall, Validity,
};

/// Offers 30 calls to a node that has been granted 1 of 100 a second. Gives how many are refused.
fn refusals_on_a_share_of_one(is_due_more: bool) -> usize {
    let mut t = Timeline::default();
    t.scheduler.set_validity(Validity { term: 1, until: Instant::MAX });
    let spec = ClusterSpec { name: "rate".into(), origin: None, gap: None };
    let gate =
        t.gate(GateSpec { leases: vec![LeaseSpec::Cluster(spec)], ..window(100, 1000, 20_000) });
    t.until(1000);
    t.calls(2, &[gate]);
    for ms in 1000..1500 {
        t.until(ms);
        for (_, _, request) in t.scheduler.poll_requests(LeaseSource::Coordinator, t.now) {
            let Request::Share(request) = request else { unreachable!() };
            let grant = ShareGrant {
                requested_at: request.requested_at,
                granted: 1,
                term: 1,
                holding: 1,
                shortfall: Some(Shortfall::Contended { is_due_more }),
                is_small: false,
                last_sent: None,
            };
            t.scheduler.handle_grant(gate, &Grant::Share(grant), t.now);
        }
        t.settle();
    }
    t.calls(28, &[gate]);
    assert_eq!(t.sent.len(), 1);
    t.refused.len()
}

#[test]
fn a_share_that_is_about_to_grow_refuses_no_call_by_its_present_size() {
    assert_eq!(refusals_on_a_share_of_one(true), 0);
    assert_eq!(refusals_on_a_share_of_one(false), 9, "only 20 more fit within `max_wait`");
}
