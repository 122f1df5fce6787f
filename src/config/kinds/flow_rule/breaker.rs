use std::{collections::BTreeSet, ops::RangeInclusive};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::config::{
    ConfigDuration, Invalid,
    reading::{Fields, values::*},
};

/// Refuses calls for a while once too many have failed, or been slow.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Breaker {
    pub trip: Trip,
    /// It opens above this: a ratio from 0 to 1, or a number of errors.
    #[serde(serialize_with = "whole_if_possible")]
    pub threshold: f64,
    /// For `slow_ratio`: a call whose headers take longer is slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_after: Option<ConfigDuration>,
    #[schema(required = false, default = 5)]
    pub min_calls: u64,
    #[schema(required = false, default = "10s")]
    pub window: ConfigDuration,
    #[schema(required = false, default = "10s")]
    pub open_for: ConfigDuration,
    /// Statuses, and ranges of them such as `"500-599"`, which is the default.
    #[serde(serialize_with = "with_ranges")]
    #[schema(required = false, value_type = Vec<Value>)]
    pub error_statuses: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trip {
    ErrorRatio,
    ErrorCount,
    SlowRatio,
}

impl Breaker {
    pub(super) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let trips = [
            ("error_ratio", Trip::ErrorRatio),
            ("error_count", Trip::ErrorCount),
            ("slow_ratio", Trip::SlowRatio),
        ];
        let trip = fields.required("trip", "\"error_ratio\"", choice(&trips));
        let threshold = match trip {
            Some(Trip::ErrorCount) => {
                fields.required("threshold", "10", whole(0..=1 << 40)).map(|count| count as f64)
            }
            _ => fields.required("threshold", "0.5", |value| {
                let ratio =
                    value.as_f64().filter(|ratio| (0.0..=1.0).contains(ratio) || trip.is_none());
                let hint = if is_quoted_number(value) { ", without quotes" } else { "" };
                ratio
                    .ok_or_else(|| format!("must be a ratio from 0 to 1, such as 0.5{hint}").into())
            }),
        };
        let slow_after = match trip {
            Some(Trip::SlowRatio) => fields.required("slow_after", "\"2s\"", span),
            _ => fields.optional("slow_after", |_| {
                Err("goes only with `trip` slow_ratio; leave it out".into())
            }),
        };
        let min_calls = fields.optional("min_calls", whole(1..=1 << 40)).unwrap_or(5);
        let [window, open_for] = ["window", "open_for"]
            .map(|key| fields.optional(key, positive_span).unwrap_or(ConfigDuration::seconds(10)));
        let statuses =
            fields.optional("error_statuses", list(500, read_statuses)).unwrap_or(vec![500..=599]);
        let error_statuses = statuses.into_iter().flatten().collect();
        Some(Self {
            trip: trip?,
            threshold: threshold?,
            slow_after,
            min_calls,
            window,
            open_for,
            error_statuses,
        })
    }
}

fn read_statuses(value: &Value) -> Result<RangeInclusive<u16>, Invalid> {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match [first, last].map(|status| status.trim().parse()) {
        [Ok(first @ 100..600), Ok(last @ 100..600)] if first <= last => Ok(first..=last),
        _ => Err("must be a status such as 429, or a range such as \"500-599\"".into()),
    }
}

fn with_ranges<S: Serializer>(statuses: &BTreeSet<u16>, serializer: S) -> Result<S::Ok, S::Error> {
    const SHORTEST_RANGE: usize = 10;
    let statuses: Vec<_> = statuses.iter().collect();
    let runs = statuses.chunk_by(|one, next| **one + 1 == **next).flat_map(|run| match run {
        [first, .., last] if run.len() >= SHORTEST_RANGE => vec![json!(format!("{first}-{last}"))],
        _ => run.iter().map(|status| json!(status)).collect(),
    });
    serializer.collect_seq(runs.collect::<Vec<_>>())
}

fn whole_if_possible<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        serializer.serialize_u64(*number as u64)
    } else {
        serializer.serialize_f64(*number)
    }
}
