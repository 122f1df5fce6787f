//! Keeps the table of vendor budgets within its bounds, a few entries at a time.
//!
//! Each budget, and each account that has none, is queued by when it was last needed: its last
//! call, or the end of its hold. So idle entries come before holds. Expiry takes from the front of
//! the queue what has waited long enough, and a full table takes from it whatever is there. A call
//! does not move its entries: they are moved when they reach the front.

use super::{AccountKey, VendorGates};
use crate::{
    admission::scheduler::{GateId, Scheduler},
    config::Origin,
    limiter::{Duration, Instant},
};

/// The most accounts, budgets and links of one origin, and of all.
pub(super) const MAX_PER_ORIGIN: usize = 10_000;
pub(super) const MAX_IN_ALL: usize = 50_000;
/// The most entries that one call looks at to make room.
const EVICTION_STEPS: usize = 32;
const EXPIRES_AFTER: Duration = Duration::from_secs(600);
/// A call that is written just as it is cancelled has no end of its own. No hold is longer either.
const LONGEST_CALL: Duration = Duration::from_secs(3600);

/// An entry's place in the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    needed_at: Instant,
    serial: u64,
}

/// A budget, or with no gate the account itself.
#[derive(Clone)]
pub(super) struct Entry {
    owner: AccountKey,
    gate: Option<GateId>,
}

impl VendorGates {
    /// Looks at up to `most` entries that may have expired. True if more are due.
    pub fn expire<W>(&mut self, scheduler: &mut Scheduler<W>, most: usize, now: Instant) -> bool {
        for _ in 0..most {
            let Some((position, entry)) = self.queue.first_key_value() else { return false };
            if position.needed_at + EXPIRES_AFTER > now {
                return false;
            }
            let Entry { owner, gate } = entry.clone();
            let Some(account) = self.origins.account_mut(&owner) else { return false };
            account.in_flight.retain(|_, call| call.written + LONGEST_CALL > now);
            let idle_at = match gate {
                Some(gate) => scheduler.idle_at(gate, now),
                None => account.in_flight.is_empty().then(|| account.used + EXPIRES_AFTER),
            };
            match idle_at {
                Some(at) if at <= now => self.remove(scheduler, &owner, gate, now),
                Some(at) => self.enqueue(&owner, gate, at - EXPIRES_AFTER),
                None => self.enqueue(&owner, gate, now),
            }
        }
        true
    }

    /// Evicts from the origin if it is full, or from any if the table is. False if there is still
    /// no room.
    pub(super) fn make_room<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        origin: &Origin,
        now: Instant,
    ) -> bool {
        if self.size < MAX_PER_ORIGIN {
            return true;
        }
        for _ in 0..EVICTION_STEPS {
            let first = match self.origins.0.get(origin) {
                Some(table) if table.size >= MAX_PER_ORIGIN => table.queue.first(),
                _ if self.size >= MAX_IN_ALL => self.queue.keys().next(),
                _ => return true,
            };
            let Some(&position) = first else { break };
            self.evict(scheduler, position, now);
        }
        false
    }

    /// Removes an entry, or moves it back if it has been used since it was queued.
    fn evict<W>(&mut self, scheduler: &mut Scheduler<W>, position: Position, now: Instant) {
        let Some(Entry { owner, gate }) = self.queue.get(&position).cloned() else { return };
        let Some(account) = self.origins.account(&owner) else { return };
        let budget = gate.and_then(|gate| account.budgets.get(&gate));
        let used = budget.map_or(account.used, |budget| budget.used);
        let is_in_use = match gate {
            Some(gate) => {
                scheduler.is_claimed(gate)
                    || scheduler.budget(gate).is_some_and(|budget| budget.in_flight() > 0)
            }
            None => !account.in_flight.is_empty(),
        };
        if used > position.needed_at {
            self.enqueue(&owner, gate, used);
        } else if is_in_use {
            // It goes behind the holds, which could otherwise never be reached.
            self.enqueue(&owner, gate, now + LONGEST_CALL);
        } else {
            self.remove(scheduler, &owner, gate, now);
        }
    }

    fn remove<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        owner: &AccountKey,
        gate: Option<GateId>,
        now: Instant,
    ) {
        match gate {
            Some(gate) => {
                self.remove_budget(owner, gate);
                scheduler.remove_gate(gate, now);
            }
            None => self.remove_account(owner),
        }
    }

    /// The caller removes its gate from the scheduler.
    pub(super) fn remove_budget(&mut self, owner: &AccountKey, gate: GateId) {
        self.dequeue(owner, Some(gate));
        self.owners.remove(&gate);
        let Some(account) = self.origins.account_mut(owner) else { return };
        account.remove(gate);
        account.remove_dangling();
        if account.budgets.is_empty() {
            let used = account.used;
            self.enqueue(owner, None, used);
        }
        self.update_size(owner);
    }

    fn remove_account(&mut self, owner: &AccountKey) {
        self.dequeue(owner, None);
        let Some(table) = self.origins.0.get_mut(&owner.origin) else { return };
        let Some(account) = table.accounts.remove(&owner.fingerprint) else { return };
        table.size -= account.counted_size;
        self.size -= account.counted_size;
        if table.accounts.is_empty() {
            self.origins.0.remove(&owner.origin);
        }
    }

    /// Follows any change in the number of an account's budgets or links.
    pub(super) fn update_size(&mut self, owner: &AccountKey) {
        let Some(table) = self.origins.0.get_mut(&owner.origin) else { return };
        let Some(account) = table.accounts.get_mut(&owner.fingerprint) else { return };
        let size = 1 + account.budgets.len() + account.links.len();
        table.size = table.size + size - account.counted_size;
        self.size = self.size + size - account.counted_size;
        account.counted_size = size;
    }

    /// Follows the start or the end of a budget's hold, so that idle entries are evicted before it.
    pub(super) fn requeue_held<W>(&mut self, scheduler: &Scheduler<W>, gate: GateId, now: Instant) {
        let Some(owner) = self.owners.get(&gate).cloned() else { return };
        let hold = scheduler.budget(gate).and_then(|budget| budget.hold(now));
        self.enqueue(&owner, Some(gate), hold.map_or(now, |hold| hold.until));
    }

    /// Queues an entry, or moves it.
    pub(super) fn enqueue(&mut self, owner: &AccountKey, gate: Option<GateId>, needed_at: Instant) {
        self.serial += 1;
        self.set_position(owner, gate, Some(Position { needed_at, serial: self.serial }));
    }

    pub(super) fn dequeue(&mut self, owner: &AccountKey, gate: Option<GateId>) {
        self.set_position(owner, gate, None);
    }

    fn set_position(&mut self, owner: &AccountKey, gate: Option<GateId>, new: Option<Position>) {
        let Some(table) = self.origins.0.get_mut(&owner.origin) else { return };
        let Some(account) = table.accounts.get_mut(&owner.fingerprint) else { return };
        let position = match gate {
            Some(gate) => account.budgets.get_mut(&gate).map(|budget| &mut budget.position),
            None => Some(&mut account.position),
        };
        let Some(position) = position else { return };
        if let Some(old) = std::mem::replace(position, new) {
            table.queue.remove(&old);
            self.queue.remove(&old);
        }
        if let Some(new) = new {
            table.queue.insert(new);
            self.queue.insert(new, Entry { owner: owner.clone(), gate });
        }
    }
}
