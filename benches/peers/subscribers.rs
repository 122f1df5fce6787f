//! What subscribers and open consoles cost.

use std::{io, path::Path, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt},
    task::JoinSet,
    time::Instant,
};

use crate::{
    Result,
    load::{Socket, connect, exchange, runtime, save_rate, wrk},
    program::{MEASURED_CORE, Program, RULES, TOKEN},
    report,
    rounds::{cpu_each, take_turns},
};

const SUBSCRIBERS: usize = 5000;
const CHANGES: usize = 21;
const CONSOLES: usize = 10;

pub fn fan_out(scratch: &Path) -> Result<()> {
    let (outweir, admin) = start(scratch, 18084)?;
    let bearer = format!("authorization: Bearer {TOKEN}");
    runtime()?.block_on(async {
        let before = outweir.resident_megabytes()?;
        let mut streams = Vec::new();
        for _ in 0..SUBSCRIBERS {
            streams.push(subscribe(admin, "changes", &bearer).await?);
        }
        let mut control = connect(admin).await?;
        let mut times = Vec::new();
        for limit in 1..=CHANGES {
            let sent = Instant::now();
            save_rate(&mut control, limit).await?;
            for stream in &mut streams {
                until(stream, "data: ").await?;
            }
            times.push(sent.elapsed().as_millis());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        times.sort();
        let median = times[CHANGES / 2];
        let worst = times[CHANGES - 1];
        report(
            "From sending a change until 5,000 subscribers have it",
            format!("{median} ms (at worst {worst} ms)"),
        );
        let each = (outweir.resident_megabytes()? - before) * 1024.0 / SUBSCRIBERS as f64;
        report("Resident memory per subscriber", format!("{each:.1} KB"));
        Ok(())
    })
}

pub fn cpu_with_consoles(scratch: &Path) -> Result<()> {
    let _upstream = Program::upstream(scratch)?;
    let (watched, admin) = start(scratch, 18085)?;
    let (alone, _) = start(scratch, 18086)?;
    let runtime = runtime()?;
    let mut consoles = JoinSet::new();
    for _ in 0..CONSOLES {
        let cookie = runtime.block_on(log_in(admin))?;
        consoles.spawn_on(console(admin, cookie), runtime.handle());
    }
    let cost = |outweir| cpu_each(outweir, |port| wrk(port, "/up/items"));
    let [with, without] = take_turns([&|| cost(&watched), &|| cost(&alone)])?;
    if let Some(ended) = consoles.try_join_next() {
        return Err(format!("a console stopped: {ended:?}").into());
    }
    report("CPU per call with ten consoles open, beside none", with.beside(&without, "µs"));
    Ok(())
}

/// The server and its admin port.
fn start(scratch: &Path, port: u16) -> Result<(Program, u16)> {
    Ok((Program::outweir(MEASURED_CORE, scratch, RULES, port)?, port + 100))
}

/// Does what an open overview does: it fetches itself at each `metrics` event.
async fn console(admin: u16, cookie: String) -> io::Result<()> {
    let mut events = subscribe(admin, "metrics,changes,alerts", &cookie).await?;
    let mut pages = connect(admin).await?;
    loop {
        until(&mut events, "event: metrics").await?;
        exchange(&mut pages, &format!("GET / HTTP/1.1\r\nhost: localhost\r\n{cookie}\r\n\r\n"))
            .await?;
    }
}

/// The `Cookie` header of a new login.
async fn log_in(admin: u16) -> io::Result<String> {
    let mut socket = connect(admin).await?;
    let body = format!("token={TOKEN}");
    let request = format!(
        "POST /login HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await?;
    let line = until(&mut socket, "set-cookie: ").await?;
    Ok(line.split(';').next().unwrap_or_default().replacen("set-", "", 1))
}

async fn subscribe(admin: u16, topics: &str, credential: &str) -> io::Result<Socket> {
    let mut socket = connect(admin).await?;
    let request = format!(
        "GET /api/v1/events?topics={topics} HTTP/1.1\r\nhost: localhost\r\n{credential}\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).await?;
    let status = until(&mut socket, "HTTP/1.1 ").await?;
    if status.contains(" 200 ") {
        Ok(socket)
    } else {
        Err(io::Error::other(status + "is ulimit -Hn under 20000?"))
    }
}

/// The next line that starts so.
async fn until(socket: &mut Socket, start: &str) -> io::Result<String> {
    let mut line = String::new();
    while !line.starts_with(start) {
        line.clear();
        if socket.read_line(&mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(line)
}
