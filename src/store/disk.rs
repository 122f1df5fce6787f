//! Whether SQLite can write. Many tasks write, and each only logs its own failure.

use parking_lot::Mutex;

use super::{Database, Store, StoreError};

const IO_ERROR: i32 = 10;
const FULL: i32 = 13;
/// A fact with no meaning, which is written only to learn whether writing works.
const PROBE: &str = "write_probe";

/// The last failure of the disk, until a probe has succeeded.
#[derive(Default)]
pub struct DiskFault(Mutex<Option<String>>);

impl DiskFault {
    pub(super) fn note<T>(&self, result: Result<T, sqlx::Error>) -> Result<T, StoreError> {
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => StoreError::Database(error),
        };
        if matches!(error.sqlite_code(), Some(IO_ERROR | FULL)) {
            *self.0.lock() = Some(error.to_string());
        }
        Err(error)
    }
}

impl Store {
    /// Why a write has failed since this was last asked, if one has. It then tries a write of its
    /// own, so the answer stays the same for as long as the fault lasts.
    pub async fn take_disk_fault(&self) -> Option<String> {
        let Database::Sqlite(_, fault) = &self.0 else { return None };
        let why = fault.0.lock().take()?;
        let _ = self.set_fact(PROBE, &super::unix_ms().to_string()).await;
        Some(why)
    }
}
