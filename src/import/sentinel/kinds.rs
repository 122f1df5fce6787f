//! Infers a rule's kind and dialect (Java or Go) from its fields, since a rule states neither.

use super::saved::{Saved, loose};
use crate::import::Broken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flow,
    Degrade,
    Param,
    Authority,
    System,
    Gateway,
    GoFlow,
    GoIsolation,
    GoBreaker,
    GoHotspot,
}

pub struct Guess {
    pub kind: Kind,
    /// Whether no field identified the kind, so that the most common kind was assumed.
    pub is_guessed: bool,
}

type FieldsByKind = &'static [(Kind, &'static [&'static str])];

/// The fields that identify each kind. Later kinds share some with earlier ones.
const JAVA_KIND_FIELDS: FieldsByKind = &[
    (Kind::System, &["highestSystemLoad", "highestCpuUsage", "qps", "avgRt", "maxThread"]),
    (
        Kind::Gateway,
        &[
            "resourceMode",
            "intervalSec",
            "interval",
            "intervalUnit",
            "burst",
            "maxQueueingTimeoutMs",
            "paramItem",
            "apiName",
            "predicateItems",
        ],
    ),
    (Kind::Param, &["paramIdx", "paramFlowItemList", "durationInSec", "burstCount"]),
    (Kind::Degrade, &["timeWindow", "minRequestAmount", "statIntervalMs", "slowRatioThreshold"]),
    (Kind::Flow, &["controlBehavior", "refResource", "warmUpPeriodSec", "maxQueueingTimeMs"]),
];
const JAVA_COMMON: &[&str] = &[
    "resource",
    "limitApp",
    "regex",
    "grade",
    "count",
    "strategy",
    "clusterMode",
    "clusterConfig",
    "id",
    "app",
    "ip",
    "port",
    "gmtCreate",
    "gmtModified",
];
/// The fields that a flow rule has and a gateway rule does not.
const FLOW_ONLY: &[&str] =
    &["limitApp", "strategy", "refResource", "warmUpPeriodSec", "maxQueueingTimeMs", "clusterMode"];

const GO_KIND_FIELDS: FieldsByKind = &[
    (Kind::System, &["triggerCount", "adaptiveStrategy"]),
    (
        Kind::GoHotspot,
        &[
            "paramIndex",
            "paramKey",
            "paramsMaxCapacity",
            "specificItems",
            "durationInSec",
            "burstCount",
        ],
    ),
    (
        Kind::GoBreaker,
        &[
            "retryTimeoutMs",
            "maxAllowedRtMs",
            "statSlidingWindowBucketCount",
            "probeNum",
            "minRequestAmount",
        ],
    ),
    (
        Kind::GoFlow,
        &[
            "tokenCalculateStrategy",
            "statIntervalInMs",
            "relationStrategy",
            "controlBehavior",
            "refResource",
            "maxQueueingTimeMs",
            "warmUpPeriodSec",
            "warmUpColdFactor",
            "lowMemUsageThreshold",
            "highMemUsageThreshold",
            "memLowWaterMarkBytes",
            "memHighWaterMarkBytes",
        ],
    ),
    (Kind::GoBreaker, &["statIntervalMs", "strategy"]),
    (Kind::GoIsolation, &["metricType"]),
];
const GO_COMMON: &[&str] = &["resource", "threshold", "id", "regex"];

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Flow | Self::GoFlow => "flow",
            Self::Degrade => "degrade",
            Self::Param => "param",
            Self::Authority => "authority",
            Self::System => "system",
            Self::Gateway => "gateway",
            Self::GoIsolation => "isolation",
            Self::GoBreaker => "circuit breaker",
            Self::GoHotspot => "hotspot",
        }
    }

    pub fn is_go(self) -> bool {
        matches!(self, Self::GoFlow | Self::GoIsolation | Self::GoBreaker | Self::GoHotspot)
    }

    /// The kind that a key such as `flowRules` or `gw-flow` names.
    pub fn named(key: &str) -> Option<Self> {
        let words = [
            ("gateway", Self::Gateway),
            ("gw", Self::Gateway),
            ("param", Self::Param),
            ("hotspot", Self::Param),
            ("degrade", Self::Degrade),
            ("circuitbreaker", Self::Degrade),
            ("breaker", Self::Degrade),
            ("authority", Self::Authority),
            ("system", Self::System),
            ("isolation", Self::GoIsolation),
            ("flow", Self::Flow),
        ];
        let key = loose(key);
        words.into_iter().find(|(word, _)| key.starts_with(word)).map(|(_, kind)| kind)
    }

    /// Whether a rule of this kind's dialect can have the field.
    pub fn knows(self, field: &str) -> bool {
        let (kind_fields, common) = if self.is_go() {
            (GO_KIND_FIELDS, GO_COMMON)
        } else {
            (JAVA_KIND_FIELDS, JAVA_COMMON)
        };
        is_among(field, kind_fields, common)
    }

    fn in_go(self) -> Self {
        match self {
            Self::Flow => Self::GoFlow,
            Self::Degrade => Self::GoBreaker,
            Self::Param => Self::GoHotspot,
            other => other,
        }
    }
}

fn is_among(field: &str, kind_fields: FieldsByKind, common: &[&str]) -> bool {
    // This runs for every field of every rule, so it compares without allocating.
    let letters = || field.bytes().filter(|byte| !matches!(byte, b'-' | b'_'));
    let lower = |byte: u8| byte.to_ascii_lowercase();
    let mut known = kind_fields.iter().flat_map(|(_, fields)| *fields).chain(common);
    known.any(|known| letters().map(lower).eq(known.bytes().map(lower)))
}

/// Go's rules have a `threshold` where Java's have a `count`.
fn is_go(rule: &Saved) -> bool {
    let is_go_only = |field| Kind::GoFlow.knows(field) && !Kind::Flow.knows(field);
    // Go's first releases also had a `count`, together with these two fields.
    let has_count = rule.has_any(&["count"]) && !rule.has_any(&["metricType", "relationStrategy"]);
    !has_count && rule.names().any(is_go_only)
}

fn has_limit(rule: &Saved) -> bool {
    rule.has_any(&["count", "grade"])
}

fn shown_by(rule: &Saved, is_go: bool) -> Option<Kind> {
    let kind_fields = if is_go { GO_KIND_FIELDS } else { JAVA_KIND_FIELDS };
    let sign = kind_fields.iter().find(|(_, fields)| rule.has_any(fields)).map(|(kind, _)| *kind);
    let by_strategy = if has_limit(rule) { Kind::Flow } else { Kind::Authority };
    sign.or(rule.has_any(&["strategy"]).then_some(by_strategy))
}

/// Each rule's kind. `named` is the kind that the list's key names, if it has one.
pub fn of_list(rules: &[Saved], named: Option<Kind>) -> Result<Vec<Guess>, Broken> {
    let dialects: Vec<_> = rules.iter().map(is_go).collect();
    let shown: Vec<_> = rules.iter().zip(&dialects).map(|(it, go)| shown_by(it, *go)).collect();
    // A Sentinel list holds one kind, so an ambiguous rule takes the kind of the other rules.
    let mut kinds = shown.iter().flatten().copied();
    let common = kinds.next().filter(|first| kinds.all(|kind| kind == *first));
    let has_gateway_rules = shown.contains(&Some(Kind::Gateway));
    let any_limit = rules.iter().any(has_limit);
    let mut guesses = Vec::new();
    for ((rule, is_go), shown) in rules.iter().zip(dialects).zip(shown) {
        let lists_callers = rule.text("limitApp")?.is_some_and(|names| names != "default");
        let could_be_gateway = matches!(shown, None | Some(Kind::Flow)) && !rule.has_any(FLOW_ONLY);
        let mut is_guessed = false;
        let kind = match (named.or(shown), common) {
            _ if shown == Some(Kind::Gateway) => Kind::Gateway,
            (Some(kind), _) if is_go => kind.in_go(),
            (None, Some(kind)) if is_go && kind.is_go() => kind,
            (None, _) if is_go && loose(file_name(rule)).contains("isolation") => Kind::GoIsolation,
            (None, _) if is_go => {
                is_guessed = true;
                Kind::GoFlow
            }
            _ if has_gateway_rules && could_be_gateway => Kind::Gateway,
            (Some(kind), _) | (None, Some(kind @ (Kind::Degrade | Kind::Param))) => kind,
            _ if !any_limit && (lists_callers || common == Some(Kind::Authority)) => {
                Kind::Authority
            }
            _ => Kind::Flow,
        };
        guesses.push(Guess { kind, is_guessed });
    }
    Ok(guesses)
}

fn file_name(rule: &Saved) -> &str {
    rule.file.rsplit(['/', '\\']).next().unwrap_or_default()
}
