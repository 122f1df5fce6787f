//! Exports calls as files, for a spreadsheet or for `outweir replay`.

use serde_json::json;

use super::listed;
use crate::traffic::RecentCall;

const CSV_HEADER: &str = "at,id,outcome,status,caller,upstream,resource,rule,wait_ms,duration_ms";

/// Writes the calls as CSV (RFC 4180).
pub fn csv(calls: &[RecentCall]) -> String {
    let mut text = format!("{CSV_HEADER}\r\n");
    for call in calls.iter().map(listed) {
        let fields = [
            call.at,
            csv_text(call.id.unwrap_or_default()),
            call.outcome.into(),
            call.status.map(|status| status.to_string()).unwrap_or_default(),
            csv_text(call.caller),
            csv_text(call.upstream.unwrap_or_default()),
            csv_text(call.resource),
            csv_text(call.rule.map_or("", |rule| rule)),
            call.wait_ms.to_string(),
            call.duration_ms.map(|ms| ms.to_string()).unwrap_or_default(),
        ];
        text += &fields.join(",");
        text += "\r\n";
    }
    text
}

/// Prevents CSV injection. Callers choose their own names and IDs, and a spreadsheet would run one
/// that looks like a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    if text.contains([',', ';', '"', '\t', '\r', '\n']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

/// Writes one JSON object per line, oldest call first.
pub fn for_replay(mut calls: Vec<RecentCall>) -> String {
    calls.sort_by_key(RecentCall::position);
    calls.iter().filter_map(replay_line).collect()
}

fn replay_line(call: &RecentCall) -> Option<String> {
    call.series_key.call()?;
    let mut line = json!({"at_ms": call.at_us / 1000, "resource": call.series_key.resource});
    let optional = [
        ("caller", json!(call.series_key.caller_name())),
        ("declared", json!((!call.is_known_caller).then_some(true))),
        ("duration_ms", json!(call.took_us.map(|took| took as f64 / 1000.0))),
        ("status", json!(call.status.filter(|status| *status != 200))),
        ("error", json!(call.outcome.is_transport_failure().then_some(true))),
        ("id", json!(call.id)),
    ];
    line.as_object_mut()?.extend(
        optional
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.into(), value)),
    );
    Some(format!("{line}\n"))
}
