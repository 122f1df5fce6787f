//! What being one of three nodes costs, in CPU and in Redis commands.

use std::{path::Path, time::Instant};

use crate::{
    Result,
    load::wrk,
    postgres::Postgres,
    program::{LOAD_CORE, MEASURED_CORE, Program, RULES, pinned},
    report,
    rounds::{cpu_each, take_turns},
};

pub fn cpu_and_commands(scratch: &Path) -> Result<()> {
    let (_upstream, postgres) = (Program::upstream(scratch)?, Postgres::start()?);
    let redis = Program::redis(LOAD_CORE, scratch, 18084)?;
    let node = |port| {
        let mut outweir = pinned(MEASURED_CORE, env!("CARGO_BIN_EXE_outweir"));
        outweir
            .env("OUTWEIR_DATABASE", &postgres.url)
            .env("OUTWEIR_REDIS", "redis://127.0.0.1:18084");
        Program::serve(outweir, scratch, RULES, port)
    };
    let nodes = [node(18085)?, node(18086)?, node(18087)?];
    let alone = Program::outweir(MEASURED_CORE, scratch, RULES, 18083)?;
    let cost = |outweir| cpu_each(outweir, |port| wrk(port, "/up/items"));
    let [of_node, of_one] = take_turns([&|| cost(&nodes[0]), &|| cost(&alone)])?;
    report("CPU per call on one of three nodes, beside a lone one", of_node.beside(&of_one, "µs"));

    // Their 192 callers want more than the cap's 128 sockets, so shares keep moving.
    let (before, cpu_before, start) = (commands()?, redis.cpu_micros()?, Instant::now());
    let calls: Option<f64> = std::thread::scope(|scope| {
        let load = |port| scope.spawn(move || (0..20).map(|_| wrk(port, "/up/items").ok()).sum());
        let loads = nodes.each_ref().map(|node| load(node.port));
        loads.into_iter().map(|load| -> Option<f64> { load.join().ok()? }).sum()
    });
    let (after, seconds) = (commands()?, start.elapsed().as_secs_f64());
    let calls = calls.ok_or("calls failed")? / seconds;
    let [scripts, all] = [0, 1].map(|kind| (after[kind] - before[kind]) / seconds);
    let core = (redis.cpu_micros()? - cpu_before) / seconds / 1e4;
    report(
        "Redis, with three nodes under load",
        format!(
            "{scripts:.0} scripts and {all:.0} commands for {calls:.0} calls a second; {core:.1}% of a core"
        ),
    );
    Ok(())
}

/// How many scripts Redis has run, and how many commands, with those inside scripts.
fn commands() -> Result<[f64; 2]> {
    let mut connection = redis::Client::open("redis://127.0.0.1:18084")?.get_connection()?;
    let info: String = redis::cmd("INFO").arg("all").query(&mut connection)?;
    let count = |label| {
        let rest = info.split_once(label).ok_or(label)?.1;
        Result::Ok(rest.split([',', '\r']).next().unwrap_or_default().parse()?)
    };
    Ok([count("cmdstat_evalsha:calls=")?, count("total_commands_processed:")?])
}
