use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use crate::{
    Result,
    program::{LOAD_CORE, pinned},
};

/// Debian's throwaway server, which lasts until its standard input closes.
pub struct Postgres {
    pub url: String,
    child: Child,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let script = r#"echo "postgres://$PGUSER:$PGPASSWORD@127.0.0.1:$PGPORT/postgres"; cat"#;
        let mut command = pinned(LOAD_CORE, "pg_virtualenv");
        command
            .args(["-t", "-o", "fsync=on", "-o", "max_wal_size=8GB", "sh", "-c", script])
            .env("PGPORT", "18089");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.as_mut().ok_or("no output")?).lines();
        let url = lines.map_while(std::io::Result::ok).find(|line| line.starts_with("postgres:"));
        Ok(Self { url: url.ok_or("pg_virtualenv did not start")?, child })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
