//! Durable leases on a server that runs alone.

use super::*;
use crate::{
    admission::lease::{Durability, Grant, LeaseSource, LeaseSpec, Request},
    limiter::Spent,
};

const DAY: u64 = 86_400_000;

/// One process, and the row that it has stored.
struct Server {
    t: Timeline,
    gate: GateId,
    stored: Vec<Spent>,
    commits: usize,
}

impl Server {
    fn start(durability: Durability, limit: u64, per: u64, stored: Vec<Spent>, ms: u64) -> Self {
        let mut t = Timeline::default();
        t.until(ms);
        let leases = vec![LeaseSpec::Durable(durability)];
        let gate = t.gate(GateSpec { leases, ..window(limit, per, 0) });
        for spent in &stored {
            t.scheduler.rate(gate).unwrap().restore(*spent, t.now);
        }
        Self { t, gate, stored, commits: 0 }
    }

    fn commit(&mut self) {
        for (gate, _, request) in self.t.scheduler.poll_requests(LeaseSource::Database, self.t.now)
        {
            let Request::Durable(request) = request else { unreachable!() };
            let calls = request.kept + request.needed + request.ahead;
            self.stored = [&request.spent[..], &[Spent { at: request.sent_by(), calls }]].concat();
            self.commits += 1;
            self.t.scheduler.handle_grant(
                gate,
                &Grant::Durable(request.grant_in_full()),
                self.t.now,
            );
        }
        self.t.settle();
    }

    fn stored(&self) -> u64 {
        self.stored.iter().map(|spent| spent.calls).sum()
    }
}

#[test]
fn it_spends_only_what_is_committed_and_steady_calls_do_not_wait() {
    let mut server = Server::start(Durability::Required, 200, 3_600_000, Vec::new(), 1000);
    let mut waits = 0;
    for second in 1..=9000 {
        server.t.until(second * 1000);
        waits += usize::from(matches!(server.t.call(&[server.gate]), Arrival::Waiting(_)));
        let commits = server.commits;
        server.commit();
        server.commit();
        let (spent, stored) =
            (server.t.scheduler.usage(server.gate, server.t.now).used, server.stored());
        assert!(
            spent <= stored && (commits == server.commits || stored <= spent + 10),
            "{stored} for {spent}"
        );
    }
    assert_eq!((server.t.sent.len(), server.t.most_in_any(3_600_000), waits), (600, 200, 2));
    assert!(server.commits < 600, "{}", server.commits);

    server.t.until(20_000_000);
    server.t.call(&[server.gate]);
    server.t.until(20_009_000);
    assert_eq!(server.t.refused.last().unwrap().1, 20_005_000, "no commit came");
}

#[test]
fn a_crash_loop_costs_no_more_than_its_calls_ask_for() {
    for (calls, most_lost) in [(1, 0), (5, 5)] {
        let mut stored = Vec::new();
        for run in 1..=20 {
            let mut server = Server::start(Durability::Required, 1000, DAY, stored, run * 1000);
            for _ in 0..calls {
                server.t.call(&[server.gate]);
                server.commit();
                server.commit();
            }
            assert_eq!(server.t.sent.len() as u64, calls);
            assert!((run * calls..=run * (calls + most_lost)).contains(&server.stored()));
            stored = server.stored;
        }
    }
}

#[test]
fn a_short_rate_goes_on_while_the_database_is_silent() {
    let mut server = Server::start(Durability::Optional, 100, 59_000, Vec::new(), 1000);
    for ms in 1000..3000 {
        server.t.until(ms);
        server.t.call(&[server.gate]);
    }
    assert_eq!((server.t.sent.len(), server.t.sent[0].1), (100, 1250));
    server.commit();
    assert_eq!(server.stored(), 100, "what was sent meanwhile is recorded afterwards");
}

#[test]
fn an_edit_rewrites_the_record_of_a_call_that_is_not_yet_sent() {
    let mut server = Server::start(Durability::Required, 1, 60_000, Vec::new(), 1000);
    let (gate, now) = (server.gate, server.t.now);
    server.t.call(&[gate]);
    let scheduler = &mut server.t.scheduler;
    let [(_, _, Request::Durable(request))] =
        &scheduler.poll_requests(LeaseSource::Database, now)[..]
    else {
        panic!("one request was expected")
    };
    scheduler.handle_grant(gate, &Grant::Durable(request.grant_in_full()), now);
    scheduler.pump(now);
    assert!(scheduler.poll_decided()[0].1.is_ok());
    assert!(!scheduler.has_requests(LeaseSource::Database));

    let leases = vec![LeaseSpec::Durable(Durability::Required)];
    scheduler.edit_gate(gate, &GateSpec { leases, ..window(1, DAY, 0) }, now);
    let [(_, _, Request::Durable(request))] =
        &scheduler.poll_requests(LeaseSource::Database, now)[..]
    else {
        panic!("the record was not rewritten")
    };
    assert_eq!((request.kept, request.rate.per.as_millis()), (1, DAY));
}
