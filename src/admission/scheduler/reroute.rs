//! Gives waiters new claims, after an edit or after a reply has shown another vendor budget.

use std::ops::Bound;

use super::{BATCH, Blocked, Claims, Rank, Scheduler};
use crate::limiter::Instant;

/// Which waiters' claims are out of date. A waiter's are if it has an older `version`.
#[derive(Default)]
pub(super) struct StaleClaims {
    pub version: u64,
    /// The waiters that the pump could not decide, which are refreshed first.
    pub skipped: Vec<Rank>,
    scan: Option<Scan>,
}

/// One pass over all waiters, with the version at its start.
struct Scan {
    after: Option<Rank>,
    version: u64,
}

impl StaleClaims {
    pub fn is_empty(&self) -> bool {
        self.scan.is_none() && self.skipped.is_empty()
    }
}

impl<W> Scheduler<W> {
    /// Asks for the claims of a batch of waiters anew, starting behind the rank `after`. Gives the
    /// rank to go on from, or `None` once all are done.
    pub fn reroute(
        &mut self,
        after: Option<Rank>,
        now: Instant,
        mut claims_of: impl FnMut(&mut Self, &mut W) -> Result<Claims, Blocked>,
    ) -> Option<Rank> {
        let ranks = self.batch_after(after);
        for &rank in &ranks {
            let Some(mut waiter) = self.waiters.remove(&rank) else { continue };
            let claims = claims_of(self, &mut waiter.ticket);
            self.waiters.insert(rank, waiter);
            match claims {
                Ok(claims) => self.set_claims(rank, claims, now),
                Err(blocked) => self.decide(rank, Err(blocked), now),
            }
        }
        ranks.last().copied().filter(|_| ranks.len() == BATCH)
    }

    /// Says that the waiters' claims may be out of date. No waiter is decided until
    /// [`Self::refresh_claims`] has seen it.
    pub fn invalidate_claims(&mut self) {
        self.stale.version += 1;
        if self.stale.scan.is_none() && !self.waiters.is_empty() {
            self.stale.scan = Some(Scan { after: None, version: self.stale.version });
        }
    }

    /// Replaces the claims that have `tag`, for the waiters that the pump has skipped and a batch
    /// of the others.
    pub fn refresh_claims(&mut self, tag: u32, now: Instant, claims_of: impl Fn(&W) -> Claims) {
        let mut ranks = std::mem::take(&mut self.stale.skipped);
        self.candidates.extend(ranks.iter().filter(|rank| self.waiters.contains_key(rank)));
        if let Some(scan) = self.stale.scan.take() {
            let batch = self.batch_after(scan.after);
            let version = self.stale.version;
            if batch.len() == BATCH {
                self.stale.scan = Some(Scan { after: batch.last().copied(), ..scan });
            } else if scan.version != version {
                // A scan is finished before the next begins, or the last waiters could starve.
                self.stale.scan = Some(Scan { after: None, version });
            }
            ranks.extend(batch);
        }
        for rank in ranks {
            let Some(waiter) = self.waiters.get_mut(&rank) else { continue };
            waiter.claims_version = self.stale.version;
            let mut claims = claims_of(&waiter.ticket);
            let old = waiter.claims.iter().filter(|claim| claim.tag == tag);
            if old.map(|claim| claim.gate).ne(claims.iter().map(|claim| claim.gate)) {
                claims.extend(waiter.claims.iter().filter(|claim| claim.tag != tag).copied());
                self.set_claims(rank, claims, now);
            }
        }
    }

    fn batch_after(&self, after: Option<Rank>) -> Vec<Rank> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.waiters.range((start, Bound::Unbounded)).map(|(rank, _)| *rank).take(BATCH).collect()
    }

    /// The waiter keeps its rank, and its deadline at each gate that it still needs.
    fn set_claims(&mut self, rank: Rank, mut claims: Claims, now: Instant) {
        let moment = self.moment(now);
        for claim in &mut claims {
            if let Some(gate) = self.gates.get_mut(claim.gate) {
                gate.price(claim, moment);
            }
        }
        let Some(waiter) = self.waiters.get_mut(&rank) else { return };
        let caller = waiter.caller;
        let old_claims = std::mem::replace(&mut waiter.claims, claims.clone());
        let old_places = std::mem::take(&mut waiter.places);
        waiter.parked_at = None;
        self.count_claimant(&claims, 1);
        self.count_claimant(&old_claims, -1);
        for place in old_places {
            self.dequeue(rank, caller, place, now);
            if let Some(claim) = claims.iter().find(|it| it.gate == place.gate && it.can_block())
                && let Some(waiter) = self.waiters.get_mut(&rank)
            {
                waiter.places.push(place);
                self.insert_place(rank, caller, claim, place);
            }
        }
        self.candidates.insert(rank);
    }
}
