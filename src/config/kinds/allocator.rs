use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::DailyReset;
use crate::config::{
    Identity, Invalid, Name,
    reading::{Fields, values::*},
};

/// Issues unique numbers at `POST /_/ids/NAME` on the gateway, and stamps them on calls.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Allocator {
    pub name: Name,
    #[schema(required = false)]
    pub strategy: Strategy,
    #[schema(required = false, default = 1)]
    pub min: u64,
    /// The first number, `min` by default. It only ever moves the allocator forward.
    #[serde(rename = "start", skip_serializing_if = "Option::is_none")]
    pub written_start: Option<u64>,
    /// By default 2^53-1, or what `width` holds.
    #[serde(rename = "max", skip_serializing_if = "Option::is_none")]
    pub written_max: Option<u64>,
    /// The fewest numbers that one commit reserves: 1000, or 1/200 of a shorter range.
    #[serde(rename = "block_size", skip_serializing_if = "Option::is_none")]
    pub written_block_size: Option<u64>,
    /// These three are the values in effect. They are not stored, so a default follows later edits.
    #[serde(skip)]
    pub start: u64,
    #[serde(skip)]
    pub max: u64,
    #[serde(skip)]
    pub block_size: u64,
    /// Whether `max` is followed by `min`.
    #[schema(required = false, default = false)]
    pub cycle: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset: Option<DailyReset>,
    /// The text is padded with zeros to this many digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<u64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schema(required = false)]
    pub prefix: String,
    /// Who may draw. Everyone may, if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub callers: Vec<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Blocks follow one another.
    #[default]
    Linear,
    /// Blocks begin and end at multiples of `block_size`.
    Hilo,
}

/// The largest integer that every JSON parser represents exactly.
const DEFAULT_MAX: u64 = (1 << 53) - 1;

impl Allocator {
    pub const GREATEST: u64 = i64::MAX as u64;
    pub const LARGEST_BLOCK: u64 = 1_000_000;

    pub fn read(value: &Value) -> Result<Self, Invalid> {
        let mut fields = Fields::of(value)?;
        let name = fields.required("name", "\"orders\"", parsed);
        let strategies = [("linear", Strategy::Linear), ("hilo", Strategy::Hilo)];
        let strategy = fields.optional("strategy", choice(&strategies)).unwrap_or_default();
        let width = fields.optional("width", whole(1..=32));
        let (min, max) = read_range(&mut fields, width);
        let start = fields.optional("start", whole(min..=max)).unwrap_or(min);
        let block_size = fields.optional("block_size", whole(1..=Self::LARGEST_BLOCK));
        let block_size = block_size.unwrap_or(max_safe_block(max - min + 1).clamp(1, 1000));
        let cycle = fields.optional("cycle", flag).unwrap_or(false);
        let most = ((max - min + 1) / 3).max(1);
        if cycle && block_size > most {
            fields.reject(
                "block_size",
                format!("is so large that a crash could skip a whole cycle; give at most {most}"),
            );
        }
        let reset = fields.optional("reset", DailyReset::read);
        let prefix = fields.optional("prefix", read_prefix).unwrap_or_default();
        let callers = fields.optional("callers", list(1000, parsed)).unwrap_or_default();
        let [is_start_written, is_max_written, is_block_size_written] =
            ["start", "max", "block_size"].map(|key| fields.has(key));
        fields.finish(|| {
            Some(Self {
                name: name?,
                strategy,
                min,
                written_start: is_start_written.then_some(start),
                written_max: is_max_written.then_some(max),
                written_block_size: is_block_size_written.then_some(block_size),
                start,
                max,
                block_size,
                cycle,
                reset,
                width,
                prefix,
                callers,
            })
        })
    }

    /// How many numbers the allocator has in total.
    pub fn range(&self) -> u64 {
        self.max - self.min + 1
    }

    /// The size that blocks may grow to under load.
    pub fn grown_block(&self) -> u64 {
        max_safe_block(self.range()).clamp(self.block_size, Self::LARGEST_BLOCK)
    }

    /// The most numbers that a caller may take at once.
    pub fn largest_lease(&self) -> u64 {
        (self.range() / 10).clamp(1, Self::LARGEST_BLOCK)
    }

    /// Whether the allocator ever restarts at `min`.
    pub fn starts_over(&self) -> bool {
        self.cycle || self.reset.is_some()
    }

    /// With a daily reset, only the reset may restart at `min`, so it overrides `cycle`.
    pub fn wraps(&self) -> bool {
        self.cycle && self.reset.is_none()
    }

    /// Whether a block reserved under `other` is valid for this allocator too.
    pub fn numbers_like(&self, other: &Self) -> bool {
        let numbering = |a: &Self| (a.strategy, a.min, a.start, a.max, a.block_size, a.cycle);
        numbering(self) == numbering(other) && self.reset == other.reset
    }

    pub fn serves(&self, caller: &Identity) -> bool {
        self.callers.is_empty()
            || matches!(caller, Identity::Known(name) if self.callers.contains(name))
    }

    /// Formats an ID. The result needs no escaping in JSON or in a header.
    pub fn text(&self, value: u64) -> String {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(value);
        let zeros = (self.width.unwrap_or(0) as usize).saturating_sub(digits.len());
        [&self.prefix, &"0".repeat(zeros), digits].concat()
    }
}

/// A crash loses two blocks, which together must stay within 1% of the range.
fn max_safe_block(range: u64) -> u64 {
    range / 200
}

/// `min` is never above `max`, even after an error.
fn read_range(fields: &mut Fields<'_>, width: Option<u64>) -> (u64, u64) {
    let held = width.map(|width| (10u64.saturating_pow(width as u32) - 1).min(Allocator::GREATEST));
    let min = fields.optional("min", whole(0..=Allocator::GREATEST)).unwrap_or(1);
    let max =
        fields.optional("max", whole(0..=Allocator::GREATEST)).or(held).unwrap_or(DEFAULT_MAX);
    if let Some(held) = held.filter(|held| *held < max) {
        let needed = max.ilog10() + 1;
        fields.reject(
            "width",
            format!("is too small for `max` {max}; raise it to {needed}, or lower `max` to {held}"),
        );
    }
    if min > max {
        fields.reject("min", format!("is above `max`, which is {max}; lower it, or raise `max`"));
        return (0, Allocator::GREATEST);
    }
    (min, max)
}

fn read_prefix(value: &Value) -> Result<String, Invalid> {
    let prefix = text(value)?;
    let allowed = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
    if prefix.len() > 64 || !prefix.bytes().all(allowed) {
        return Err("must be at most 64 ASCII characters, with no space, quote or backslash".into());
    }
    Ok(prefix.to_owned())
}
