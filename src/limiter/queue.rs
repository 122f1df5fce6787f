use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Nanos, claim::Need};

/// Who a call is, as far as its place in a queue goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub priority: i32,
    /// Any number that is the same for all of a caller's calls.
    pub caller: u64,
    /// No wait lasts longer, whatever its gate allows.
    pub patience: Option<Nanos>,
}

/// A call's place in every queue, fixed on arrival. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub(super) priority: Reverse<i32>,
    /// Each of a caller's waiting calls has a later turn than the one before.
    pub(super) turn: u64,
    pub(super) arrival: u64,
}

/// The calls that one gate has blocked.
#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Room is kept for the first.
    all: BTreeMap<Rank, Need>,
    /// Those to look at when the gate gains room. Each waiter is parked at one gate only, so a
    /// release never walks past calls that wait for something else.
    parked: BTreeMap<Rank, Need>,
    parked_need: Need,
    turns: BTreeSet<(u64, u64, u64)>,
    /// The latest turn that was served since the queue was last empty.
    served: u64,
}

impl Queue {
    pub fn len(&self) -> u64 {
        self.all.len() as u64
    }

    pub fn last(&self) -> Option<Rank> {
        self.all.last_key_value().map(|(rank, _)| *rank)
    }

    /// What lets the first parked waiter go, with the room that is kept before it.
    pub fn first_needs(&self) -> u64 {
        self.parked
            .first_key_value()
            .map_or(0, |(rank, need)| need.cost.max(1) + self.kept_from(*rank).cost)
    }

    /// What the first parked waiter needs, with the room that is kept before it, and what all do.
    pub fn needs(&self) -> (Option<Need>, Need) {
        let first = self.parked.first_key_value();
        (first.map(|(rank, need)| *need + self.kept_from(*rank)), self.parked_need)
    }

    pub fn first_parked(&self) -> Option<Rank> {
        self.parked.first_key_value().map(|(rank, _)| *rank)
    }

    /// The room that a call of this rank must leave free.
    pub fn kept_from(&self, rank: Rank) -> Need {
        self.all
            .first_key_value()
            .filter(|(first, _)| **first < rank)
            .map(|(_, need)| *need)
            .unwrap_or_default()
    }

    /// No more than what will be taken before this rank's turn, so a refusal for it is certain.
    pub fn ahead_of(&self, rank: Rank) -> Need {
        const WORTH_COUNTING: usize = 128;
        let parked = match self.last().is_none_or(|last| last < rank) {
            true => self.parked_need,
            false => self
                .parked
                .range(..rank)
                .take(WORTH_COUNTING)
                .fold(Need::default(), |sum, (_, need)| sum + *need),
        };
        let kept = self.kept_from(rank);
        let is_kept_parked =
            self.all.first_key_value().is_some_and(|(first, _)| self.parked.contains_key(first));
        if is_kept_parked { parked } else { parked + kept }
    }

    /// The turn after which this caller's next call comes.
    pub fn turn_of(&self, caller: u64) -> u64 {
        if self.all.is_empty() {
            return 0;
        }
        let own = self.turns.range((caller, 0, 0)..=(caller, u64::MAX, u64::MAX)).next_back();
        own.map_or(0, |(_, turn, _)| *turn).max(self.served)
    }

    pub fn insert(&mut self, rank: Rank, caller: u64, need: Need) {
        self.all.insert(rank, need);
        self.turns.insert((caller, rank.turn, rank.arrival));
    }

    pub fn serve(&mut self, rank: Rank) {
        self.served = self.served.max(rank.turn);
    }

    pub fn remove(&mut self, rank: Rank, caller: u64) {
        self.unpark(rank);
        self.all.remove(&rank);
        self.turns.remove(&(caller, rank.turn, rank.arrival));
        if self.all.is_empty() {
            *self = Self::default();
        }
    }

    pub fn park(&mut self, rank: Rank) {
        if let Some(&need) = self.all.get(&rank)
            && self.parked.insert(rank, need).is_none()
        {
            self.parked_need = self.parked_need + need;
        }
    }

    pub fn unpark(&mut self, rank: Rank) {
        if let Some(need) = self.parked.remove(&rank) {
            self.parked_need = self.parked_need - need;
        }
    }
}
