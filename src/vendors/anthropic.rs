//! Anthropic: requests, input tokens and output tokens for each model, refilled all the time.

use http::HeaderMap;

use super::reply::{Reply, counter};
use crate::{
    config::{ModelCall, Route},
    limiter::{Refill, Report, Reported, Unit},
};

const PREFIX: &str = "anthropic-ratelimit-";
/// `anthropic-priority-*` is left out: past those limits, calls are served at the standard tier.
const LIMITS: [(&str, Unit); 4] = [
    ("requests", Unit::Requests),
    ("input-tokens", Unit::InputTokens),
    ("output-tokens", Unit::OutputTokens),
    ("tokens", Unit::Tokens),
];
/// Tokens are given to the nearest thousand.
const ROUNDING: u64 = 500;

pub fn wrote(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().starts_with(PREFIX))
}

pub fn read(reply: &Reply) -> Report {
    let limits = LIMITS.into_iter().filter_map(|(name, unit)| {
        let remaining = reply.count(&format!("{PREFIX}{name}-remaining"))?;
        let limit = reply.count(&format!("{PREFIX}{name}-limit"));
        let reset = reply.text(&format!("{PREFIX}{name}-reset")).and_then(|at| reply.reset(at));
        Some(Reported {
            unit,
            rounding: if unit == Unit::Requests { 0 } else { ROUNDING },
            refill: Refill::Steady,
            ..counter(name, limit, remaining, reset)
        })
    });
    let mut limits: Vec<_> = limits.collect();
    // Plain `tokens` repeats the tightest of the others, or their sum, unless a workspace has a
    // limit of its own.
    let size = |unit| {
        limits.iter().find(|reported| reported.unit == unit).and_then(|reported| reported.limit)
    };
    if let (Some(input), Some(output), Some(plain)) =
        (size(Unit::InputTokens), size(Unit::OutputTokens), size(Unit::Tokens))
        && [input, output, input + output].contains(&plain)
    {
        limits.retain(|reported| reported.unit != Unit::Tokens);
    }
    Report { limits, ..reply.report() }
}

pub fn route(path: &str, call: Option<&ModelCall>) -> Route {
    let bucket = match call.filter(|call| !call.model.is_empty()) {
        // Counting tokens names a model, but spends none of its budget.
        _ if path.ends_with("/count_tokens") => Some("count_tokens".into()),
        Some(call) if call.is_fast => Some(format!("{} (fast)", call.model)),
        Some(call) => Some(call.model.to_string()),
        None => None,
    };
    Route { bucket, ..Route::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Vendor, vendors::tests::*};

    fn limits(plain: &str) -> Vec<Reported> {
        let lines = [
            ("anthropic-ratelimit-input-tokens-limit", "40000"),
            ("anthropic-ratelimit-input-tokens-remaining", "9000"),
            ("anthropic-ratelimit-input-tokens-reset", "2027-01-15T08:00:02Z"),
            ("anthropic-ratelimit-output-tokens-limit", "8000"),
            ("anthropic-ratelimit-output-tokens-remaining", "8000"),
            ("anthropic-ratelimit-tokens-limit", plain),
            ("anthropic-ratelimit-tokens-remaining", "8000"),
        ];
        report_of(Vendor::Anthropic, 200, &lines).limits
    }

    #[test]
    fn tokens_are_rounded_and_whole_at_an_instant() {
        let input = &limits("48000")[0];
        assert_eq!((input.unit, input.remaining, input.rounding), (Unit::InputTokens, 9000, 500));
        assert_eq!(input.reset.unwrap().after, 1750 * MS.as_nanos() as i64);
    }

    #[test]
    fn plain_tokens_count_only_as_a_limit_of_their_own() {
        assert_eq!(["48000", "8000", "20000"].map(|plain| limits(plain).len()), [2, 2, 3]);
    }
}
