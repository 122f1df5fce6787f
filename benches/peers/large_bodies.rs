//! How long a large body's key holds up the other calls on its thread.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    Result,
    load::{connect, exchange, runtime},
    program::{Program, RULES, pinned},
    stalls::report_stalls,
};

/// It refuses each call that has the key, so that no body goes on to the upstream.
const KEYED_RULE: &str =
    "[[flow_rules]]\nname = 'keyed'\nmatch = 'up'\ntype = 'rate'\nlimit = 0\nkey = 'json:to'\n";
const BODIES: usize = 20;

pub fn stall_from_json_key(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let mut command = pinned("0,1", env!("CARGO_BIN_EXE_outweir"));
    command.env("OUTWEIR_THREADS", "1");
    let outweir = Program::serve(command, scratch, &[RULES, KEYED_RULE].concat(), 18083)?;
    let port = outweir.port;
    let fields: String = (0..340_000).map(|n| format!("\"{n}\":0,")).collect();
    let body = format!("{{{fields}\"to\":1}}");
    let request =
        format!("POST /up/items HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());

    let mut stalls = Vec::new();
    let runtime = runtime()?;
    let mut other = runtime.block_on(connect(port))?;
    for _ in 0..BODIES {
        let request = request.clone();
        let large =
            runtime.spawn(async move { exchange(&mut connect(port).await?, &request).await });
        let mut longest = Duration::ZERO;
        while !large.is_finished() {
            let sent = Instant::now();
            runtime.block_on(exchange(&mut other, "GET /up/items HTTP/1.1\r\n\r\n"))?;
            longest = longest.max(sent.elapsed());
        }
        if !runtime.block_on(large)?.is_err_and(|head| head.to_string().starts_with("http/1.1 429"))
        {
            return Err("the large body's key was not read".into());
        }
        stalls.push(longest);
    }
    report_stalls("The slowest other call while a `json:` key is read from 340,000 fields", stalls);
    Ok(())
}
