//! A backup is a copy of the SQLite file, followed by its SHA-256 digest.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use sqlx::{ConnectOptions, Connection, sqlite::SqliteConnectOptions};
use tempfile::{NamedTempFile, TempDir};

use super::{
    DataFolder, Store, StoreError,
    sqlite::BUSY_TIMEOUT,
    takeover::{FollowUp, Replaced},
};
use crate::config::Digest;

const SEAL: &str = "\noutweir backup sha256 ";
const SEAL_LEN: u64 = SEAL.len() as u64 + 64;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{}: {source}", .path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("there is no database in {}; give the server's --data-dir", .0.display())]
    NoDatabase(PathBuf),
    #[error("the database {0} is not empty; create a new one to move into. Nothing was changed")]
    NotEmpty(String),
    #[error("{} belongs to the server; choose another name for the backup", .0.display())]
    OwnFile(PathBuf),
    #[error("{} {why}. Nothing was changed", .path.display())]
    Unusable { path: PathBuf, why: &'static str },
}

/// What a restore did.
pub struct Restored {
    pub follow_up: FollowUp,
    /// Where the database that was there has gone.
    pub replaced: Option<PathBuf>,
}

/// A consistent copy, whether or not a server is running.
pub async fn back_up(folder: &Path, file: &Path) -> Result<(), BackupError> {
    let database = fs::canonicalize(DataFolder::database_file(folder));
    let database = database.map_err(|_| BackupError::NoDatabase(folder.to_owned()))?;
    let target = std::path::absolute(file).map_err(about(file))?;
    let beside = fs::canonicalize(target.parent().unwrap_or(&target)).map_err(about(file))?;
    if Some(&*beside) == database.parent()
        && DataFolder::is_own_name(target.file_name().unwrap_or_default())
    {
        return Err(BackupError::OwnFile(file.to_owned()));
    }
    let draft = NamedTempFile::new_in(&beside).map_err(about(file))?;
    let copy = async {
        let options = SqliteConnectOptions::new().filename(&database).busy_timeout(BUSY_TIMEOUT);
        let mut connection = options.connect().await?;
        sqlx::query("VACUUM INTO $1")
            .bind(draft.path().to_string_lossy())
            .execute(&mut connection)
            .await?;
        connection.close().await
    };
    copy.await.map_err(StoreError::from)?;
    let seal = || {
        let digest = Digest::of_stream(&mut draft.as_file())?;
        write!(draft.as_file(), "{SEAL}{digest}")?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        sync_folder(&beside)
    };
    seal().map_err(about(file))
}

/// Builds the new database beside the present one, and puts it in place with one rename.
pub async fn restore(folder: &Path, file: &Path) -> Result<Restored, BackupError> {
    let unusable = |why| BackupError::Unusable { path: file.to_owned(), why };
    let mut backup = File::open(file).map_err(about(file))?;
    let (length, digest) = read_seal(&mut backup)
        .map_err(about(file))?
        .ok_or(unusable("was not made by outweir backup, or is cut short"))?;
    let _lock = DataFolder::lock(folder)?;
    let scratch = TempDir::with_prefix_in("restore-", folder).map_err(about(folder))?;
    let draft = DataFolder::lock(scratch.path())?.database()?;
    let mut copy = || {
        io::copy(&mut Read::take(&mut backup, length), &mut File::create(&draft)?)?;
        Digest::of_stream(&mut File::open(&draft)?)
    };
    if copy().map_err(about(file))? != digest {
        return Err(unusable("is damaged: it does not match its checksum"));
    }
    let store = Store::open_file(draft.clone()).await.map_err(|error| match error {
        StoreError::TooNew(_) => {
            unusable("was made by a newer version of Outweir; upgrade this one")
        }
        error => error.into(),
    })?;

    let database = DataFolder::database_file(folder);
    let merged = async { store.take_over(Replaced::read(&database).await?).await }.await;
    store.close().await;
    let follow_up = merged?;
    Ok(Restored { follow_up, replaced: replace(&database, &draft).map_err(about(&database))? })
}

/// The length and the digest of the database in a backup, which is left at its start.
fn read_seal(backup: &mut File) -> io::Result<Option<(u64, Digest)>> {
    let Some(length) = backup.metadata()?.len().checked_sub(SEAL_LEN) else { return Ok(None) };
    let mut seal = [0; SEAL_LEN as usize];
    backup.seek(io::SeekFrom::Start(length))?;
    backup.read_exact(&mut seal)?;
    backup.rewind()?;
    let digest = str::from_utf8(&seal).ok().and_then(|seal| seal.strip_prefix(SEAL)?.parse().ok());
    Ok(digest.map(|digest| (length, digest)))
}

fn replace(database: &Path, draft: &Path) -> io::Result<Option<PathBuf>> {
    let replaced = database.with_extension("db.replaced");
    let existed = database.exists();
    if existed {
        fs::copy(database, &replaced)?;
    }
    // A damaged database's log would otherwise be played into the new one.
    let log = database.with_extension("db-wal");
    if log.exists() {
        fs::rename(log, database.with_extension("db.replaced-wal"))?;
    }
    fs::rename(draft, database)?;
    database.parent().map(sync_folder).transpose()?;
    Ok(existed.then_some(replaced))
}

/// Makes a rename last. Only Unix lets a folder be opened.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> BackupError {
    move |source| BackupError::File { path: path.to_owned(), source }
}
