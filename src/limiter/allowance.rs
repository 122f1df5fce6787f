//! A long window spends only what is already on disk as spent, a small grant at a time.

use super::{GateId, Nanos, rate::Rate};
use crate::config::{Quota, QuotaId};

/// A crash loses what is granted and unspent: at most this share of the limit.
const GRANTS_PER_LIMIT: u64 = 20;
/// Room that frees this soon is granted ahead, so that a call on a full window finds it ready.
const LOOK_AHEAD: Nanos = 2_000_000_000;
/// What is written is this fine, so it frees late by at most a two-hundredth of the window.
const SLICES: u64 = 200;

#[derive(Debug)]
pub(super) struct Allowance {
    pub id: QuotaId,
    credit: u64,
    /// When the credit lapses.
    until: Nanos,
    /// When a call last asked. A budget that nobody uses takes no grant, and loses none.
    asked: Option<Nanos>,
    /// Whether what is on disk is more, or less, than it should be.
    is_stale: bool,
    /// Whether it is on the list of gates to look at.
    pub is_listed: bool,
}

/// What to commit. Once it is on disk, its gate may spend more.
#[derive(Debug)]
pub struct Grant {
    pub quota: Quota,
    pub(super) gate: GateId,
    pub(super) more: u64,
    pub(super) until: Nanos,
}

impl Allowance {
    pub fn new(id: QuotaId) -> Self {
        Self { id, credit: 0, until: 0, asked: None, is_stale: false, is_listed: false }
    }

    fn credit(&self, now: Nanos) -> u64 {
        if now < self.until { self.credit } else { 0 }
    }

    pub fn ask(&mut self, now: Nanos) {
        self.asked = Some(now);
    }

    pub fn covers(&self, cost: u64, now: Nanos) -> bool {
        self.credit(now) >= cost
    }

    pub fn is_low(&self, rate: &Rate, now: Nanos) -> bool {
        self.is_stale || 2 * self.credit(now) <= grant_size(rate)
    }

    /// A call that is only counted cannot be made to wait, so it is written just after.
    pub fn take(&mut self, cost: u64, now: Nanos) {
        self.is_stale |= !self.covers(cost, now);
        self.credit = self.credit.saturating_sub(cost);
    }

    pub fn give_back(&mut self, cost: u64) {
        self.credit += cost;
    }

    /// After an edit, which may have made the grant too large a share.
    pub fn shrink(&mut self, rate: &Rate) {
        self.is_stale |= self.credit > grant_size(rate);
        self.credit = self.credit.min(grant_size(rate));
    }

    /// `held` is admitted and unwritten; `wanted` is what the first waiter needs.
    pub fn request(
        &mut self,
        gate: GateId,
        rate: &mut Rate,
        held: u64,
        wanted: u64,
        now: Nanos,
    ) -> Option<Grant> {
        let per = rate.whole().per;
        if self.asked.is_none_or(|asked| now >= asked + per) {
            return None;
        }
        self.credit = self.credit(now);
        let free = rate.free_by(now + LOOK_AHEAD, now).saturating_sub(held);
        let more = grant_size(rate).min(free).max(wanted.min(free)).saturating_sub(self.credit);
        let is_short = more > 0 && (self.is_low(rate, now) || self.credit < wanted);
        let is_lapsing = self.credit > 0 && now + per / 2 >= self.until;
        if !(is_short || is_lapsing || std::mem::take(&mut self.is_stale)) {
            return None;
        }
        let history = rate.history(now);
        let slices =
            history.chunk_by(|one, next| one.at / (per / SLICES) == next.at / (per / SLICES));
        let mut spent: Vec<_> = slices
            .map(|slice| (slice[slice.len() - 1].at, slice.iter().map(|spent| spent.calls).sum()))
            .collect();
        // Its expiry leaves time to write a call that is admitted at the last moment.
        let (until, expiry) = (now + per, now + 2 * per);
        spent.push((expiry, held + self.credit + more));
        self.is_stale = false;
        Some(Grant {
            quota: Quota {
                id: self.id.clone(),
                node: String::new(),
                spent,
                ends: expiry.saturating_add(rate.memory()),
            },
            gate,
            more,
            until,
        })
    }

    pub fn receive(&mut self, grant: &Grant, is_on_disk: bool) {
        match is_on_disk {
            true => (self.credit, self.until) = (self.credit + grant.more, grant.until),
            false => self.is_stale = true,
        }
    }
}

fn grant_size(rate: &Rate) -> u64 {
    (rate.whole().limit / GRANTS_PER_LIMIT).max(1)
}
