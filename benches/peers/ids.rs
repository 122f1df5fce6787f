//! What an ID costs, and what a slow disk does to its latency.

use std::path::Path;

use crate::{
    Result,
    load::{p99_at_rate, redis_incr, wrk_post},
    program::{MEASURED_CORE, Program, pinned},
    report,
    rounds::{cpu_each, take_turns},
};

const ALLOCATORS: &str = r#"
[[allocators]]
name = "orders"

# Too short a range for blocks to grow, so 5,000 IDs a second take five commits a second.
[[allocators]]
name = "short"
max = 200000
cycle = true
"#;

pub fn cpu_per_id(scratch: &Path) -> Result<()> {
    let redis = Program::redis(MEASURED_CORE, scratch, 18084)?;
    let outweir = Program::outweir(MEASURED_CORE, scratch, ALLOCATORS, 18085)?;
    let [ours, of_redis] = take_turns([
        &|| cpu_each(&outweir, |port| wrk_post(port, "/_/ids/orders", scratch)),
        &|| cpu_each(&redis, redis_incr),
    ])?;
    report("CPU per ID, beside Redis `INCR`", ours.beside(&of_redis, "µs"));
    Ok(())
}

pub fn slow_commits(scratch: &Path) -> Result<()> {
    let usual = Program::outweir(MEASURED_CORE, scratch, ALLOCATORS, 18086)?;
    // strace holds up each sync for 50 ms, and stops the server at no other system call.
    let mut slowed = pinned(MEASURED_CORE, "strace");
    slowed.args([
        "-D",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=fsync,fdatasync",
        "-e",
        "inject=fsync,fdatasync:delay_exit=50000",
    ]);
    let log = scratch.join("syncs");
    slowed.arg("-o").arg(&log).arg(env!("CARGO_BIN_EXE_outweir"));
    let slowed = Program::serve(slowed, scratch, ALLOCATORS, 18087)?;

    let p99 = |server: &Program| p99_at_rate(server.port, "POST /_/ids/short", 5000);
    let [with_slow, with_usual] = take_turns([&|| p99(&slowed), &|| p99(&usual)])?;
    let delayed = std::fs::read_to_string(log)?.matches("DELAYED").count();
    if delayed < 100 {
        return Err(format!("only {delayed} commits were slowed").into());
    }
    let slow = with_slow.median();
    let usual = with_usual.median();
    report(
        "Added to the 99th percentile by 50 ms commits, at 5,000 IDs a second",
        format!("{:.2} ms ({slow:.2} and {usual:.2} ms)", slow - usual),
    );
    Ok(())
}
