use smallvec::SmallVec;

use super::{GateId, Nanos};

pub type Claims = SmallVec<[Claim; 3]>;

/// What one call asks of one gate and, once it is admitted, what it holds there.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub gate: GateId,
    /// For the user of admission, to tell whose gate it is.
    pub tag: u32,
    /// Whether the call needs room.
    pub checks: bool,
    /// Whether the call takes room.
    pub spends: bool,
    /// A shadow never blocks; it sets `would_refuse`.
    pub shadow: bool,
    pub would_refuse: bool,
    /// Whether the call was admitted through a vendor's hold, to test it.
    pub is_probe: bool,
    pub hold: Hold,
    /// How many milliseconds this call may wait at the gate, if the gate allows as long.
    pub(super) max_wait_ms: u32,
    pub(super) need: Need,
    /// Which of the gate's admissions this was, for gates that care.
    pub(super) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Nothing,
    /// A reservation, which the write turns into spent quota.
    UntilWrite,
    /// A breaker waits to hear how the call went.
    UntilVerdict,
    UntilEnd,
}

/// An amount of room.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Need {
    pub cost: u64,
    /// At a paced gate: nanoseconds after the call before, fixed on arrival.
    pub gap: f64,
    /// At a vendor's budget: its estimated tokens.
    pub tokens: [u32; 3],
    /// There too: it goes as a probe only through a hold of more milliseconds than this.
    pub probes_beyond_ms: u32,
}

impl Claim {
    pub fn new(gate: GateId, tag: u32) -> Self {
        let need = Need { cost: 1, ..Need::default() };
        Self {
            gate,
            tag,
            checks: true,
            spends: true,
            shadow: false,
            would_refuse: false,
            is_probe: false,
            hold: Hold::Nothing,
            max_wait_ms: u32::MAX,
            need,
            serial: 0,
        }
    }

    pub fn waiting_at_most(self, max_wait: Nanos) -> Self {
        Self { max_wait_ms: milliseconds(max_wait), ..self }
    }

    /// A call that can wait out a vendor's hold is not risked as its probe.
    pub fn probing_beyond(mut self, length: Nanos) -> Self {
        self.need.probes_beyond_ms = milliseconds(length);
        self
    }

    pub(super) fn max_wait(&self) -> Nanos {
        Nanos::from(self.max_wait_ms) * 1_000_000
    }

    /// `tokens` are its input, its input that a prompt cache may serve, and its output.
    pub fn costing(self, cost: u64, tokens: [u32; 3]) -> Self {
        Self { need: Need { cost, tokens, ..Need::default() }, ..self }
    }

    /// The room that later calls must reckon with while this one waits.
    pub(super) fn burden(&self) -> Need {
        if self.spends { self.need } else { Need::default() }
    }
}

fn milliseconds(length: Nanos) -> u32 {
    (length / 1_000_000).try_into().unwrap_or(u32::MAX)
}

impl std::ops::Add for Need {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let tokens = [0, 1, 2].map(|kind| self.tokens[kind].saturating_add(other.tokens[kind]));
        Self {
            cost: self.cost.saturating_add(other.cost),
            gap: self.gap + other.gap,
            tokens,
            ..self
        }
    }
}

impl std::ops::Sub for Need {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let tokens = [0, 1, 2].map(|kind| self.tokens[kind].saturating_sub(other.tokens[kind]));
        Self {
            cost: self.cost.saturating_sub(other.cost),
            gap: (self.gap - other.gap).max(0.0),
            tokens,
            ..self
        }
    }
}
