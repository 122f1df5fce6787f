//! What callers were told and what mocks saw, set against each other.

use std::collections::BTreeMap;

use super::{
    limits::{Limit, Window},
    vendor::Plan,
    *,
};

/// Minutes of traffic: far longer than any call lives.
const CALLS_KEPT: usize = 50_000;

/// A run proves nothing about a fault that it never met.
const MUST_HAPPEN: [&str; 30] = [
    "served by route",
    "served by proxy",
    "served by tunnel",
    "stamp",
    "ID",
    "ID block",
    "hang-up",
    "broken upload",
    "outcome refused",
    "outcome not-sent",
    "outcome unknown",
    "refused by rate",
    "refused by quota",
    "refused by breaker",
    "cap reached",
    "mock Stream",
    "mock Close",
    "mock Stall",
    "mock StallInBody",
    "mock Reset",
    "mock Break",
    "mock Garble",
    "mock Throttle",
    "slow subscriber",
    "deaf subscriber",
    "edit",
    "rollback",
    "call with the database locked",
    "kill",
    "search for secrets",
];

#[derive(Default)]
pub struct Records {
    /// `None` between a kill and the next start.
    pub target: Option<Target>,
    pub is_ending: bool,
    pub caps: [Limit; 2],
    pub rate: Window,
    pub quota: Window,
    /// When the test itself last waited for a core.
    pub lagged: Option<Instant>,
    calls: BTreeMap<u64, Entry>,
    /// A bit for each number, by allocator.
    issued: BTreeMap<&'static str, Vec<u64>>,
    counts: BTreeMap<String, u64>,
    breaches: u64,
}

#[derive(Clone)]
pub struct Target {
    pub gateway: String,
    pub admin: String,
    /// The mock that proxy calls and tunnels go to.
    pub bank: String,
    pub token: String,
    /// How many kills came before this process.
    pub life: u64,
}

#[derive(Clone)]
pub struct Entry {
    pub plan: Plan,
    pub began: Instant,
    pub life: u64,
    /// The body is so many copies of this.
    pub body: String,
    pub copies: usize,
    pub stamp: Option<String>,
    pub seen: u8,
    pub told_unsent: bool,
}

impl Records {
    pub fn note(&mut self, what: impl Into<String>) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    pub fn times(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    /// A breach does not end the run, which may have more to find.
    pub fn require(&mut self, holds: bool, breach: impl FnOnce() -> String) {
        if holds {
            return;
        }
        // Each starts with its promise's number. A flood of one must not hide another.
        let breach = breach();
        let heading = format!("BREACH of promise {}", &breach[..1]);
        if self.times(&heading) < 20 {
            println!("soak: BREACH of promise {breach}");
        }
        self.note(heading);
        self.breaches += 1;
    }

    pub fn is_alive(&self, life: u64) -> bool {
        self.target.as_ref().is_some_and(|target| target.life == life)
    }

    /// Gives the call's number, and its body if it is a POST.
    pub fn begin(&mut self, plan: Plan, life: u64, is_post: bool) -> (u64, String) {
        let number = self.times("call");
        self.note("call");
        // Now and then, one that takes several reads.
        let copies = if number.is_multiple_of(50) { 3000 } else { 1 };
        let body = if is_post { format!("payment {number};") } else { String::new() };
        let began = Instant::now();
        let whole = body.repeat(copies);
        let entry =
            Entry { plan, began, life, body, copies, stamp: None, seen: 0, told_unsent: false };
        self.calls.insert(number, entry);
        if self.calls.len() > CALLS_KEPT {
            self.calls.pop_first();
        }
        (number, whole)
    }

    pub fn seen(&mut self, number: u64, stamp: Option<&str>) -> Entry {
        let entry = self.calls.get_mut(&number).expect("a call arrived minutes late");
        entry.seen += 1;
        entry.stamp = stamp.map(Into::into);
        let entry = entry.clone();
        let most = if entry.body.is_empty() && stamp.is_none() { 2 } else { 1 };
        self.require(entry.seen <= most, || format!("4: call {number} came {} times", entry.seen));
        self.require(!entry.told_unsent, || format!("4: call {number} came after its refusal"));
        if let Some(stamp) = stamp {
            self.note("stamp");
            self.issue("stamps", stamp.parse().unwrap());
        }
        entry
    }

    pub fn told(&mut self, number: u64, outcome: Option<&str>, stamp: Option<&str>) {
        let entry = self.calls.get_mut(&number).unwrap();
        entry.told_unsent = matches!(outcome, Some("refused" | "not-sent"));
        let Entry { told_unsent, seen, stamp: sent, .. } = entry.clone();
        self.require(!told_unsent || seen == 0, || {
            format!("4: call {number} was sent, yet its caller was told {outcome:?}")
        });
        self.require(seen == 0 || sent.as_deref() == stamp, || {
            format!("5: call {number} had the stamp {sent:?}, yet its caller was told {stamp:?}")
        });
    }

    pub fn issue(&mut self, allocator: &'static str, id: u64) {
        assert!(id < 1 << 30, "{allocator} leapt to {id}");
        let words = self.issued.entry(allocator).or_default();
        let index = id as usize / 64;
        let bit = 1 << (id % 64);
        words.resize(words.len().max(index + 1), 0);
        let is_new = words[index] & bit == 0;
        words[index] |= bit;
        self.require(is_new, || format!("5: {allocator} issued {id} twice"));
    }

    pub fn search(&mut self, place: &str, text: &str) {
        let found = text.find(HUSH).or_else(|| text.find(TOKEN));
        let found = found.or_else(|| text.find(&self.target.as_ref()?.token));
        self.require(found.is_none(), || {
            let rest = String::from_iter(text[found.unwrap()..].chars().take(60));
            format!("8: {place} shows {rest:?}")
        });
    }

    pub fn missing(&self) -> Vec<&str> {
        MUST_HAPPEN.into_iter().filter(|what| self.times(what) == 0).collect()
    }

    pub fn close(&self) {
        for (what, times) in &self.counts {
            println!("{times:>10}  {what}");
        }
        assert_eq!(self.breaches, 0, "promises were broken");
        assert!(self.missing().is_empty(), "never happened: {:?}", self.missing());
        println!("soak: passed");
    }
}
