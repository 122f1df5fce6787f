//! Which nodes may still be using their shares, whether this one may, and which coordinator is in use.
//!
//! A node's leases hold for [`VALID_FOR`] after it sent a request that Redis or its PostgreSQL
//! session answered. Another node marks it as ended only once both have been silent for the longer
//! [`LEASE`], by that node's own clock. So a node has stopped before its shares pass to others.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    pages::{Page, Record, Reply},
    voters::Voters,
};
use crate::{
    admission::lease::Validity,
    limiter::{Duration, Instant},
    store::{NodeRow, WitnessReply, WitnessRequest},
};

pub const VALID_FOR: Duration = Duration::from_secs(2);
/// The second beyond [`VALID_FOR`] covers clocks that run apart, and calls that are being written.
pub const LEASE: Duration = Duration::from_secs(3);
/// A node with no new heartbeat for this long has no say in how limits are divided.
const SILENT_AFTER: Duration = Duration::from_millis(1500);
const WITNESS_INTERVAL: Duration = Duration::from_millis(500);
/// A record is taken for that of a node that ended long ago only once it is this much older than
/// the list of nodes that lacks it.
const UNLISTED_AFTER: Duration = Duration::from_secs(60);
/// How long Redis must have failed before a node asks for PostgreSQL in its place, and how long it
/// must have worked again before the node stops asking.
const FALL_BACK_AFTER: Duration = Duration::from_millis(500);
const RETURN_AFTER: Duration = Duration::from_secs(2);

/// What can be said of the node that wrote a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Live,
    /// It may be using all that it holds, and will not return any.
    Silent,
    /// It has admitted nothing since.
    Ended(Instant),
}

/// Another node, as the witness last listed it.
struct Listed {
    row: NodeRow,
    /// When this node first saw that session gone.
    gone_since: Option<Instant>,
    ended_at: Option<Instant>,
}

/// What this node has seen of the coordinator's present epoch.
struct Epoch {
    number: u64,
    first_seen: Instant,
    heartbeats: BTreeMap<Arc<str>, Heartbeats>,
    /// When the call that last read the heartbeats was sent.
    read_at: Instant,
    /// Once it is settled: when the last node ended whose shares this epoch has never known.
    settled: Option<Option<Instant>>,
}

/// What this node has seen of another's heartbeats in one epoch.
struct Heartbeats {
    first_seen: Instant,
    latest: u64,
    latest_seen: Instant,
    /// That node was still using Redis at this time.
    in_redis_at: Option<Instant>,
}

/// One node's view of the others.
///
/// It asks the witness through [`poll_witness`](Self::poll_witness) and
/// [`handle_witness`](Self::handle_witness), and is shown every reply of the coordinator.
pub struct Membership {
    pub id: Arc<str>,
    pub session: u64,
    pub mode: u64,
    validity: Validity,
    /// After a lapse, other nodes may have marked this one as ended. Only the witness can undo that.
    is_suspended: bool,
    listed: BTreeMap<Arc<str>, Listed>,
    /// When the request that gave `listed` was sent.
    listed_at: Instant,
    epoch: Option<Epoch>,
    /// Its voters as the witness is known to have them, and as it was last sent them. Either may be
    /// stored, so it needs a quorum of both.
    voters: [Voters; 2],
    /// The nodes to mark as ended, with their sessions, and the mode in which they were silent.
    to_end: (Vec<(Arc<str>, u64)>, u64),
    witness_sent: Option<Instant>,
    next_witness: Instant,
    /// Whether Redis answers, and since when.
    redis: (bool, Instant),
    wants_fallback: bool,
}

impl Membership {
    pub fn new(id: Arc<str>) -> Self {
        Self {
            id,
            session: 0,
            mode: 0,
            validity: Validity::default(),
            is_suspended: true,
            listed: BTreeMap::new(),
            listed_at: Instant::ZERO,
            epoch: None,
            voters: Default::default(),
            to_end: (Vec::new(), 0),
            witness_sent: None,
            next_witness: Instant::ZERO,
            redis: (true, Instant::ZERO),
            wants_fallback: false,
        }
    }

    pub fn validity(&self) -> Validity {
        self.validity
    }

    pub fn epoch(&self) -> Option<u64> {
        self.epoch.as_ref().map(|epoch| epoch.number)
    }

    /// When its leases lapse, if nothing renews them.
    pub fn lapses_at(&self) -> Option<Instant> {
        (!self.is_suspended).then_some(self.validity.until)
    }

    pub fn expire(&mut self) {
        self.validity.until = Instant::ZERO;
    }

    /// True, once, when its leases have lapsed.
    pub fn check_lapse(&mut self, now: Instant) -> bool {
        let has_lapsed = self.lapses_at().is_some_and(|at| now >= at);
        if has_lapsed {
            self.validity.term += 1;
            self.is_suspended = true;
            self.next_witness = now;
        }
        has_lapsed
    }

    /// [`Self::check_lapse`] comes first, so that no late answer hides a lapse.
    pub fn renew(&mut self, sent: Instant) {
        if !self.is_suspended {
            self.validity.until = self.validity.until.max(sent + VALID_FOR);
        }
    }

    /// For a heartbeat that Redis has stored, after [`Self::handle_members`].
    pub fn renew_by_redis(&mut self, sent: Instant) {
        let in_redis_at = |node: &str| self.epoch.as_ref()?.heartbeats.get(node)?.in_redis_at;
        let quorums = self.voters.iter().map(|voters| voters.half_until(in_redis_at));
        if let Some(until) = quorums.min().flatten() {
            self.renew(sent.min(until));
        }
    }

    pub fn set_redis_reachable(&mut self, is_reachable: bool, now: Instant) {
        if self.redis.0 != is_reachable {
            self.redis = (is_reachable, now);
        }
        let delay = if is_reachable { RETURN_AFTER } else { FALL_BACK_AFTER };
        if self.wants_fallback == is_reachable && now >= self.redis.1 + delay {
            self.wants_fallback = !is_reachable;
            self.next_witness = now;
        }
    }

    pub fn next_witness_at(&self) -> Option<Instant> {
        self.witness_sent.is_none().then_some(self.next_witness)
    }

    pub fn poll_witness(&mut self, now: Instant) -> Option<WitnessRequest> {
        self.next_witness_at().filter(|at| *at <= now)?;
        self.witness_sent = Some(now);
        self.next_witness = now + WITNESS_INTERVAL;
        let asks = |it: &Listed| it.row.wants_fallback && it.row.is_connected;
        let needs_fallback = self.wants_fallback || self.listed.values().any(asks);
        // Before its first reply it knows neither the mode nor the other nodes.
        let switches = self.session > 0 && needs_fallback != is_fallback(self.mode);
        let (ended, ended_in_mode) = std::mem::take(&mut self.to_end);
        let mode = self.mode + u64::from(switches);
        let running = self.listed.values().filter(|it| it.ended_at.is_none());
        let voters = Vec::from_iter(running.map(|it| it.row.node.clone()));
        self.voters[1] = Voters(voters.clone());
        let wants_fallback = self.wants_fallback;
        Some(WitnessRequest { wants_fallback, voters, mode, ended, ended_in_mode })
    }

    /// `None` is a request that failed.
    pub fn handle_witness(&mut self, reply: Option<WitnessReply>, now: Instant) {
        let Some((sent, reply)) = self.witness_sent.take().zip(reply) else { return };
        self.session = reply.session;
        self.mode = self.mode.max(reply.mode);
        self.is_suspended = false;
        self.voters[0] = self.voters[1].clone();
        self.renew(sent);
        self.listed_at = sent;
        let mut before = std::mem::take(&mut self.listed);
        for row in reply.nodes.into_iter().filter(|row| row.node != self.id) {
            let known = before.remove(&row.node).filter(|it| it.row.session == row.session);
            let (gone_since, ended_at) =
                known.map_or((None, None), |it| (it.gone_since, it.ended_at));
            let gone_since = (!row.is_connected).then(|| gone_since.unwrap_or(now));
            let ended_at = row.ended_ago.map(|ago| ended_at.unwrap_or(now - Duration::from(ago)));
            self.listed.insert(row.node.clone(), Listed { row, gone_since, ended_at });
        }
    }

    /// True if the reply is from an epoch that is new to this node.
    pub fn handle_epoch(&mut self, reply: &Reply, now: Instant) -> bool {
        self.mode = self.mode.max(reply.mode);
        if self.epoch() == Some(reply.epoch) {
            return false;
        }
        let number = reply.epoch;
        let heartbeats = BTreeMap::new();
        self.epoch =
            Some(Epoch { number, first_seen: now, heartbeats, read_at: now, settled: None });
        // Only a list that is newer than the epoch has every node that held shares before it.
        self.next_witness = now;
        true
    }

    /// Takes in the page of heartbeats, and gives the records to write on it.
    pub fn handle_members(
        &mut self,
        page: &Page,
        reply: &Reply,
        sent: Instant,
        now: Instant,
    ) -> Vec<(Arc<str>, Option<Record>)> {
        let mut writes = Vec::new();
        let unlisted_after = self.unlisted_after(now);
        let Some(epoch) = &mut self.epoch else { return writes };
        epoch.read_at = sent;
        epoch.heartbeats.retain(|node, _| page.records.contains_key(node));
        for (node, (written_ms, record)) in &page.records {
            let age = Duration::from_millis(reply.now_ms.saturating_sub(*written_ms));
            match record {
                Record::Member(_) if *node == self.id => {}
                Record::Member(_) if age > unlisted_after && !self.listed.contains_key(node) => {
                    writes.push((node.clone(), None));
                }
                Record::Member(member) => {
                    let known = epoch.heartbeats.get(node);
                    if known.is_some_and(|it| it.latest == member.beat) {
                        continue;
                    }
                    let since_ms = member.last_reply_ms.and_then(|at| reply.now_ms.checked_sub(at));
                    let seen = Heartbeats {
                        first_seen: known.map_or(now, |it| it.first_seen),
                        latest: member.beat,
                        latest_seen: now,
                        in_redis_at: since_ms.map(|ms| sent - Duration::from_millis(ms)),
                    };
                    epoch.heartbeats.insert(node.clone(), seen);
                }
                Record::Settled { lost_ago } => {
                    epoch.settled.get_or_insert(lost_ago.map(|ago| now - ago - age));
                }
                _ => {}
            }
        }

        let is_complete = |node: &Arc<str>| matches!(page.records.get(node), Some((_, Record::Member(it))) if it.is_complete);
        let unpublished = || self.listed.values().filter(|it| !is_complete(&it.row.node));
        if epoch.settled.is_none()
            && self.listed_at >= epoch.first_seen
            && is_complete(&self.id)
            && unpublished().all(|it| it.ended_at.is_some())
        {
            let lost_at = unpublished().filter_map(|it| it.ended_at).max();
            epoch.settled = Some(lost_at);
            let lost_ago = lost_at.map(|at| now - at);
            writes.push(("".into(), Some(Record::Settled { lost_ago })));
        }

        let in_epoch_since = |node: &str| match node == &*self.id {
            true => Some(epoch.first_seen),
            false => epoch.heartbeats.get(node).map(|it| it.first_seen),
        };
        let has_stopped = |it: &&Listed| {
            let last_beat = match epoch.heartbeats.get(&it.row.node) {
                Some(heartbeats) => Some(heartbeats.latest_seen),
                // It may have been renewing its leases in Redis, for as long as its voters let it.
                None if is_fallback(reply.mode) => {
                    Voters(it.row.voters.clone()).majority_since(in_epoch_since)
                }
                None => Some(epoch.first_seen),
            };
            let silent_since = it.gone_since.zip(last_beat).map(|(gone, beat)| gone.max(beat));
            it.ended_at.is_none() && silent_since.is_some_and(|since| sent >= since + LEASE)
        };
        let stopped = self.listed.values().filter(has_stopped);
        self.to_end =
            (stopped.map(|it| (it.row.node.clone(), it.row.session)).collect(), reply.mode);
        if !self.to_end.0.is_empty() {
            self.next_witness = self.next_witness.min(now + WITNESS_INTERVAL / 5);
        }
        writes
    }

    fn unlisted_after(&self, now: Instant) -> Duration {
        now - self.listed_at + UNLISTED_AFTER
    }

    /// For a record that `node` wrote `age` ago, under `session`.
    pub fn status(&self, node: &str, session: u64, age: Duration, now: Instant) -> Status {
        match self.listed.get(node) {
            Some(Listed { row, ended_at: Some(at), .. }) if session <= row.session => {
                Status::Ended(*at)
            }
            None if age > self.unlisted_after(now) => Status::Ended(Instant::ZERO),
            _ if self.is_silent_for(node, SILENT_AFTER) => Status::Silent,
            _ => Status::Live,
        }
    }

    fn is_silent_for(&self, node: &str, length: Duration) -> bool {
        self.epoch.as_ref().is_some_and(|epoch| {
            let listed = self.listed.contains_key(node).then_some(epoch.first_seen);
            let last_beat = epoch.heartbeats.get(node).map(|it| it.latest_seen).or(listed);
            last_beat.is_some_and(|at| epoch.read_at >= at + length)
        })
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    pub fn is_settled(&self) -> bool {
        self.epoch.as_ref().is_some_and(|epoch| epoch.settled.is_some())
    }

    /// Whether the coordinator knows of all that may count against a limit with this memory.
    pub fn knows_all_usage(&self, memory: Duration, now: Instant) -> bool {
        let settled = self.epoch.as_ref().and_then(|epoch| epoch.settled);
        settled.is_some_and(|lost_at| lost_at.is_none_or(|at| now >= at + memory))
    }

    /// How many other nodes have not ended.
    pub fn peers(&self) -> u32 {
        self.listed.values().filter(|it| it.ended_at.is_none()).count() as u32
    }

    /// The nodes that have a session but no heartbeat, such as frozen ones. They keep their shares.
    pub fn stalled_nodes(&self) -> Vec<Arc<str>> {
        let connected =
            self.listed.values().filter(|it| it.row.is_connected).map(|it| &it.row.node);
        connected.filter(|node| self.is_silent_for(node, LEASE)).cloned().collect()
    }
}

/// Whether PostgreSQL is the coordinator in this mode.
pub fn is_fallback(mode: u64) -> bool {
    mode % 2 == 1
}
