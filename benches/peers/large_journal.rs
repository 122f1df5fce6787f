//! Look-ups and pruning in a journal of ten million entries.

use std::{
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use crate::{
    Result,
    journal::{JOURNALED, on_postgresql as serve_on_postgresql, pay},
    load::{connect, exchange, runtime},
    postgres::Postgres,
    program::{MEASURED_CORE, Program, TOKEN},
    report,
};

const ENTRIES: u64 = 10_000_000;
/// The entries span the 116 days before this many days ago.
const NEWEST_AGE_DAYS: u64 = 100;

/// Keys and orders are scattered over their indexes, as random ones are.
fn scattered(number: u64) -> String {
    (number * 2_654_435_761 % 4_294_967_311).to_string()
}

/// `hex` writes the microsecond `at` with 14 digits, and `bytes` makes a blob of some length.
fn fill_statements(numbers: &str, hex: &str, bytes: fn(u32) -> String) -> Result<String> {
    let now_us = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64;
    let first_us = now_us - (NEWEST_AGE_DAYS * 86_400 + ENTRIES) * 1_000_000;
    let scattered = "(n * 2654435761 % 4294967311)";
    let notes = r#"{"origin":"http://127.0.0.1:18080","resource":"POST:http://127.0.0.1:18080/identified","headers":">x-order:order-0123456789\n"}"#;
    let (fingerprint, reply) = (bytes(16), bytes(300));
    Ok(format!(
        "INSERT INTO journal SELECT 'owr_' || {hex} || '0000000000000000', 'up', 'anonymous',
             'payment-' || {scattered}, 'held', {fingerprint}, 'T' || n,
             CASE WHEN n % 10000 = 0 THEN 'unknown' ELSE 'answered' END, 200, '', at / 1000, '',
             '{notes}', NULL, {reply}
         FROM (SELECT n, {first_us} + n * 1000000 AS at FROM ({numbers}) AS numbers) AS times;
         INSERT INTO journal_terms SELECT request_id, 'order-' || substr(key, 9) FROM journal"
    ))
}

pub fn on_sqlite(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let serve = || Program::outweir(MEASURED_CORE, scratch, JOURNALED, 18083);
    drop(until_ready(serve()?)?);
    let numbers = format!(
        "WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {ENTRIES}) SELECT n FROM counted"
    );
    let fill =
        fill_statements(&numbers, "printf('%014x', at)", |length| format!("zeroblob({length})"))?;
    runtime()?.block_on(async {
        let file = scratch.join("18083/outweir.db");
        let mut database = SqliteConnection::connect(&file.to_string_lossy()).await?;
        let quickly =
            "PRAGMA journal_mode = OFF; PRAGMA foreign_keys = OFF; PRAGMA cache_size = -3000000";
        sqlx::raw_sql(AssertSqlSafe(format!("{quickly}; {fill}"))).execute(&mut database).await?;
        database.close().await
    })?;
    let bytes = std::fs::metadata(scratch.join("18083/outweir.db"))?.len();
    report(
        "SQLite's file for each entry, with a reply of 300 bytes",
        format!("{} bytes", bytes / ENTRIES),
    );
    measure("SQLite", &until_ready(serve()?)?)
}

pub fn on_postgresql(scratch: &Path) -> Result<()> {
    let (_upstream, postgres) = (Program::upstream(scratch)?, Postgres::start()?);
    let serve = || serve_on_postgresql(scratch, &postgres, JOURNALED);
    drop(until_ready(serve()?)?);
    let numbers = format!("SELECT generate_series(1, {ENTRIES}::bigint) AS n");
    let bytes = |length| format!("decode(repeat('00', {length}), 'hex')");
    let fill = fill_statements(&numbers, "lpad(to_hex(at), 14, '0')", bytes)?;
    runtime()?.block_on(async {
        let mut database = PgConnection::connect(&postgres.url).await?;
        // This skips the check of each foreign key.
        let fill = format!("SET session_replication_role = replica; {fill}");
        for sql in [fill, "VACUUM ANALYZE".into(), "CHECKPOINT".into()] {
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut database).await?;
        }
        database.close().await
    })?;
    measure("PostgreSQL", &until_ready(serve()?)?)
}

fn until_ready(outweir: Program) -> Result<Program> {
    let ready = "GET /readyz HTTP/1.1\r\nhost: localhost\r\n\r\n";
    runtime()?
        .block_on(async { exchange(&mut connect(outweir.port + 100).await?, ready).await })?;
    Ok(outweir)
}

fn measure(database: &str, outweir: &Program) -> Result<()> {
    runtime()?.block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let api = format!("http://127.0.0.1:{}/api/v1", outweir.port + 100);
        let list = async |query: &str| {
            let reply =
                client.get(format!("{api}/journal?{query}")).bearer_auth(TOKEN).send().await?;
            Result::Ok(reply.error_for_status()?.json::<serde_json::Value>().await?["items"].take())
        };
        let mut times = Vec::new();
        for _ in 0..500 {
            let number = || rand::random_range(1..=ENTRIES);
            for query in [
                format!("upstream=up&key=payment-{}", scattered(number())),
                format!("upstream=up&id=T{}", number()),
                format!("upstream=up&q=order-{}", scattered(number())),
                "upstream=up&state=unknown&limit=1".into(),
            ] {
                let asked = Instant::now();
                list(&query).await?.get(0).ok_or(format!("{query} found nothing"))?;
                times.push(asked.elapsed());
            }
        }
        let figure = format!(
            "A look-up by key, stamp, header or state among 10 million entries, on {database}"
        );
        report(&figure, spread(times));

        let [journaled, _] = calls_for(outweir.port).await?;
        report(&format!("A journaled call there, on {database}"), journaled);
        let mut upstream: serde_json::Value = client
            .get(format!("{api}/upstreams/up"))
            .bearer_auth(TOKEN)
            .send()
            .await?
            .json()
            .await?;
        upstream["journal"]["keep"] = "5m".into();
        client.put(format!("{api}/upstreams/up")).bearer_auth(TOKEN).json(&upstream).send().await?;
        let is_kept =
            async |number: u64| Result::Ok(list(&format!("id=T{number}")).await?.get(0).is_some());
        while is_kept(1).await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let began = Instant::now();
        let [journaled, plain] = calls_for(outweir.port).await?;
        let (mut pruned, mut kept) = (1, ENTRIES - 1);
        while kept - pruned > 200 {
            let middle = ((pruned + kept) / 2) | 1;
            *(if is_kept(middle).await? { &mut kept } else { &mut pruned }) = middle;
        }
        let rate = pruned as f64 / began.elapsed().as_secs_f64();
        report(&format!("The same while {rate:.0} entries a second are pruned"), journaled);
        report("A call without a journal meanwhile", plain);
        Ok(())
    })
}

/// One caller sends a journaled call and a plain one in turn, for twenty seconds.
async fn calls_for(port: u16) -> Result<[String; 2]> {
    let (mut socket, mut times) = (connect(port).await?, [Vec::new(), Vec::new()]);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(20) {
        for (upstream, times) in ["up", "plain"].into_iter().zip(&mut times) {
            let sent = Instant::now();
            pay(&mut socket, upstream).await?;
            times.push(sent.elapsed());
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(times.map(spread))
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let ms = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    format!("{:.1} ms (99th percentile {:.1} ms, at worst {:.1} ms)", ms(50), ms(99), ms(100))
}
