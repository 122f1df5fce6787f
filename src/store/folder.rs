use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::StoreError;
use crate::config::Digest;

/// The folder that holds the database and the admin token, locked against a second server.
pub struct DataFolder {
    path: PathBuf,
    /// The system frees it however the process ends.
    lock: File,
}

impl DataFolder {
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path).map_err(unusable(path))?;
        let lock = open_private(&path.join("outweir.lock")).map_err(unusable(path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(unusable(path)(error)),
        }
    }

    pub fn token_file(folder: &Path) -> PathBuf {
        folder.join("admin-token")
    }

    /// The token kept in `folder`. Reading it needs no lock.
    pub fn read_token(folder: &Path) -> io::Result<String> {
        let bytes = fs::read(Self::token_file(folder))?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned())
    }

    /// The token kept here, made now if there is none.
    pub fn admin_token(&self) -> Result<String, StoreError> {
        let file = Self::token_file(&self.path);
        let make = || {
            let token = Digest::new_secret();
            // A temporary file is private, and renaming it leaves no half-written token.
            let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
            writeln!(draft, "{token}")?;
            draft.as_file().sync_all()?;
            draft.persist(&file)?;
            Ok(token)
        };
        match Self::read_token(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => make(),
            read => read,
        }
        .map_err(unusable(&file))
    }

    pub(super) fn is_own_name(name: &std::ffi::OsStr) -> bool {
        let own = ["outweir.db", "outweir.db-wal", "outweir.db-shm", "outweir.lock", "admin-token"];
        own.iter().any(|own| name.eq_ignore_ascii_case(own))
    }

    pub(super) fn database_file(folder: &Path) -> PathBuf {
        folder.join("outweir.db")
    }

    /// Made here so that it is private, and so that SQLite cannot settle for reading only.
    pub(super) fn database(&self) -> Result<PathBuf, StoreError> {
        let path = Self::database_file(&self.path);
        open_private(&path).map_err(unusable(&path))?;
        Ok(path)
    }
}

impl Drop for DataFolder {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is just being started shares the file.
        let _ = self.lock.unlock();
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |source| StoreError::Folder { path: path.to_owned(), source }
}
