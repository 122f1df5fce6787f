//! Exports calls as files, for a spreadsheet or for `outweir replay`.

use serde_json::json;

use crate::{
    admin::csv::{optional, push_row},
    traffic::RecentCall,
};

const CSV_HEADER: &str = "at,id,outcome,status,caller,upstream,resource,rule,wait_ms,duration_ms,\
                          request_id,own_status,cause,trace_id";

pub fn csv(calls: &[RecentCall]) -> String {
    let mut text = format!("{CSV_HEADER}\r\n");
    for call in calls.iter().map(RecentCall::view) {
        let cells = [
            call.at,
            optional(call.id),
            call.outcome.into(),
            optional(call.status),
            call.caller.into(),
            optional(call.upstream),
            call.resource.into(),
            optional(call.rule),
            call.wait_ms.to_string(),
            optional(call.duration_ms),
            call.request_id.to_string(),
            optional(call.own_status),
            optional(call.cause),
            optional(call.trace_id),
        ];
        push_row(&mut text, cells);
    }
    text
}

/// Writes one JSON object per line, oldest call first.
pub fn for_replay(mut calls: Vec<RecentCall>) -> String {
    calls.sort_by_key(RecentCall::request_id);
    calls.iter().filter_map(replay_line).collect()
}

fn replay_line(call: &RecentCall) -> Option<String> {
    call.series_key.call().filter(|_| !call.is_replayed())?;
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
