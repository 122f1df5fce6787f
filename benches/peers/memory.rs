//! What idle clients and a slow reader cost in memory.

use std::{fs::File, path::Path, time::Duration};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Result,
    load::{connect, exchange, runtime},
    program::{MEASURED_CORE, Program, RULES},
    report,
};

const CALL: &str = "GET /up/items HTTP/1.1\r\nhost: localhost\r\n\r\n";

/// Each has made one call, and keeps its connection.
pub fn idle_clients(scratch: &Path) -> Result<()> {
    const CLIENTS: usize = 10_000;
    let _upstream = Program::upstream(scratch)?;
    let outweir = Program::outweir(MEASURED_CORE, scratch, RULES, 18083)?;
    runtime()?.block_on(async {
        exchange(&mut connect(outweir.port).await?, CALL).await?;
        let before = outweir.resident_megabytes()?;
        let mut clients = Vec::new();
        for _ in 0..CLIENTS {
            let mut client = connect(outweir.port).await?;
            exchange(&mut client, CALL).await?;
            clients.push(client);
        }
        let each = (outweir.resident_megabytes()? - before) * 1024.0 / CLIENTS as f64;
        report("Memory for each idle client, at 10,000", format!("{each:.1} KB"));
        Ok(())
    })
}

pub fn slow_reader(scratch: &Path) -> Result<()> {
    const MEGABYTES: u64 = 1024;
    File::create(scratch.join("huge"))?.set_len(MEGABYTES << 20)?;
    let _upstream = Program::upstream(scratch)?;
    let outweir = Program::outweir(MEASURED_CORE, scratch, RULES, 18083)?;
    runtime()?.block_on(async {
        let mut reader = connect(outweir.port).await?;
        exchange(&mut reader, CALL).await?;
        let before = outweir.resident_megabytes()?;
        let mut most = 0f64;
        let mut piece = vec![0; 1 << 20];
        reader.write_all(CALL.replace("items", "files/huge").as_bytes()).await?;
        for _ in 0..MEGABYTES {
            tokio::time::timeout(Duration::from_secs(10), reader.read_exact(&mut piece)).await??;
            tokio::time::sleep(Duration::from_millis(10)).await;
            most = most.max(outweir.resident_megabytes()?);
        }
        let extra = format!("{:.1} MB", most - before);
        report("Extra memory while 1 GiB streams to a slow reader", extra);
        Ok(())
    })
}
