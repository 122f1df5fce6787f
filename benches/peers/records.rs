//! What a call's record costs, and each output that shows it.

use std::{path::Path, process::Command, time::Duration};

use crate::{
    Result,
    load::{wrk, wrk_traced},
    program::{MEASURED_CORE, Program, RULES, pinned},
    report,
    rounds::{cpu_each, take_turns},
};

/// Its replies have a vendor's request ID, as most real ones do.
const PATH: &str = "/up/identified";

type Load = fn(u16) -> Result<f64>;

fn this_build() -> Command {
    pinned(MEASURED_CORE, env!("CARGO_BIN_EXE_outweir"))
}

fn beside_no_output(figure: &str, scratch: &Path, with_output: Command) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let plain = Program::serve(this_build(), scratch, RULES, 18083)?;
    let with_output = Program::serve(with_output, scratch, RULES, 18084)?;
    // An output writes its last records after the load has ended.
    let load =
        |port| wrk_traced(port, PATH).inspect(|_| std::thread::sleep(Duration::from_millis(300)));
    let [with, without] =
        take_turns([&|| cpu_each(&with_output, load), &|| cpu_each(&plain, load)])?;
    report(figure, with.beside(&without, "µs"));
    Ok(())
}

pub fn cpu_with_access_log(scratch: &Path) -> Result<()> {
    let mut outweir = this_build();
    outweir.env("OUTWEIR_ACCESS_LOG", scratch.join("access.log"));
    beside_no_output("CPU per call with the access log, beside none", scratch, outweir)
}

pub fn cpu_with_spans(scratch: &Path) -> Result<()> {
    let mut outweir = this_build();
    outweir.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:18080");
    outweir.env("OTEL_BSP_SCHEDULE_DELAY", "100");
    beside_no_output("CPU per call with a span for each, beside none", scratch, outweir)
}

/// It runs only if `OUTWEIR_OTHER_BUILD` names a binary, such as one from before a change.
pub fn cpu_beside_other_build(scratch: &Path) -> Result<()> {
    let Ok(other) = std::env::var("OUTWEIR_OTHER_BUILD") else { return Ok(()) };
    let _upstream = Program::upstream(scratch)?;
    let this = Program::serve(this_build(), scratch, RULES, 18083)?;
    let other = Program::serve(pinned(MEASURED_CORE, &other), scratch, RULES, 18084)?;
    let loads: [(&str, Load); 2] = [
        ("a plain call", |port| wrk(port, "/up/items")),
        ("a traced call with a vendor's request ID", |port| wrk_traced(port, PATH)),
    ];
    for (call, load) in loads {
        let [ours, theirs] = take_turns([&|| cpu_each(&this, load), &|| cpu_each(&other, load)])?;
        report(&format!("CPU for {call}, beside the other build"), ours.beside(&theirs, "µs"));
    }
    Ok(())
}
