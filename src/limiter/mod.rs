//! Limiter, breaker and queue arithmetic. Nothing here does IO or reads a clock: it is handed the time.

mod admission;
mod allowance;
mod breaker;
mod claim;
mod gate;
mod queue;
mod rate;
mod share;
mod vendor;

pub use admission::{Admission, Arrival, Availability, Blocked, Cause, Run};
pub use allowance::Grant;
pub use breaker::{BreakerState, Verdict};
pub use claim::{Claim, Claims, Hold};
pub use gate::{GateId, GateSpec, Limit, Usage};
pub use queue::{Rank, Standing};
pub use rate::{RateSpec, Spent};
pub use share::{More, ShareAnswer, ShareReport, Shared};
pub use vendor::{
    Answer, BudgetState, Evidence, Left, Page, PauseScope, Refill, Report, Reported, Reset, Source,
    Stake, Staked, Unit, VendorBudget, VendorHold, Written,
};

/// An instant on a monotonic clock that began at Unix time, or a duration, in nanoseconds.
pub type Nanos = u64;

/// When a gate can have room for a call, at the earliest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Room {
    Now,
    At(Nanos),
    /// A call should wait until then, but passes if its wait ends first.
    Advised(Nanos),
    /// When another call ends or leaves the queue.
    OnRelease,
    /// The limit has room, but this node has yet to be granted it.
    OnGrant,
    Never,
}

impl Room {
    fn from(at: Nanos, now: Nanos) -> Self {
        if at <= now { Self::Now } else { Self::At(at) }
    }
}
