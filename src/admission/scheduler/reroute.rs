//! Gives waiters new claims, after an edit or after a reply has shown another vendor budget.

use std::ops::Bound;

use super::{BATCH, Blocked, Claims, Rank, Scheduler};
use crate::limiter::Instant;

impl<W> Scheduler<W> {
    /// Asks for the claims of a batch of waiters anew, starting behind the rank `after`. Gives the
    /// rank to go on from, or `None` once all are done.
    pub fn reroute(
        &mut self,
        after: Option<Rank>,
        now: Instant,
        mut claims_of: impl FnMut(&mut Self, &mut W) -> Result<Claims, Blocked>,
    ) -> Option<Rank> {
        let rest =
            self.waiters.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let ranks: Vec<_> = rest.map(|(rank, _)| *rank).take(BATCH).collect();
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

    /// Replaces the claims that have `tag`, for the waiters for which `claims_of` has others.
    pub fn replace_claims(
        &mut self,
        tag: u32,
        now: Instant,
        mut claims_of: impl FnMut(&W) -> Option<Claims>,
    ) {
        let changed = self.waiters.iter().filter_map(|(rank, waiter)| {
            let mut claims = claims_of(&waiter.ticket)?;
            let old = waiter.claims.iter().filter(|claim| claim.tag == tag);
            if old.map(|claim| claim.gate).eq(claims.iter().map(|claim| claim.gate)) {
                return None;
            }
            claims.extend(waiter.claims.iter().filter(|claim| claim.tag != tag).copied());
            Some((*rank, claims))
        });
        for (rank, claims) in changed.collect::<Vec<_>>() {
            self.set_claims(rank, claims, now);
        }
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
