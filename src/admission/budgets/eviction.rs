//! Keeps the table of vendor budgets within its bounds.

use super::{Accounts, VendorGates, account::Account};
use crate::{
    admission::scheduler::{GateId, Scheduler},
    config::Origin,
    limiter::{Duration, Instant},
};

const SECOND: Duration = Duration::from_secs(1);
/// Accounts, budgets and links, for one origin and for all.
pub(super) const MAX_PER_ORIGIN: usize = 10_000;
const MAX_IN_ALL: usize = 50_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// A call that is written just as it is cancelled has no end of its own.
const LONGEST_CALL: Duration = Duration::from_secs(3600);
const FORGET_ACCOUNT_AFTER: Duration = Duration::from_secs(600);

/// What evicting an entry would lose. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    Idle { used: Instant },
    Hold { until: Instant },
}

impl VendorGates {
    pub fn forget_idle<W>(&mut self, scheduler: &mut Scheduler<W>, now: Instant) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_EVERY;
        for accounts in self.origins.values_mut() {
            for account in accounts.by_fingerprint.values_mut() {
                account.in_flight.retain(|_, call| call.written + LONGEST_CALL > now);
                let gates = account.budgets.keys().copied();
                let idle: Vec<_> = gates.filter(|gate| scheduler.is_idle(*gate, now)).collect();
                for gate in idle {
                    account.remove(gate);
                    scheduler.remove_gate(gate, now);
                }
            }
            accounts.tidy(|account| account.used + FORGET_ACCOUNT_AFTER <= now);
        }
        self.recount();
    }

    /// Evicts from an origin that is full, or from the largest when the table is. False if there is
    /// still no room, since all is in use.
    pub(super) fn make_room<W>(
        &mut self,
        scheduler: &mut Scheduler<W>,
        origin: &Origin,
        now: Instant,
    ) -> bool {
        if self.size < MAX_PER_ORIGIN {
            return true;
        }
        let is_full = |table: &Self| {
            table.origins.get(origin).is_some_and(|accounts| accounts.size >= MAX_PER_ORIGIN)
        };
        if !is_full(self) && self.size < MAX_IN_ALL {
            return true;
        }
        // A table that is all in use is not searched again for every call.
        if now < self.next_eviction {
            return false;
        }
        if is_full(self) {
            if let Some(accounts) = self.origins.get_mut(origin) {
                accounts.evict(scheduler, now);
            }
        } else {
            let average = self.size / self.origins.len().max(1);
            for accounts in self.origins.values_mut().filter(|it| it.size >= average) {
                accounts.evict(scheduler, now);
            }
        }
        self.recount();
        let has_room = !is_full(self) && self.size < MAX_IN_ALL;
        if !has_room {
            self.next_eviction = now + SECOND;
        }
        has_room
    }

    fn recount(&mut self) {
        self.origins.retain(|_, accounts| accounts.size > 0);
        self.size = self.origins.values().map(|accounts| accounts.size).sum();
    }
}

impl Accounts {
    /// Evicts a fifth of the entries that no call is using, so that it is seldom needed. A hold goes
    /// only when there is nothing idle left.
    fn evict<W>(&mut self, scheduler: &mut Scheduler<W>, now: Instant) {
        let mut entries: Vec<(Loss, u64, Option<GateId>)> = Vec::new();
        for (fingerprint, account) in &self.by_fingerprint {
            if account.is_unused() {
                entries.push((Loss::Idle { used: account.used }, *fingerprint, None));
            }
            for (gate, budget) in &account.budgets {
                let Some(known) = scheduler.budget(*gate) else { continue };
                if !scheduler.is_claimed(*gate) && known.in_flight() == 0 {
                    let idle = Loss::Idle { used: budget.used };
                    let loss = known.hold(now).map_or(idle, |it| Loss::Hold { until: it.until });
                    entries.push((loss, *fingerprint, Some(*gate)));
                }
            }
        }
        entries.sort_unstable();
        let idle = entries.partition_point(|(loss, ..)| matches!(loss, Loss::Idle { .. }));
        let fifth = entries.len().div_ceil(5);
        entries.truncate(if idle > entries.len() / 50 { fifth.min(idle) } else { fifth });
        for (_, fingerprint, gate) in entries {
            let Some(account) = self.by_fingerprint.get_mut(&fingerprint) else { continue };
            if let Some(gate) = gate {
                account.remove(gate);
                scheduler.remove_gate(gate, now);
            }
            if account.is_unused() {
                self.by_fingerprint.remove(&fingerprint);
            }
        }
        self.tidy(|_| false);
    }

    fn tidy(&mut self, is_old: impl Fn(&Account) -> bool) {
        self.by_fingerprint.retain(|_, account| {
            account.tidy();
            !(account.is_unused() && is_old(account))
        });
        self.size = self.by_fingerprint.values().map(Account::size).sum();
    }
}

impl Account {
    fn is_unused(&self) -> bool {
        self.budgets.is_empty() && self.in_flight.is_empty()
    }
}
