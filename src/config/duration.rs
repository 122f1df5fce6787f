use std::{fmt, str::FromStr, time::Duration};

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// A duration in whole milliseconds, such as `250ms`, `10s` or `1h`. Most fields allow 31 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigDuration(u64);

impl ConfigDuration {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(31 * DAY);

    pub const fn seconds(count: u64) -> Self {
        Self(count * SECOND)
    }

    pub const fn minutes(count: u64) -> Self {
        Self(count * MINUTE)
    }

    pub const fn days(count: u64) -> Self {
        Self(count * DAY)
    }

    pub fn parse_up_to(text: &str, most: Self) -> Result<Self, String> {
        let duration = Self::parse_unbounded(text)?;
        if duration > most.duration() {
            return Err(format!("must be at most {most}"));
        }
        if !duration.subsec_nanos().is_multiple_of(1_000_000) {
            return Err("must be a whole number of milliseconds".into());
        }
        Ok(Self(duration.as_millis() as u64))
    }

    /// Reads the same text as `from_str`, with no upper bound.
    pub fn parse_unbounded(text: &str) -> Result<Duration, String> {
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err("M could be minutes or months: write m for minutes, or days as 30d".into());
        }
        humantime::parse_duration(&text.to_ascii_lowercase())
            .map_err(|_| "write a number with a unit, such as \"250ms\", \"10s\" or \"1h\"".into())
    }

    pub fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl FromStr for ConfigDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse_up_to(text, Self::MAX)
    }
}

impl fmt::Display for ConfigDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let (size, unit) = [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s")]
            .into_iter()
            .find(|(size, _)| self.0.is_multiple_of(*size))
            .unwrap_or((1, "ms"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

crate::config::written_as_text!(ConfigDuration, "10s", "Span");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_in_the_largest_whole_unit() {
        for (typed, shown) in [
            ("250ms", "250ms"),
            ("1.5s", "1500ms"),
            ("60s", "1m"),
            ("1h 30m", "90m"),
            ("10S", "10s"),
            ("0s", "0s"),
            ("31d", "31d"),
        ] {
            assert_eq!(typed.parse::<ConfigDuration>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn refuses_what_is_ambiguous_or_out_of_range() {
        for typed in ["1M", "10", "-1s", "32d", "1us", "", "99999999999999999999h"] {
            assert!(typed.parse::<ConfigDuration>().is_err(), "{typed}");
        }
    }
}
