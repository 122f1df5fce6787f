//! What a held login costs, beside a key in a fixed header.

use std::path::Path;

use crate::{
    Result,
    load::wrk,
    program::{MEASURED_CORE, Program, RULES, pinned},
    report,
    rounds::{cpu_each, take_turns},
};

const FIXED: &str = "headers = { Authorization = { secret = 'KEY', prefix = 'Bearer ' } }";
const OAUTH2: &str = "auth = { type = 'oauth2', token_url = 'http://127.0.0.1:18080/token', \
    client_id = 'shop', client_secret = { secret = 'KEY' } }";
const AWS: &str = "auth = { type = 'aws', region = 'eu-west-1', service = 's3', \
    access_key_id = { secret = 'KEY' }, secret_access_key = { secret = 'KEY' } }";
const FAILOVER: &str = "failover = ['other']";
const OTHER: &str = "[[upstreams]]\nname = 'other'\nurl = 'http://127.0.0.1:18080/other'";

pub fn cpu_beside_fixed_header(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let serve = |fields: &str, port| {
        let mut outweir = pinned(MEASURED_CORE, env!("CARGO_BIN_EXE_outweir"));
        outweir.env("OUTWEIR_SECRET_KEY", "a-dummy-key-for-the-benchmark");
        let name = "name = \"up\"";
        let rules = RULES.replacen(name, &format!("{name}\nanonymous = true\n{fields}"), 1);
        Program::serve(outweir, scratch, &format!("{rules}\n{OTHER}"), port)
    };
    let fixed = serve(FIXED, 18083)?;
    let with_failover = format!("{FIXED}\n{FAILOVER}");
    let load = |port| wrk(port, "/up/items");
    for (kind, fields) in
        [("OAuth2", OAUTH2), ("SigV4", AWS), ("an unused failover", &with_failover)]
    {
        let other = serve(fields, 18084)?;
        let [with, without] = take_turns([&|| cpu_each(&other, load), &|| cpu_each(&fixed, load)])?;
        report(
            &format!("CPU per call with {kind}, beside a fixed header"),
            with.beside(&without, "µs"),
        );
    }
    Ok(())
}
