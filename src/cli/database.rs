//! The commands that work on PostgreSQL while no node runs.

use clap::Args;

use super::{DataDir, Error, backup::advice, print};
use crate::store::{self, Address};

#[derive(Args)]
struct Database {
    /// The PostgreSQL database, as postgres://USER:PASSWORD@HOST:PORT/NAME
    #[arg(long, env = "OUTWEIR_DATABASE", hide_env_values = true, value_name = "URL")]
    database: String,
}

#[derive(Args)]
pub struct Migrate {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    data_dir: DataDir,
}

impl Migrate {
    pub async fn run(self) -> Result<(), Error> {
        let address: Address = self.database.database.parse()?;
        let moved = match store::transfer(&self.data_dir.path()?, &address).await? {
            true => "Moved everything",
            false => "Everything had already been moved",
        };
        print(&format!(
            "{moved} to {address}. Serve with --database from now on.\n\
             Secrets and the admin token are files, and stay where they are.\n\
             If an upstream has a journal, give every node the secret journal-key.\n"
        ))
    }
}

#[derive(Args)]
pub struct Recover {
    #[command(flatten)]
    database: Database,
    /// Keep the tokens, although any that were deleted since the backup work again
    #[arg(long)]
    keep_tokens: bool,
}

impl Recover {
    pub async fn run(self) -> Result<(), Error> {
        let address: Address = self.database.database.parse()?;
        let follow_up = store::recover(&address, self.keep_tokens).await?;
        let ended = if self.keep_tokens { "logins" } else { "logins and tokens" };
        print(&format!(
            "Recovered {address}. All {ended} have ended, and followers will read the document again.\n{}",
            advice(&follow_up)
        ))
    }
}
