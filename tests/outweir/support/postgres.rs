use std::{
    fs,
    net::SocketAddr,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::{Child, Command, Stdio},
};

use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::*;

const NOBODY: u32 = 65534;

/// Debian's PostgreSQL server, on a free loopback port, until it is dropped.
pub struct Postgres {
    pub address: SocketAddr,
    server: Child,
    folder: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "password-of-the-tests";

    pub async fn start() -> Self {
        Self::with_tls(None).await
    }

    /// With an authority, it takes only connections over TLS.
    pub async fn with_tls(pki: Option<&Pki>) -> Self {
        Self::launch(pki, None).await
    }

    pub async fn with_clock(clock: &FakeClock) -> Self {
        Self::launch(None, Some(clock)).await
    }

    async fn launch(pki: Option<&Pki>, clock: Option<&FakeClock>) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        let write = |name: &str, text: &str| {
            let file = path.join(name);
            fs::write(&file, text).unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
            chown(file, user(), None).unwrap();
        };
        chown(path, user(), None).unwrap();
        write("password", Self::PASSWORD);
        let mut init = program("initdb", path);
        init.args(["-D", "data", "-U", "outweir", "--pwfile=password", "-A", "password"]);
        init.args(["--no-sync", "--no-locale", "-E", "UTF8"]);
        let made = tokio::process::Command::from(init).output().await.unwrap();
        assert!(made.status.success(), "{made:?}");

        let address = free_address();
        let mut server = program("postgres", path);
        server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-B", "16MB"]);
        server.args(["-p", &address.port().to_string()]);
        server.envs(clock.map(FakeClock::variables).unwrap_or_default());
        if let Some(pki) = pki {
            let (certificate, key) = pki.issue("127.0.0.1");
            write("data/server.crt", &certificate.pem());
            write("data/server.key", &key.serialize_pem());
            write("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 password");
            server.arg("-l");
        }
        let server = server.stderr(fs::File::create(path.join("log")).unwrap()).spawn().unwrap();
        let mut postgres = Self { address, server, folder };
        eventually("PostgreSQL starts", async || {
            let log = fs::read_to_string(postgres.folder.path().join("log")).unwrap();
            assert!(postgres.server.try_wait().unwrap().is_none(), "{log}");
            log.contains("ready to accept connections")
        })
        .await;
        postgres
    }

    pub fn url(&self) -> String {
        self.url_at(self.address)
    }

    /// The URL through a relay.
    pub fn url_at(&self, address: SocketAddr) -> String {
        format!("postgres://outweir:{}@{address}/postgres", Self::PASSWORD)
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url()).await.unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike a kill, this also ends its children and frees its shared memory.
        let quit = format!("kill -QUIT {}", self.server.id());
        if let Ok(None) = self.server.try_wait() {
            let _ = Command::new("sh").args(["-c", &quit]).status();
            let _ = self.server.wait();
        }
    }
}

/// Whom to run it as, since it refuses to run as root.
fn user() -> Option<u32> {
    (fs::metadata("/proc/self").unwrap().uid() == 0).then_some(NOBODY)
}

fn program(name: &str, folder: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("install postgresql");
    let newest = versions.map(|version| version.unwrap().path()).max().unwrap();
    unprivileged(newest.join("bin").join(name), folder)
}

/// A program that refuses to run as root, with `folder` as its own.
pub fn unprivileged(program: impl AsRef<std::ffi::OsStr>, folder: &Path) -> Command {
    chown(folder, user(), None).unwrap();
    let mut command = Command::new(program);
    command.current_dir(folder).stdin(Stdio::null());
    if let Some(user) = user() {
        command.uid(user).gid(user);
    }
    command
}
