//! Carries a node's reports to the ledger and its answers back, and answers in its place when
//! Redis is away.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{estate::Estate, stakes};
use crate::{
    app::{Services, StartError},
    cluster::{Entry, Ledger, Reply},
    limiter::{GateId, More, Nanos, ShareAnswer, ShareReport},
};

const TICK: Duration = Duration::from_millis(50);
const LOOK_AT_ALL: Duration = Duration::from_secs(1);
/// Well within the five seconds after which the ledger takes a silent node for dead.
const LEASE: Duration = Duration::from_secs(3);
/// Without Redis, a node shrinks to its even part at once, and grows to it once the others have shrunk.
const GROW_AFTER: Duration = Duration::from_secs(2);
/// Longer than a dead node keeps its seat at the database.
const FIND_OTHERS: Duration = Duration::from_secs(8);
/// Redis serves nobody else while it settles a batch.
const BATCH: usize = 500;

pub struct Sharing {
    services: Arc<Services>,
    ledger: Ledger,
    /// The living nodes, as the ledger last named them.
    nodes: watch::Sender<Vec<String>>,
    estate: Arc<Mutex<Estate>>,
    /// Which gate the ledger means by a name.
    gates: HashMap<Arc<str>, GateId>,
    /// The names that it has asked about, and that no gate has.
    unknown: Vec<String>,
    away_since: Option<Instant>,
}

impl Sharing {
    /// Returns once this node can be granted shares.
    pub async fn join(services: Arc<Services>, mut ledger: Ledger) -> Result<Self, StartError> {
        let gives_up = Instant::now() + FIND_OTHERS;
        let nodes = loop {
            let reply = ledger.report(&[], &[], false).await?;
            // Two ledgers would each hand out the whole of every limit.
            let is_apart = reply.nodes.len() < services.store.seated_nodes().await?;
            if is_apart && Instant::now() >= gives_up {
                return Err(StartError::OtherRedis);
            } else if !is_apart && !reply.is_settling {
                break reply.nodes;
            }
            tokio::time::sleep(TICK).await;
        };
        let mut estate = Estate::default();
        estate.update(nodes.clone(), services.store.load_quotas().await?);
        Ok(Self {
            services,
            ledger,
            nodes: watch::Sender::new(nodes),
            estate: Arc::new(estate.into()),
            gates: HashMap::new(),
            unknown: Vec::new(),
            away_since: None,
        })
    }

    /// Reads the estate again whenever a node comes or goes, or a rule may have started afresh.
    pub fn keep_estate(&self) -> impl Future<Output = ()> + use<> {
        let (services, estate, mut nodes) =
            (self.services.clone(), self.estate.clone(), self.nodes.subscribe());
        async move {
            let mut changes = services.control.subscribe();
            while tokio::select! { changed = nodes.changed() => changed, changed = changes.changed() => changed }.is_ok() {
                let living = nodes.borrow_and_update().clone();
                match services.store.load_quotas().await {
                    Ok(quotas) => estate.lock().update(living, quotas),
                    Err(_) => {
                        tokio::time::sleep(LOOK_AT_ALL).await;
                        nodes.mark_changed();
                    }
                }
            }
        }
    }

    /// Runs until told to stop, then hands back all that is not in use.
    pub async fn run(mut self, mut stop: tokio::sync::oneshot::Receiver<()>) {
        let (engine, mut next_look) = (self.services.engine.clone(), Instant::now());
        loop {
            tokio::select! {
                _ = tokio::time::timeout(TICK, engine.until_ledger_needed()) => {}
                _ = &mut stop => break,
            }
            let all = Instant::now() >= next_look;
            if all {
                next_look = Instant::now() + LOOK_AT_ALL;
            }
            let peers = self.nodes.borrow().len().saturating_sub(1) as u32;
            let ledger = self.away_since.is_none().then_some(&mut self.ledger);
            stakes::renew(&engine, ledger, peers).await;
            self.exchange(engine.report_shares(all), false).await;
        }
        // The sockets went with the gateway's threads.
        let last =
            engine.give_up_shares().into_iter().map(|report| ShareReport { need: None, ..report });
        self.exchange(last.collect(), true).await;
    }

    async fn exchange(&mut self, mut reports: Vec<ShareReport>, leaves: bool) {
        for report in &mut reports {
            if let Some(origin) = &report.shared.origin {
                report.holding = self.services.pool.set_share(origin, report.holding);
            }
            match report.need.is_none() && report.holding == 0 {
                true => self.gates.remove(&report.shared.name),
                false => self.gates.insert(report.shared.name.clone(), report.gate),
            };
        }
        let batches = reports.len().div_ceil(BATCH).max(1);
        for batch in 0..batches {
            let reports = &reports[batch * BATCH..reports.len().min((batch + 1) * BATCH)];
            let (mut entries, counted) = self.entries(reports);
            let unknown = self.unknown.drain(..).filter(|name| !self.gates.contains_key(&**name));
            entries.extend(unknown.map(|name| Entry::disowning(name.into())));
            let sent = self.services.engine.now();
            // While Redis is away, waiting calls are answered first: asking it may take long.
            if self.away_since.is_some() {
                self.answer_alone(reports, &entries);
            }
            let entries = if self.away_since.is_some() { &[] } else { &entries[..] };
            match self.ledger.report(entries, &counted, leaves && batch + 1 == batches).await {
                Ok(reply) => self.hear(reports, reply, sent),
                Err(error) if self.away_since.is_none() => {
                    tracing::error!(%error, "Redis is away; this node keeps to its share");
                    self.set_away(Some(Instant::now()));
                    self.answer_alone(reports, entries);
                }
                Err(_) => {}
            }
        }
    }

    fn entries(&self, reports: &[ShareReport]) -> (Vec<Entry>, Vec<String>) {
        let estate = self.estate.lock();
        let entry = |report: &ShareReport| Entry {
            name: report.shared.name.clone(),
            limit: report.limit.saturating_sub(
                report.quota.as_ref().map_or(0, |quota| estate.spent(quota, report.per)),
            ),
            holding: report.holding,
            need: report.need.map_or(-1, |need| need as i64),
            least: report.least,
            linger_ms: if report.quota.is_some() { 0 } else { report.per / 1_000_000 },
            durable: report.quota.is_some(),
        };
        let is_needed = reports.iter().any(|report| report.quota.is_some());
        (
            reports.iter().map(entry).collect(),
            if is_needed { estate.living.clone() } else { Vec::new() },
        )
    }

    fn hear(&mut self, reports: &[ShareReport], reply: Reply, sent: Nanos) {
        self.apply(reports, reply.answers, sent);
        if self.away_since.is_some() {
            tracing::info!("Redis is back");
            self.set_away(None);
        } else if reply.is_new {
            self.services.engine.ask_shares(None);
        }
        let asked: Vec<_> =
            reply.asks.iter().filter_map(|name| self.gates.get(&**name).copied()).collect();
        self.services.engine.ask_shares(Some(&asked));
        self.unknown =
            reply.asks.into_iter().filter(|name| !self.gates.contains_key(&**name)).collect();
        // Until the estate has been read again, a newcomer's spending is the ledger's to count.
        let mut estate = self.estate.lock();
        let newcomers: Vec<_> =
            reply.nodes.iter().filter(|node| !estate.living.contains(node)).cloned().collect();
        estate.living.extend(newcomers);
        // While the ledger settles, a node that has yet to report again is not gone.
        self.nodes.send_if_modified(|nodes| {
            let is_stale = *nodes != reply.nodes || estate.living.len() > reply.nodes.len();
            !reply.is_settling && is_stale && {
                *nodes = reply.nodes;
                true
            }
        });
    }

    fn set_away(&mut self, since: Option<Instant>) {
        self.away_since = since;
        self.services.node.is_without_redis.store(since.is_some(), Relaxed);
        self.services.engine.ask_shares(None);
    }

    fn answer_alone(&self, reports: &[ShareReport], entries: &[Entry]) {
        let nodes = self.nodes.borrow().clone();
        let (count, place) = (
            nodes.len().max(1) as u64,
            nodes.iter().position(|node| *node == self.services.node.id).unwrap_or(0) as u64,
        );
        let may_grow = self.away_since.is_some_and(|since| since.elapsed() >= GROW_AFTER);
        let answer = |(report, entry): (&ShareReport, &Entry)| {
            // What does not divide evenly goes to other nodes for other limits.
            let turn = (place + u64::from(entry.name.bytes().fold(0u8, u8::wrapping_add))) % count;
            let even = entry.limit / count + u64::from(turn < entry.limit % count);
            let granted = match report.need {
                None => 0,
                // Others may have spent most of a long window, so what the ledger last said stands.
                Some(_) if entry.durable => report.granted,
                Some(_) if may_grow => even,
                Some(_) => even.min(report.granted),
            };
            ShareAnswer {
                granted,
                holding: granted.max(report.holding),
                more: if may_grow { More::No } else { More::Soon },
            }
        };
        self.apply(
            reports,
            reports.iter().zip(entries).map(answer).collect(),
            self.services.engine.now(),
        );
    }

    fn apply(&self, reports: &[ShareReport], answers: Vec<ShareAnswer>, sent: Nanos) {
        // The pool grows before admission does, and shrinks after it, at the next report.
        for (report, answer) in reports.iter().zip(&answers) {
            if let Some(origin) =
                report.shared.origin.as_ref().filter(|_| answer.granted > report.granted)
            {
                self.services.pool.set_share(origin, answer.holding);
            }
        }
        self.services.engine.receive_shares(
            reports.iter().map(|report| report.gate).zip(answers),
            sent,
            LEASE,
        );
    }
}
