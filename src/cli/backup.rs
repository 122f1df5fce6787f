use std::path::PathBuf;

use clap::Args;

use super::{DataDir, Error, print};
use crate::{
    store::{self, FollowUp, Restored},
    traffic::rfc3339,
};

#[derive(Args)]
pub struct BackupFile {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    data_dir: DataDir,
    /// Read only so that the data folder is not mistaken for the database in use.
    #[arg(long, env = "OUTWEIR_DATABASE", hide = true, hide_env_values = true)]
    database: Option<String>,
}

impl BackupFile {
    pub async fn back_up(self) -> Result<(), Error> {
        if self.database.is_some() {
            return Err("this command copies a data folder's database; with --database, use PostgreSQL's own pg_dump".into());
        }
        store::back_up(&self.data_dir.path()?, &self.file).await?;
        print(&format!("Backed up to {}.\n", self.file.display()))
    }

    pub async fn restore(self) -> Result<(), Error> {
        if self.database.is_some() {
            return Err("this command restores a data folder's database; with --database, stop all nodes, use PostgreSQL's own pg_restore, and then run outweir recover".into());
        }
        let Restored { follow_up, replaced } =
            store::restore(&self.data_dir.path()?, &self.file).await?;
        let mut text = format!("Restored {}.\n", self.file.display());
        text += &match replaced {
            Some(file) => format!("The database that was here is kept as {}.\n", file.display()),
            None => "No token or secret comes from a backup, so services need new tokens.\n".into(),
        };
        print(&(text + &advice(&follow_up)))
    }
}

pub fn advice(FollowUp { to_advance: allocators, journal_gap }: &FollowUp) -> String {
    let mut text = String::new();
    if !allocators.is_empty() {
        text += "These allocators may have issued more since the backup, so they answer 503 until you\n\
                 advance them past the last ID in use, in the console or at /api/v1/allocators/NAME/advance:\n";
        text.extend(allocators.iter().map(|name| format!("  {name}\n")));
    }
    if let Some(gap) = journal_gap {
        let [from, to] = [gap.from_ms, gap.to_ms].map(rfc3339);
        text += &format!(
            "The journal lacks the calls from {from} to {to}, so their keys could be sent again.\n\
             If a server has used the database since it lost calls, the span began earlier.\n\
             Journaled calls get 503 until an admin acknowledges that, on the console's Journal page\n\
             or with POST /api/v1/journal/acknowledge. Stored replies open only under the secret\n\
             journal-key that they were stored with, which is in no backup.\n"
        );
    }
    text
}
