//! One node's part of a limit that several nodes hold together.
//!
//! A unit of a limit is in use while a call holds it or, for a rate, for `per` after the write; a
//! bucket's, until its part of the burst has refilled. A node uses only units that the ledger counts as its own, and gives back only unused ones, so the
//! nodes together never pass the limit.

use std::sync::Arc;

use super::{GateId, Nanos};
use crate::config::{Origin, QuotaId};

const MS: Nanos = 1_000_000;
/// How long other nodes get to hand back what they do not use, before a call is told there is no room.
const HANDOVER: Nanos = 250 * MS;
/// How long the ledger's word that there is no more stays good.
const REFUSAL_LASTS: Nanos = 1000 * MS;
/// The ledger forgets what nobody has mentioned for ten times as long.
const REFRESH: Nanos = 60_000 * MS;

/// What a limit is called in the ledger.
#[derive(Clone, Debug)]
pub struct Shared {
    pub name: Arc<str>,
    /// For a cap on sockets, which idle and closing ones also use.
    pub origin: Option<Origin>,
}

#[derive(Debug)]
pub(super) struct Share {
    shared: Shared,
    pub whole: u64,
    /// What this node may use.
    pub granted: u64,
    /// What the ledger counts as this node's: more than `granted` while some is still in use.
    holding: u64,
    /// The most that was in use or waited for since the last report, and what that report asked for.
    peak: u64,
    need: u64,
    /// The largest cost that found no room since the last report.
    starved: u64,
    /// Whether the ledger wants a new report.
    is_asked: bool,
    /// Since when the ledger has given less than the need.
    short_since: Option<Nanos>,
    reported: Nanos,
    used: Nanos,
}

/// What a node tells the ledger of one limit.
#[derive(Debug)]
pub struct ShareReport {
    pub gate: GateId,
    pub shared: Shared,
    pub limit: u64,
    pub granted: u64,
    /// What it may be using, and so cannot give up yet.
    pub holding: u64,
    /// `None` if it has no more use for the limit.
    pub need: Option<u64>,
    /// A smaller share would be of no use.
    pub least: u64,
    /// How long a unit stays in use after its call was written.
    pub per: Nanos,
    /// For a long window, whose past spending is in the database.
    pub quota: Option<QuotaId>,
}

#[derive(Clone, Copy, Debug)]
pub struct ShareAnswer {
    pub granted: u64,
    pub holding: u64,
    pub more: More,
}

/// Whether a node that got less than it needs can hope for more at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum More {
    /// If other nodes turn out not to be using theirs.
    Perhaps,
    /// Once all nodes have reported.
    Soon,
    No,
}

impl Share {
    pub fn new(shared: Shared, whole: u64) -> Self {
        Self {
            shared,
            whole,
            granted: 0,
            holding: 0,
            peak: 0,
            need: 0,
            starved: 0,
            is_asked: false,
            short_since: None,
            reported: 0,
            used: 0,
        }
    }

    pub fn edit(&mut self, whole: u64) {
        self.is_asked |= whole != self.whole;
        (self.whole, self.granted) = (whole, self.granted.min(whole));
    }

    pub fn ask(&mut self) {
        self.is_asked = true;
    }

    /// Nothing may be used until the ledger has answered again.
    pub fn lapse(&mut self) {
        (self.granted, self.short_since, self.is_asked, self.reported) = (0, None, true, 0);
    }

    pub fn note_demand(&mut self, demand: u64, now: Nanos) {
        (self.peak, self.used) = (self.peak.max(demand), now);
    }

    /// A call has found no room. True if the ledger may well have some for it.
    pub fn starve(&mut self, cost: u64, now: Nanos) -> bool {
        if self.granted < self.whole {
            self.starved = self.starved.max(cost).max(1);
        }
        self.granted < self.whole && !self.is_capped(now)
    }

    fn is_capped(&self, now: Nanos) -> bool {
        self.short_since.is_some_and(|since| now >= since + HANDOVER)
            && now < self.reported + REFUSAL_LASTS
    }

    fn wants_more(&self) -> bool {
        self.starved > 0 || (self.granted < self.whole && 4 * self.peak > 3 * self.granted)
    }

    /// Whether it may have something to report without another call coming.
    pub fn is_unsettled(&self) -> bool {
        self.is_asked || self.wants_more() || self.holding > self.granted
    }

    /// Whether a call waits for the ledger's first word, and not for a later look.
    pub fn is_urgent(&self) -> bool {
        self.starved > 0 && self.short_since.is_none()
    }

    pub fn is_released(&self) -> bool {
        self.holding == 0 && !self.is_unsettled()
    }

    /// `in_use` and `waiting` are as of now. It is kept for `keep` after its last call.
    pub fn report(
        &mut self,
        gate: GateId,
        in_use: u64,
        waiting: u64,
        keep: Nanos,
        now: Nanos,
    ) -> Option<ShareReport> {
        let (since, is_over) = (now - self.reported, waiting == 0 && now >= self.used + keep);
        let is_due = self.is_urgent()
            || (since >= 40 * MS
                && (self.holding > self.granted.max(in_use)
                    || (self.starved > 0 && !self.is_capped(now))))
            || (since >= 100 * MS && (self.is_asked || self.wants_more()))
            || (is_over && self.granted > 0)
            || (since >= REFRESH && self.holding > 0);
        if !is_due {
            return None;
        }
        let least = self.starved.clamp(1, self.whole.max(1));
        let demand = self.peak.max(in_use + waiting).max(self.starved);
        self.need = if self.starved > 0 {
            2 * demand.max(self.granted) + 1
        } else {
            demand.max(self.need / 2)
        }
        .min(self.whole);
        self.short_since = self.short_since.filter(|_| since < REFUSAL_LASTS);
        (self.peak, self.starved, self.is_asked, self.reported) = (0, 0, false, now);
        if is_over {
            (self.granted, self.need) = (0, 0);
        }
        let (shared, holding, need) =
            (self.shared.clone(), self.granted.max(in_use), (!is_over).then_some(self.need));
        Some(ShareReport {
            gate,
            shared,
            limit: self.whole,
            granted: self.granted,
            holding,
            need,
            least,
            per: 0,
            quota: None,
        })
    }

    pub fn receive(&mut self, ShareAnswer { granted, holding, more }: ShareAnswer, now: Nanos) {
        (self.granted, self.holding) = (granted.min(self.whole), holding);
        self.is_asked |= more == More::Soon;
        self.short_since = match more {
            _ if granted >= self.need && more != More::No => None,
            More::Perhaps => self.short_since.or(Some(now)),
            More::Soon => Some(now),
            More::No => Some(now.saturating_sub(HANDOVER)),
        };
    }

    pub fn holding(&self) -> u64 {
        self.holding
    }

    pub fn is_for_sockets(&self) -> bool {
        self.shared.origin.is_some()
    }
}
