//! The event loop. It does for each process what the drivers do in a real one.

use std::collections::BTreeMap;

use rand::{Rng, rngs::StdRng};

use super::{
    limits::{Kind, Limit},
    process::Process,
    servers::{Planted, Servers},
};
use crate::{
    admission::{
        lease::{DurableGrant, DurableRequest, Grant, LeaseSource, Request, Validity},
        scheduler::{Arrival, Claim, Claims, GateId, Owner},
    },
    cluster::protocol::{
        is_fallback,
        pages::{Call, Reply},
    },
    limiter::{CallResult, Duration, Instant, Spent},
    store::{WitnessReply, WitnessRequest},
};

pub const MS: Duration = Duration::from_millis(1);
const REDIS_TIMEOUT: Duration = Duration::from_millis(700);
const DATABASE_TIMEOUT: Duration = Duration::from_secs(3);

/// What happens at a process.
pub enum Event {
    Timer,
    Probe,
    Arrive(usize),
    Write(u64),
    End(u64),
    Reply(Option<Reply>),
    Witnessed(Option<WitnessReply>),
    /// The grants' histories are on the database's clock, as of this time.
    Committed(Vec<(GateId, Grant)>, Instant),
}

/// A process's request, as it reaches a server.
enum Message {
    Call(Call),
    Witness(u64, WitnessRequest),
    Commit(Vec<(GateId, usize, DurableRequest)>, Instant),
}

enum Step {
    At(Event),
    /// With when the process stops waiting for the answer.
    Deliver(Message, Instant),
}

pub struct World {
    pub dice: StdRng,
    pub now: Instant,
    pub limits: Vec<Limit>,
    pub processes: Vec<Process>,
    pub servers: Servers,
    pub is_redis_up: bool,
    pub is_database_up: bool,
    steps: BTreeMap<(Instant, u64), (usize, Step)>,
    sequence: u64,
}

impl World {
    pub fn new(dice: StdRng, limits: Vec<Limit>, planted: Option<Planted>) -> Self {
        let mut servers = Servers::default();
        servers.planted = planted;
        let (now, processes, steps) =
            (Instant::from_millis(10_000_000), Vec::new(), BTreeMap::new());
        Self {
            dice,
            now,
            limits,
            processes,
            servers,
            is_redis_up: true,
            is_database_up: true,
            steps,
            sequence: 0,
        }
    }

    pub fn start_process(&mut self, is_loaded: bool) {
        self.processes.push(Process::start(&self.limits, is_loaded, &mut self.dice));
        self.after(Duration::ZERO, self.processes.len() - 1, Event::Probe);
    }

    pub fn after(&mut self, delay: Duration, process: usize, event: Event) {
        self.schedule(self.now + delay, process, Step::At(event));
    }

    fn schedule(&mut self, at: Instant, process: usize, step: Step) {
        self.sequence += 1;
        self.steps.insert((at, self.sequence), (process, step));
    }

    pub fn run_for(&mut self, time: Duration) -> Result<(), String> {
        let end = self.now + time;
        while let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (number, step)) = next.remove_entry();
            self.now = at;
            let process = &mut self.processes[number];
            match (step, &mut process.frozen) {
                (Step::Deliver(message, gives_up), _) => self.deliver(number, message, gives_up),
                (Step::At(_), _) if !process.is_alive => {}
                (Step::At(event), Some(backlog)) => backlog.push(event),
                (Step::At(event), None) => self.handle(number, event)?,
            }
        }
        self.now = end;
        Ok(())
    }

    fn latency(&mut self, number: usize) -> Duration {
        let is_late = self.processes[number].is_slow && self.dice.random_bool(0.3);
        Duration::from_nanos(
            self.dice.random_range(100_000..if is_late { 4_000_000_000 } else { 1_000_000 }),
        )
    }

    fn uses_redis(message: &Message) -> bool {
        matches!(message, Message::Call(call) if !is_fallback(call.mode))
    }

    fn can_reach(&self, number: usize, is_redis: bool) -> bool {
        let process = &self.processes[number];
        if is_redis {
            self.is_redis_up && process.has_redis
        } else {
            self.is_database_up && process.has_database
        }
    }

    fn send(&mut self, number: usize, message: Message) {
        let timeout = if Self::uses_redis(&message) { REDIS_TIMEOUT } else { DATABASE_TIMEOUT };
        let arrives = self.now + self.latency(number);
        // A transaction that is given up on is rolled back, or commits before the next can begin.
        let arrives = if matches!(message, Message::Commit(..)) {
            arrives.min(self.now + timeout)
        } else {
            arrives
        };
        let gives_up = self.now + timeout;
        if arrives > gives_up {
            self.schedule(gives_up, number, Step::At(failure_of(&message)));
        }
        self.schedule(arrives, number, Step::Deliver(message, gives_up));
    }

    fn deliver(&mut self, number: usize, message: Message, gives_up: Instant) {
        let (now, failure) = (self.now, failure_of(&message));
        let id = self.processes[number].id.clone();
        let is_reached = self.can_reach(number, Self::uses_redis(&message));
        let answer = is_reached.then(|| match message {
            Message::Call(call) => Event::Reply(Some(self.servers.call(call, now))),
            Message::Witness(session, request) => {
                let reply = self.servers.witness(&id, session, &request, now);
                // Its sender may have closed the connection, or died, while this was on its way.
                let sender = &self.processes[number];
                if !sender.is_alive || sender.session != session || !sender.has_connection {
                    self.servers.end_session(&id, session, Duration::ZERO, now);
                }
                Event::Witnessed(reply)
            }
            Message::Commit(requests, asked_at) => {
                let grant = |(gate, limit, request): (GateId, usize, DurableRequest)| {
                    let outcome = self.servers.lease(limit, &id, &request, asked_at, now);
                    let history = Some(outcome.history);
                    (
                        gate,
                        Grant::Durable(DurableGrant {
                            units: outcome.units,
                            expires: request.expires,
                            history,
                        }),
                    )
                };
                Event::Committed(requests.into_iter().map(grant).collect(), now)
            }
        });
        let returns = now + self.latency(number);
        match answer {
            _ if now > gives_up => {}
            Some(answer) if returns <= gives_up => self.schedule(returns, number, Step::At(answer)),
            // A server that is down refuses at once, and a link that is cut says nothing.
            None if self.dice.random_bool(0.5) => {
                self.schedule(returns.min(gives_up), number, Step::At(failure))
            }
            _ => self.schedule(gives_up, number, Step::At(failure)),
        }
    }

    fn handle(&mut self, number: usize, event: Event) -> Result<(), String> {
        let has_redis = self.can_reach(number, true);
        let process = &mut self.processes[number];
        let now = process.clock(self.now);
        match event {
            Event::Timer if self.now < process.alarm => return Ok(()),
            Event::Timer => {
                process.alarm = Instant::MAX;
                process.node.handle_timeout(now);
            }
            Event::Probe => {
                process.node.membership.set_redis_reachable(has_redis, now);
                self.after(250 * MS, number, Event::Probe);
            }
            Event::Arrive(limit) => {
                let mut claims = Claims::from_iter([Claim::new(process.gates[limit], 0)]);
                match process.scheduler.arrive(&mut claims, now, Default::default, || limit) {
                    Arrival::Admitted => self.admit(number, limit, claims),
                    Arrival::Refused(_) => self.after(100 * MS, number, Event::Arrive(limit)),
                    Arrival::Waiting(_) => {}
                }
            }
            Event::Write(call) => self.write(number, call)?,
            Event::End(call) => {
                if let Some((limit, claims, _)) = process.calls.remove(&call) {
                    process.scheduler.on_end(&claims, &CallResult::default(), now, |_| ());
                    self.limits[limit].end(call, self.now);
                    self.after(Duration::ZERO, number, Event::Arrive(limit));
                }
            }
            Event::Reply(reply) => process.node.handle_reply(reply, now),
            Event::Witnessed(reply) => {
                if reply.is_none() {
                    process.has_connection = false;
                    let noticed = if process.has_database { Duration::ZERO } else { 5000 * MS };
                    self.servers.end_session(&process.id, process.session, noticed, self.now);
                }
                process.node.handle_witness(reply, now);
            }
            Event::Committed(grants, database_now) => {
                process.is_committing = false;
                for (gate, mut grant) in grants {
                    if let Grant::Durable(DurableGrant { history: Some(history), .. }) = &mut grant
                    {
                        history
                            .iter_mut()
                            .for_each(|it: &mut Spent| it.at = it.at.rebase(database_now, now));
                    }
                    process.scheduler.handle_grant(gate, &grant, now);
                }
            }
        }
        self.drive(number);
        Ok(())
    }

    fn admit(&mut self, number: usize, limit: usize, claims: Claims) {
        self.sequence += 1;
        let (call, delay) =
            (self.sequence, Duration::from_nanos(self.dice.random_range(0..2_000_000)));
        self.processes[number].calls.insert(call, (limit, claims, self.now));
        self.after(delay, number, Event::Write(call));
    }

    fn write(&mut self, number: usize, call: u64) -> Result<(), String> {
        let process = &mut self.processes[number];
        let now = process.clock(self.now);
        let Some((limit, claims, _)) = process.calls.get_mut(&call) else { return Ok(()) };
        process.scheduler.on_sent(claims, now);
        let limit = &mut self.limits[*limit];
        limit.receive(call, self.now)?;
        let takes =
            if limit.kind == Kind::Concurrency { self.dice.random_range(200..400) } else { 1 };
        self.after(takes * MS, number, Event::End(call));
        Ok(())
    }

    /// Carries requests and grants between the scheduler and the protocol, and sets the next timer.
    pub fn drive(&mut self, number: usize) {
        let process = &mut self.processes[number];
        let now = process.clock(self.now);
        let Process { node, scheduler, .. } = process;
        let mut validity = node.membership.validity();
        if self.servers.planted == Some(Planted::LeasesNeverLapse) {
            validity = Validity { until: Instant::MAX, ..validity };
            node.membership.renew(Instant::MAX);
        }
        scheduler.set_validity(validity);
        for _ in 0..2 {
            for (gate, grant) in node.take_grants() {
                scheduler.handle_grant(gate, &grant, now);
            }
            scheduler.handle_timeout(now);
            let requests = scheduler.poll_requests(LeaseSource::Coordinator, now);
            node.handle_requests(requests.into_iter().map(|(gate, _, request)| (gate, request)));
        }
        for (gate, grant) in node.take_grants() {
            scheduler.handle_grant(gate, &grant, now);
        }

        let mut messages = Vec::from_iter(node.poll_call(now).map(Message::Call));
        if let Some(request) = node.poll_witness(now) {
            process.session += u64::from(!std::mem::replace(&mut process.has_connection, true));
            messages.push(Message::Witness(process.session, request));
        }
        if !process.is_committing {
            let durable = |(gate, owner, request)| match (owner, request) {
                (Owner::Rule(limit), Request::Durable(request)) => (gate, limit as usize, request),
                _ => unreachable!(),
            };
            let requests = Vec::from_iter(
                scheduler.poll_requests(LeaseSource::Database, now).into_iter().map(durable),
            );
            process.is_committing = !requests.is_empty();
            messages.extend(process.is_committing.then_some(Message::Commit(requests, now)));
        }
        let decided = scheduler.poll_decided();
        let is_dirty = scheduler.has_requests(LeaseSource::Coordinator).then_some(now + MS);
        let deadline =
            [node.next_deadline(), scheduler.next_deadline(), is_dirty].into_iter().flatten().min();
        let starts_serving = !process.is_serving && node.membership.is_settled();
        process.is_serving |= starts_serving;
        let callers = if starts_serving && process.is_loaded { self.limits.len() } else { 0 };
        if let Some(at) =
            deadline.map(|at| process.true_time(at).max(self.now)).filter(|at| *at < process.alarm)
        {
            process.alarm = at;
            self.schedule(at, number, Step::At(Event::Timer));
        }

        for message in messages {
            self.send(number, message);
        }
        for (limit, decision) in decided {
            match decision {
                Ok(claims) => self.admit(number, limit, claims),
                Err(_) => self.after(100 * MS, number, Event::Arrive(limit)),
            }
        }
        for limit in 0..callers {
            let Limit { kind, limit: size, .. } = self.limits[limit];
            for _ in 0..2 + if kind == Kind::Concurrency { size } else { 0 } {
                self.after(Duration::ZERO, number, Event::Arrive(limit));
            }
        }
    }
}

fn failure_of(message: &Message) -> Event {
    match message {
        Message::Call(_) => Event::Reply(None),
        Message::Witness(..) => Event::Witnessed(None),
        Message::Commit(requests, _) => {
            let failed = |(gate, _, request): &(GateId, usize, DurableRequest)| {
                (*gate, Grant::DurableFailed { spent: request.spent.clone() })
            };
            Event::Committed(requests.iter().map(failed).collect(), Instant::ZERO)
        }
    }
}
