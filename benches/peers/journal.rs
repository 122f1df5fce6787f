//! What a journaled call costs, in disk syncs, time and CPU.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use sqlx::{Connection, PgConnection};

use crate::{
    Result,
    load::{Socket, connect, exchange, runtime},
    postgres::Postgres,
    program::{MEASURED_CORE, Program, pinned},
    report,
};

pub const JOURNALED: &str = r#"
[[allocators]]
name = "trace"

[[upstreams]]
name = "plain"
url = "http://127.0.0.1:18080"

[[upstreams]]
name = "up"
url = "http://127.0.0.1:18080"
stamp = { allocator = "trace", header = "X-Trace" }
record_headers = ["X-Order"]
journal = { keep = "400d" }
"#;

/// One payment with a key that no other has.
pub async fn pay(socket: &mut Socket, upstream: &str) -> std::io::Result<()> {
    let key = format!("{:032x}", rand::random::<u128>());
    let head =
        format!("POST /{upstream}/identified HTTP/1.1\r\nhost: localhost\r\ncontent-length: 8");
    exchange(
        socket,
        &format!("{head}\r\nidempotency-key: {key}\r\nx-order: o{key}\r\n\r\namount=5"),
    )
    .await
}

/// Each caller pays again as soon as it is answered. Gives the time of each call, shortest first.
fn pay_for(
    port: u16,
    upstream: &'static str,
    callers: usize,
    time: Duration,
) -> Result<Vec<Duration>> {
    let end = Instant::now() + time;
    let caller = move || async move {
        let (mut socket, mut times) = (connect(port).await?, Vec::new());
        while Instant::now() < end {
            let sent = Instant::now();
            pay(&mut socket, upstream).await?;
            times.push(sent.elapsed());
        }
        std::io::Result::Ok(times)
    };
    let times =
        runtime()?.block_on(futures_util::future::try_join_all((0..callers).map(|_| caller())));
    let mut times = times?.concat();
    times.sort();
    Ok(times)
}

fn report_syncs(database: &str, port: u16, syncs: impl Fn() -> Result<f64>) -> Result<()> {
    pay_for(port, "up", 1, Duration::from_secs(2))?;
    let run = |callers| {
        let before = syncs()?;
        let calls = pay_for(port, "up", callers, Duration::from_secs(10))?.len() as f64;
        Result::Ok((calls, syncs()? - before))
    };
    let (calls, syncs) = run(1)?;
    report(
        &format!("Disk syncs for a lone journaled call, on {database}"),
        format!("{:.2}", syncs / calls),
    );
    let (calls, syncs) = run(64)?;
    report(
        &format!("Journaled calls for each disk sync, with 64 callers, on {database}"),
        format!("{:.1}, at {:.0} calls a second", calls / syncs, calls / 10.0),
    );
    Ok(())
}

pub fn syncs_on_sqlite(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let log = scratch.join("syncs");
    let mut traced = pinned(MEASURED_CORE, "strace");
    traced.args(["-D", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o"]);
    traced.arg(&log).arg(env!("CARGO_BIN_EXE_outweir"));
    let outweir = Program::serve(traced, scratch, JOURNALED, 18083)?;
    report_syncs("SQLite", outweir.port, || {
        Ok(std::fs::read_to_string(&log)?.matches("sync(").count() as f64)
    })
}

pub fn on_postgresql(scratch: &Path, postgres: &Postgres, config: &str) -> Result<Program> {
    let mut outweir = pinned(MEASURED_CORE, env!("CARGO_BIN_EXE_outweir"));
    outweir.env("OUTWEIR_DATABASE", &postgres.url).env("OUTWEIR_SECRET_JOURNAL_KEY", "benchmark");
    Program::serve(outweir, scratch, config, 18083)
}

pub fn syncs_on_postgresql(scratch: &Path) -> Result<()> {
    let (_upstream, postgres) = (Program::upstream(scratch)?, Postgres::start()?);
    let outweir = on_postgresql(scratch, &postgres, JOURNALED)?;
    report_syncs("PostgreSQL", outweir.port, || {
        // An idle session reports its counts within ten seconds.
        std::thread::sleep(Duration::from_secs(11));
        runtime()?.block_on(async {
            let mut database = PgConnection::connect(&postgres.url).await?;
            let syncs = sqlx::query_scalar::<_, i64>("SELECT wal_sync FROM pg_stat_wal");
            Ok(syncs.fetch_one(&mut database).await? as f64)
        })
    })
}

pub fn cost(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let outweir = Program::outweir(MEASURED_CORE, scratch, JOURNALED, 18083)?;
    let median_ms = |upstream| {
        let times = pay_for(outweir.port, upstream, 1, Duration::from_secs(3))?;
        Result::Ok(times[times.len() / 2].as_secs_f64() * 1000.0)
    };
    report(
        "Added to a lone call by the journal",
        format!("{:.1} ms", median_ms("up")? - median_ms("plain")?),
    );
    let before = outweir.cpu_micros()?;
    let calls = pay_for(outweir.port, "up", 64, Duration::from_secs(10))?.len() as f64;
    let micros = (outweir.cpu_micros()? - before) / calls;
    report(
        "CPU per journaled call, with 64 callers",
        format!("{micros:.0} µs, at {:.0} calls a second", calls / 10.0),
    );
    Ok(())
}
