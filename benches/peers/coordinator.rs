//! What the coordinator's script costs Redis as nodes are added. This process stands in for them all.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    Result,
    program::{MEASURED_CORE, Program},
    report,
};

const SCRIPT: &str = include_str!("../../src/cluster/coordinator/pages.lua");
const SPAN: Duration = Duration::from_secs(2);

pub fn cost_per_call(scratch: &Path) -> Result<()> {
    let redis = Program::redis(MEASURED_CORE, scratch, 18084)?;
    let mut connection = redis::Client::open("redis://127.0.0.1:18084")?.get_connection()?;
    let script = redis::Script::new(SCRIPT);
    let record = json!({"Share": {"session": 1, "granted": 100, "holding": 100, "demand": 150,
        "desired": 300, "least": 1, "since_ms": 1_800_000_000_000u64, "last_sent_ago": null}});
    let write = |call: usize| {
        let records = [(format!("{:012}", call % 50), record.to_string())];
        json!([{"page": "limit", "if_version": null, "records": records, "keep_ms": 600_000}])
    };
    let mut micros_each = |writes: &dyn Fn(usize) -> Value, reads: &[&str]| {
        let (start, before, mut calls) = (Instant::now(), redis.cpu_micros()?, 0);
        while start.elapsed() < SPAN {
            calls += 1;
            let call = json!({"mode": 0, "epoch": "1", "resets": false, "proposed_epoch": "1",
                "epoch_kept_ms": 300_000, "writes": writes(calls), "reads": reads, "inbox": "inbox"});
            script.key("bench:").arg(call.to_string()).invoke::<redis::Value>(&mut connection)?;
        }
        Result::Ok((redis.cpu_micros()? - before) / calls as f64)
    };
    let bare = micros_each(&|_| json!([]), &[])?;
    let written = micros_each(&write, &[])? - bare;
    let read = micros_each(&|_| json!([]), &["limit"])? - bare;
    let measured = format!(
        "{bare:.0} µs, {written:.0} µs more for a write, and {read:.0} µs for reading a page of 50 nodes"
    );
    report("A call to the coordinator, in Redis", measured);
    Ok(())
}
