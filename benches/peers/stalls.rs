//! What many keys and many rules cost in memory, and how long they hold up other calls.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;

use crate::{
    Result,
    load::{Socket, connect, exchange, runtime, save_rate},
    program::{Program, RULES},
    report,
};

const BOTH_CORES: &str = "0,1";
const KEYED_RULE: &str = "[[flow_rules]]\nname = 'keyed'\nmatch = 'up'\ntype = 'rate'\nlimit = 5\nper = '1h'\nkey = 'header:user'\n";
const CALL: &str = "GET /up/items HTTP/1.1\r\n\r\n";

pub fn many_keys(scratch: &Path) -> Result<()> {
    const CALLERS: usize = 500;
    const KEYS: usize = 1_000_000;
    // The first keys also fill the recent calls and the sockets' buffers.
    const WARM_UP: usize = 100_000;
    let _upstream = Program::upstream(scratch)?;
    let outweir = Program::outweir(BOTH_CORES, scratch, &[RULES, KEYED_RULE].concat(), 18083)?;
    let port = outweir.port;
    let send = async |keys: std::ops::Range<usize>| {
        let mut callers = JoinSet::new();
        for first in 0..CALLERS {
            let keys = keys.clone().skip(first).step_by(CALLERS);
            callers.spawn(async move {
                let mut socket = connect(port).await?;
                for key in keys {
                    exchange(
                        &mut socket,
                        &format!("GET /up/items HTTP/1.1\r\nuser: {key}\r\n\r\n"),
                    )
                    .await?;
                }
                std::io::Result::Ok(())
            });
        }
        callers.join_all().await.into_iter().collect::<std::io::Result<()>>()
    };
    runtime()?.block_on(async {
        send(0..WARM_UP).await?;
        let before = outweir.resident_megabytes()?;
        send(WARM_UP..KEYS).await?;
        let each =
            (outweir.resident_megabytes()? - before) * 1024.0 * 1024.0 / (KEYS - WARM_UP) as f64;
        report("Memory for each live key, at a million", format!("{each:.0} bytes"));
        let (mut socket, mut stalls) = (connect(port).await?, Vec::new());
        for _ in 0..11 {
            let began = Instant::now();
            stalls.push(
                slowest_call(&mut socket, || began.elapsed() >= Duration::from_secs(1)).await?,
            );
        }
        report_stalls("The slowest other call in a second, with a million live keys", stalls);
        Ok(())
    })
}

/// One kind has at most 20,000 items, so half of the rules are connection rules.
pub fn edit_among_many_rules(scratch: &Path) -> Result<()> {
    let rules = |n| {
        let selector = format!("name = 'r{n}'\nmatch = 'http://127.0.0.1:18080/items/{n}'");
        format!(
            "[[flow_rules]]\n{selector}\ntype = 'rate'\nlimit = 9\n[[connection_rules]]\n{selector}\nmax_connections = 9\n"
        )
    };
    let rules = RULES.to_owned() + &(1..20_000).map(rules).collect::<String>();
    let _upstream = Program::upstream(scratch)?;
    let outweir = Program::outweir(BOTH_CORES, scratch, &rules, 18083)?;
    let admin = outweir.port + 100;
    runtime()?.block_on(async {
        let (mut socket, mut stalls) = (connect(outweir.port).await?, Vec::new());
        exchange(&mut socket, CALL).await?;
        for limit in 1_000_000..1_000_021 {
            let edit =
                tokio::spawn(async move { save_rate(&mut connect(admin).await?, limit).await });
            stalls.push(slowest_call(&mut socket, || edit.is_finished()).await?);
            edit.await??;
        }
        report_stalls("The slowest other call during an edit among 40,000 rules", stalls);
        Ok(())
    })
}

async fn slowest_call(socket: &mut Socket, is_over: impl Fn() -> bool) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    while !is_over() {
        let sent = Instant::now();
        exchange(socket, CALL).await?;
        longest = longest.max(sent.elapsed());
    }
    Ok(longest)
}

pub fn report_stalls(figure: &str, mut stalls: Vec<Duration>) {
    stalls.sort();
    let ms = |at: usize| stalls[at].as_secs_f64() * 1000.0;
    report(
        figure,
        format!("{:.1} ms (at worst {:.1} ms)", ms(stalls.len() / 2), ms(stalls.len() - 1)),
    );
}
