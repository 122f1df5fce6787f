//! Compiled rules, and admission on the real clock.

mod clock;
pub mod fallback;
mod gates;
mod keys;
mod last_matches;
mod locate;
mod matched;
mod origin_gates;
mod permit;
mod refusal;
mod replay;
mod rule_gates;
mod rules;
mod shares;
mod tabs;
mod vendor;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
pub use keys::{BadCost, Body, Fingerprints, RequestValues};
pub use last_matches::LastMatches;
pub use locate::Unroutable;
pub use matched::Matched;
use parking_lot::{Mutex, MutexGuard};
pub use permit::Permit;
pub use refusal::{Limiter, Refusal};
pub use replay::{Decision, Recorded, Replay};
pub use rule_gates::RuleState;
pub use rules::Rules;
pub use tabs::Tab;
use tokio::sync::{Notify, oneshot};

use self::{
    clock::{Clock, unix_nanos},
    gates::{Entry, Gates, Ticket},
};
use crate::{
    config::{Call, Origin, Quota},
    limiter::{Claims, Grant, Nanos, Rank},
    metrics::Count,
};

type Reply = oneshot::Sender<Result<Permit, Refusal>>;

pub struct Engine {
    host: Host,
    rules: ArcSwap<Rules>,
    state: Mutex<State>,
    /// Tells [`Self::run_timers`] of a deadline before the one that it sleeps for.
    earlier_deadline: Notify,
    grants_wanted: Notify,
    ledger_needed: Notify,
    /// What replies have shown each origin to be.
    vendors: ArcSwap<foldhash::HashMap<Origin, vendor::Known>>,
    /// How many pauses there have been, so that a call can see without the lock that none is new.
    pauses: AtomicU64,
    pauses_changed: Notify,
    /// The budgets whose pauses a probe has ended, until other nodes are told.
    lifted: Mutex<Vec<Arc<str>>>,
    last_matches: Mutex<LastMatches>,
    clock: Clock,
}

struct State {
    gates: Gates<Reply>,
    alarm: Option<Nanos>,
    /// When a node's shares lapse, unless the ledger has answered again.
    lease_ends: Nanos,
    closed: bool,
}

/// The calls to one origin.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub in_flight: u64,
    pub waiting: u64,
}

/// Where the rules run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// A replay, or a user's own process: flow rules only, in memory only.
    Embedded,
    /// It also caps sockets, learns vendors' budgets and commits long windows.
    Server,
    /// One of several servers, with a share of each limit.
    Node,
}

impl Engine {
    pub fn new(host: Host) -> Self {
        Self {
            state: Mutex::new(State {
                gates: Gates::new(host),
                alarm: None,
                lease_ends: Nanos::MAX,
                closed: false,
            }),
            host,
            rules: ArcSwap::default(),
            earlier_deadline: Notify::new(),
            grants_wanted: Notify::new(),
            ledger_needed: Notify::new(),
            vendors: ArcSwap::default(),
            pauses: 0.into(),
            pauses_changed: Notify::new(),
            lifted: Mutex::default(),
            last_matches: Mutex::default(),
            clock: Clock::start(),
        }
    }

    pub fn rules(&self) -> Guard<Arc<Rules>> {
        self.rules.load()
    }

    /// Puts rules in force, for waiting calls too.
    pub fn install(self: &Arc<Self>, rules: Arc<Rules>) {
        self.update(|state, now| state.gates.install(rules.clone(), now));
        self.keep_last_matches(&self.rules.swap(rules));
    }

    /// Waits for all of the call's gates, and says how long that took. Dropping the future leaves
    /// every queue. With a `tab`, a call that need not wait is taken as started.
    pub async fn admit(
        self: &Arc<Self>,
        call: &Call,
        matched: &Matched,
        tab: Option<(&Arc<Tab>, &Arc<Count>)>,
    ) -> (Result<Permit, Refusal>, Duration) {
        let (mut answer, mut claims) = (None, Claims::new());
        let reply = || {
            let (reply, receiver) = oneshot::channel();
            answer = Some(receiver);
            reply
        };
        let (entry, now) = self.update(|State { gates, closed, .. }, now| {
            if *closed {
                return (Entry::Decided(Err(Refusal::Stopping)), now);
            }
            let entry = gates.enter((call, matched), &mut claims, now, reply);
            if let (Entry::Decided(Ok(())), Some(tab)) = (&entry, tab) {
                gates.start(tab, matched, &mut claims, now);
            }
            (entry, now)
        });
        let (rank, answer) = match (entry, answer) {
            (Entry::Decided(decision), _) => {
                return (
                    decision.map(|()| Permit::new(self, call, matched, claims, now)),
                    Duration::ZERO,
                );
            }
            (Entry::Waiting(rank), Some(answer)) => (rank, answer),
            (Entry::Waiting(_), None) => return (Err(Refusal::Stopping), Duration::ZERO),
        };
        let _queued = Queued { engine: self, rank };
        (answer.await.unwrap_or(Err(Refusal::Stopping)), self.clock.instant(now).elapsed())
    }

    /// Admits a call that has no patience, and spends its quota in the same step. There is a permit
    /// only if something stays held.
    pub fn start_now(
        self: &Arc<Self>,
        call: &Call,
        matched: &Matched,
        tab: (&Arc<Tab>, &Arc<Count>),
    ) -> Result<Option<Permit>, Refusal> {
        self.update(|State { gates, .. }, now| {
            let mut claims = Claims::new();
            match gates.enter((call, matched), &mut claims, now, || oneshot::channel().0) {
                Entry::Decided(decision) => decision?,
                Entry::Waiting(rank) => {
                    gates.admission.cancel(rank, now);
                    return Err(Refusal::Stopping);
                }
            }
            let holds = gates.start(tab, matched, &mut claims, now);
            Ok(holds.then(|| Permit::new(self, call, matched, claims, now)))
        })
    }

    /// For one kind of work. It starts closed.
    pub fn tab(&self) -> Arc<Tab> {
        Tab::new(self.clock).into()
    }

    /// Brings the counts of passed calls up to date.
    pub fn close_tabs(self: &Arc<Self>) {
        self.update(|state, now| state.gates.close_tabs(Nanos::MAX, now));
    }

    /// Refills windows and ends waits on time. Runs until dropped.
    pub async fn run_timers(self: Arc<Self>) {
        loop {
            let alarm = self.update(|state, now| {
                state.gates.admission.pump(now);
                state.alarm = state.gates.admission.next_deadline();
                state.alarm.map(|at| Duration::from_nanos(at.saturating_sub(now)))
            });
            let earlier = self.earlier_deadline.notified();
            match alarm {
                Some(delay) => drop(tokio::time::timeout(delay, earlier).await),
                None => earlier.await,
            }
        }
    }

    /// Refuses every waiter, and every call from now on.
    pub fn close(self: &Arc<Self>) {
        self.update(|state, now| {
            state.closed = true;
            let ranks: Vec<_> = state.gates.admission.waiters().map(|(rank, _)| rank).collect();
            // Last first, so that no waiter is admitted because one ahead of it has gone.
            ranks.into_iter().rev().for_each(|rank| state.gates.admission.cancel(rank, now));
        });
    }

    pub fn loads(self: &Arc<Self>) -> HashMap<Origin, Load> {
        self.update(|state, now| state.gates.loads(now))
    }

    pub fn rule_state(self: &Arc<Self>, flow_rule: &str) -> RuleState {
        self.update(|state, now| state.gates.state(flow_rule, now))
    }

    /// What each rate has spent, in Unix time, to keep across a restart.
    pub fn quotas(self: &Arc<Self>) -> Vec<Quota> {
        self.update(|state, now| state.gates.quotas(now, unix_nanos()))
    }

    pub async fn until_grants_wanted(&self) {
        self.grants_wanted.notified().await;
    }

    /// What to commit, in Unix time. With `all`, every long window is looked at.
    pub fn request_grants(self: &Arc<Self>, all: bool) -> Vec<Grant> {
        let (mut grants, now) =
            self.update(|state, now| (state.gates.admission.request_grants(all, now), now));
        let unix_now = unix_nanos();
        let times = grants.iter_mut().flat_map(|grant| {
            grant.quota.spent.iter_mut().map(|(at, _)| at).chain([&mut grant.quota.ends])
        });
        times.for_each(|at| *at = at.saturating_add(unix_now).saturating_sub(now));
        grants
    }

    pub fn receive_grants(self: &Arc<Self>, grants: &[Grant], are_on_disk: bool) {
        self.update(|state, now| state.gates.admission.receive_grants(grants, are_on_disk, now));
    }

    pub fn restore(self: &Arc<Self>, quotas: Vec<Quota>) {
        self.update(|state, now| state.gates.restore(quotas, now));
    }

    /// Unix time, on a clock that never goes back.
    pub fn now(&self) -> Nanos {
        self.clock.now()
    }

    /// Runs one step under the lock, then answers the waiters that it decided.
    #[inline]
    fn update<T>(self: &Arc<Self>, step: impl FnOnce(&mut State, Nanos) -> T) -> T {
        let mut state = self.state.lock();
        // Read under the lock, so that time never goes back between steps.
        let now = self.now();
        if now >= state.lease_ends {
            state.lease_ends = Nanos::MAX;
            state.gates.admission.lapse_shares(now);
        }
        state.gates.close_tabs(now, now);
        let result = step(&mut state, now);
        if !state.gates.admission.is_quiet() {
            self.follow_up(state, now);
        }
        result
    }

    fn follow_up(self: &Arc<Self>, mut state: MutexGuard<State>, now: Nanos) {
        state.gates.admission.pump(now);
        let decided = state.gates.admission.poll_decided();
        let deadline = state.gates.admission.next_deadline();
        if deadline.is_some_and(|at| state.alarm.is_none_or(|alarm| at < alarm)) {
            state.alarm = deadline;
            self.earlier_deadline.notify_one();
        }
        if state.gates.admission.wants_grants() {
            self.grants_wanted.notify_one();
        }
        if state.gates.admission.needs_ledger_now() {
            self.ledger_needed.notify_one();
        }
        drop(state);
        for (Ticket { call, matched, reply }, decision) in decided {
            // If the caller has just left, the permit is dropped here and gives everything back.
            let _ = reply.send(
                matched
                    .conclude(decision)
                    .map(|claims| Permit::new(self, &call, &matched, claims, now)),
            );
        }
    }
}

/// Takes a call out of the queues when its caller stops waiting.
struct Queued<'a> {
    engine: &'a Arc<Engine>,
    rank: Rank,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.engine.update(|state, now| state.gates.admission.cancel(self.rank, now));
    }
}
