//! What more rules and more threads do to the cost of a call.

use std::{path::Path, time::Instant};

use crate::{
    Result,
    load::{connect, runtime, save_rate, wrk, wrk_on},
    program::{MEASURED_CORE, Program, RULES, pinned},
    report,
    rounds::{cpu_each, take_turns},
};

const BOTH_CORES: &str = "0,1";

/// All are rules of the one upstream, each for another path.
pub fn many_rules(scratch: &Path) -> Result<()> {
    let rule = |n| {
        format!(
            "[[flow_rules]]\nname = 'r{n}'\nmatch = 'http://127.0.0.1:18080/items/{n}'\ntype = 'rate'\nlimit = 9\n"
        )
    };
    let rules = RULES.to_owned() + &(1..10_000).map(rule).collect::<String>();
    let _upstream = Program::upstream(scratch)?;
    let many = Program::outweir(MEASURED_CORE, scratch, &rules, 18083)?;
    let one = Program::outweir(MEASURED_CORE, scratch, RULES, 18084)?;
    let cost = |outweir| cpu_each(outweir, |port| wrk(port, "/up/items/all"));
    let [with_many, with_one] = take_turns([&|| cost(&many), &|| cost(&one)])?;
    report("CPU per call with 10,000 rules, beside one", with_many.beside(&with_one, "µs"));

    let mut times = runtime()?.block_on(async {
        let mut admin = connect(many.port + 100).await?;
        let mut times = Vec::new();
        for limit in 1..=21 {
            let sent = Instant::now();
            save_rate(&mut admin, limit).await?;
            times.push(sent.elapsed().as_millis());
        }
        Result::Ok(times)
    })?;
    times.sort();
    let measured = format!("{} ms (at worst {} ms)", times[10], times[20]);
    report("A change among 10,000 rules, until it is in force", measured);
    Ok(())
}

pub fn two_threads(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let start = |threads, port| {
        let mut outweir = pinned(BOTH_CORES, env!("CARGO_BIN_EXE_outweir"));
        outweir.env("OUTWEIR_THREADS", threads);
        Program::serve(outweir, scratch, RULES, port)
    };
    let two = start("2", 18083)?;
    let one = start("1", 18084)?;
    let cost = |outweir| cpu_each(outweir, |port| wrk_on(BOTH_CORES, port, "/up/items"));
    let [on_two, on_one] = take_turns([&|| cost(&two), &|| cost(&one)])?;
    report("CPU per call on two threads, beside one", on_two.beside(&on_one, "µs"));
    Ok(())
}
