//! The command line: parse arguments, run a command.

mod apply;
mod backup;
mod calls;
mod check;
mod database;
mod demo;
mod document_file;
mod examples;
mod explain;
mod export;
mod import;
mod input;
mod network;
mod replay;
mod serve;
mod server;
mod signals;
mod status;
mod table;
mod token;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, CommandFactory, Parser};

/// Whatever stopped a command, as a message for its user.
type Error = Box<dyn std::error::Error + Send + Sync>;

/// A gateway for outbound HTTP: connection caps, rate limits and unique IDs for all your services.
#[derive(Parser)]
#[command(name = "outweir", version, max_term_width = 100, after_help = examples::ALL)]
enum Command {
    /// Run the gateway and its console
    #[command(after_help = examples::SERVE)]
    Serve(Box<serve::Serve>),
    /// Add and update configuration from a document, in one revision
    #[command(after_help = examples::APPLY)]
    Apply(apply::Apply),
    /// Print a server's configuration
    #[command(after_help = examples::EXPORT)]
    Export(export::Export),
    /// Show a server's nodes, upstreams and active alerts
    #[command(after_help = examples::STATUS)]
    Status(status::Status),
    /// List a server's recent calls, or show one call's record
    #[command(after_help = examples::CALLS)]
    Calls(calls::Calls),
    /// Say which rules would govern a call, and what each would do with it now
    #[command(after_help = examples::EXPLAIN)]
    Explain(explain::Explain),
    /// Make tokens for callers and for people
    #[command(subcommand, after_help = examples::TOKEN)]
    Token(token::Token),
    /// Validate a document, without a server
    #[command(after_help = examples::CHECK)]
    Check(check::Check),
    /// Turn Sentinel's or .NET's files into a document, without a server
    #[command(after_help = examples::IMPORT)]
    Import(import::Import),
    /// Run recorded calls against flow rules on a virtual clock, without a server
    #[command(after_help = examples::REPLAY)]
    Replay(replay::Replay),
    /// Copy the database to a file, even while it serves
    #[command(after_help = examples::BACKUP)]
    Backup(backup::BackupFile),
    /// Put a backup in place, while the server is stopped
    #[command(after_help = examples::RESTORE)]
    Restore(backup::BackupFile),
    /// Move a stopped server's database into an empty PostgreSQL database
    #[command(after_help = examples::MIGRATE)]
    Migrate(database::Migrate),
    /// Make a PostgreSQL database safe to serve after it was restored from a backup
    #[command(after_help = examples::RECOVER)]
    Recover(database::Recover),
    /// Print a script that completes these commands in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

pub fn run() -> ExitCode {
    let command = Command::parse();
    let execute = || -> Result<ExitCode, Error> {
        // Calls have threads of their own. These two serve the admin port and the database.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("admin")
            .enable_all()
            .build()?;
        let done = match command {
            Command::Serve(serve) => runtime.block_on(serve.run()),
            Command::Apply(apply) => return runtime.block_on(apply.run()),
            Command::Export(export) => runtime.block_on(export.run()),
            Command::Status(status) => runtime.block_on(status.run()),
            Command::Calls(calls) => runtime.block_on(calls.run()),
            Command::Explain(explain) => runtime.block_on(explain.run()),
            Command::Token(token) => runtime.block_on(token.run()),
            Command::Check(check) => check.run(),
            Command::Import(import) => import.run(),
            Command::Replay(replay) => replay.run(),
            Command::Backup(file) => runtime.block_on(file.back_up()),
            Command::Restore(file) => runtime.block_on(file.restore()),
            Command::Migrate(migrate) => runtime.block_on(migrate.run()),
            Command::Recover(recover) => runtime.block_on(recover.run()),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "outweir", &mut script);
                print(&String::from_utf8_lossy(&script))
            }
        };
        done.map(|()| ExitCode::SUCCESS)
    };
    match execute() {
        Ok(code) => code,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[derive(Args)]
struct DataDir {
    /// The folder for the database and the admin token [default: outweir in your user data folder]
    #[arg(long, env = "OUTWEIR_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    fn path(&self) -> Result<PathBuf, Error> {
        let default = || dirs::data_local_dir().map(|folder| folder.join("outweir"));
        Ok(self
            .data_dir
            .clone()
            .or_else(default)
            .ok_or("this user has no data folder; give --data-dir")?)
    }
}

/// There is no option for it, since other users can read a command line.
fn token_from_environment() -> Result<Option<String>, Error> {
    let token = std::env::var_os("OUTWEIR_TOKEN").map(|token| token.into_string());
    Ok(token
        .transpose()
        .map_err(|_| "OUTWEIR_TOKEN is not UTF-8 text")?
        .map(|token| token.trim().to_owned()))
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), Error> {
    write_out(text).map(drop)
}

/// Like [`print()`], and says whether the reader is still there.
fn write_out(text: &str) -> Result<bool, Error> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}
