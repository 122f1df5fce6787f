//! What the ledger's script costs Redis as nodes are added. This process stands in for them all.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Result,
    program::{MEASURED_CORE, Program},
    report,
};

const SCRIPT: &str = include_str!("../../src/cluster/ledger.lua");
/// Longer than a new ledger takes to settle.
const SPAN: Duration = Duration::from_secs(3);

pub fn cost_per_script(scratch: &Path) -> Result<()> {
    let redis = Program::redis(MEASURED_CORE, scratch, 18084)?;
    let mut connection = redis::Client::open("redis://127.0.0.1:18084")?.get_connection()?;
    let (script, mut sequence) = (redis::Script::new(SCRIPT), 0);
    for nodes in [3, 50] {
        let mut micros_each = |limits: usize| {
            let entry = |limit| {
                json!({"name": format!("limit {limit}"), "limit": 100 * nodes, "holding": 100,
                       "need": 150, "least": 1, "linger_ms": 1000, "durable": false})
            };
            let reports: Vec<_> = (0..limits).map(entry).collect();
            let (start, before, first) = (Instant::now(), redis.cpu_micros()?, sequence);
            while start.elapsed() < SPAN {
                sequence += 1;
                let request = json!({"node": format!("{:012}", sequence % nodes), "leaves": false,
                                     "sequence": sequence, "counted": [], "reports": reports});
                let mut call = script.key(format!("{nodes}:"));
                call.arg(request.to_string()).invoke::<redis::Value>(&mut connection)?;
            }
            Result::Ok((redis.cpu_micros()? - before) / (sequence - first) as f64)
        };
        let (bare, with_ten) = (micros_each(0)?, micros_each(10)?);
        let each = (with_ten - bare) / 10.0;
        report(
            &format!("A ledger script, with {nodes} nodes"),
            format!("{bare:.0} µs, and {each:.0} µs for each limit that all are short of"),
        );
    }
    Ok(())
}
