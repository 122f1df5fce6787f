use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::{Allocator, HighWaterMark};

/// Where an allocator stands, and what lies ahead at the present rate.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AllocatorState {
    /// The number that the next draw gets; past `max` when there is none.
    pub next: u64,
    /// How many are left up to `max`.
    pub remaining: u64,
    /// The share of the range that lies behind, from 0 to 1.
    pub used: f64,
    pub blocks_in_hand: u64,
    pub ids_in_hand: u64,
    /// IDs drawn a second, over about the last ten.
    pub rate: f64,
    /// Until `max` is reached at that rate. Null while nothing is drawn.
    pub seconds_left: Option<f64>,
    pub then: Ending,
    /// The next daily reset, in RFC 3339.
    pub resets_at: Option<String>,
    /// Whether it answers 503 until it is advanced, as after some restores.
    pub needs_advance: bool,
}

/// What comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    RunsOut,
    Wraps,
    Resets,
}

impl AllocatorState {
    pub(super) fn new(
        settings: &Allocator,
        position: &HighWaterMark,
        buffered: (u64, u64),
        rate: f64,
        now: i64,
    ) -> Self {
        let remaining = (settings.max + 1).saturating_sub(position.next);
        let seconds_left = match remaining {
            0 => Some(0.0),
            _ => (rate > 0.0).then(|| (remaining as f64 / rate).round()),
        };
        let day_ends = position.daily.then_some(position.day_ends);
        let then = match day_ends {
            Some(end) if seconds_left.is_none_or(|left| left >= (end - now) as f64) => {
                Ending::Resets
            }
            _ if settings.wraps() && remaining > 0 => Ending::Wraps,
            _ => Ending::RunsOut,
        };
        Self {
            next: position.next,
            remaining,
            used: (settings.range() - remaining) as f64 / settings.range() as f64,
            blocks_in_hand: buffered.0,
            ids_in_hand: buffered.1,
            rate,
            seconds_left,
            then,
            resets_at: day_ends
                .and_then(|end| Timestamp::from_second(end).ok())
                .map(|at| at.to_string()),
            needs_advance: position.needs_advance,
        }
    }
}
