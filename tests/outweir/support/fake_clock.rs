use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use tempfile::TempDir;

/// Moves the wall clock of other programs, through libfaketime.
pub struct FakeClock(TempDir);

impl FakeClock {
    pub fn new() -> Self {
        let clock = Self(TempDir::new().unwrap());
        // PostgreSQL runs as another user.
        fs::set_permissions(clock.0.path(), Permissions::from_mode(0o755)).unwrap();
        clock.set_offset("+0");
        clock
    }

    pub fn set_offset(&self, offset: &str) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, offset).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(0o644)).unwrap();
        fs::rename(draft, self.0.path().join("offset")).unwrap();
    }

    /// The environment of a program that reads this clock.
    pub fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        let folders = fs::read_dir("/usr/lib").unwrap().map(|folder| folder.unwrap().path());
        let mut files = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
        vec![
            ("LD_PRELOAD", files.find(|file| file.exists()).expect("install faketime")),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset")),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}
