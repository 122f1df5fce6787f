//! One secret's file. It is checked on a blocking thread, one check at a time, so a file system
//! that hangs costs one thread and delays only the calls that need this secret.

use std::{
    fs::{self, Metadata},
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{SecretError, Value, not_empty};
use crate::config::Name;

/// Room for a whole bundle of certificates.
const MAX_BYTES: u64 = 1 << 20;
/// So many calls in each second wait for a check of their own, and so see a change at once.
const EXACT_CALLS: u32 = 100;
/// Further calls share a check of up to this age, which bounds the cost of switching threads.
const MAX_AGE: Duration = Duration::from_millis(10);
/// A value that has just gone is looked for again this many times, [`MAX_AGE`] apart.
const REWRITE_POLLS: u32 = 30;
/// When a check takes longer than this, calls go on with the last value.
const SLOW_CHECK: Duration = Duration::from_secs(1);
/// Without a last value, calls fail when a check takes longer than this.
const HUNG_CHECK: Duration = Duration::from_secs(5);
/// File times are coarse, so a file this new may change again and keep its version.
const RECENTLY_WRITTEN: Duration = Duration::from_secs(2);

pub struct SecretFile {
    name: Name,
    path: PathBuf,
    state: Mutex<State>,
    /// The last text that was read, so that an unchanged file costs only a `stat`.
    contents: Mutex<Option<(Version, Value)>>,
}

struct State {
    /// When the last finished check began, and what it found.
    checked: Option<(Instant, Value)>,
    running: Option<Check>,
    second_began: Instant,
    calls_this_second: u32,
}

#[derive(Clone)]
struct Check {
    began: Instant,
    /// False if the check was cancelled, as it is when the runtime stops.
    finished: Shared<BoxFuture<'static, bool>>,
}

impl SecretFile {
    pub fn new(name: Name, path: PathBuf) -> Self {
        let state = State {
            checked: None,
            running: None,
            second_began: Instant::now(),
            calls_this_second: 0,
        };
        Self { name, path, state: Mutex::new(state), contents: Mutex::default() }
    }

    pub async fn current(self: Arc<Self>) -> Value {
        let oldest = {
            let mut state = self.state.lock();
            let oldest = state.count_call(Instant::now());
            if let Some(value) = state.checked_since(oldest) {
                return value;
            }
            oldest
        };
        Box::pin(self.wait_for_check(oldest)).await
    }

    async fn wait_for_check(self: Arc<Self>, oldest: Instant) -> Value {
        // A check that was already running may have missed a change, so this can take two.
        loop {
            let (check, last) = {
                let mut state = self.state.lock();
                if let Some(value) = state.checked_since(oldest) {
                    return value;
                }
                let last = state.checked.as_ref().map(|(_, value)| value.clone());
                (state.running.get_or_insert_with(|| self.start_check()).clone(), last)
            };
            let timeout = if last.is_some() { SLOW_CHECK } else { HUNG_CHECK };
            if timeout_at(check.began + timeout, check.finished).await != Ok(true) {
                return last.unwrap_or_else(|| Err(self.unreadable("reading its file timed out")));
            }
        }
    }

    fn start_check(self: &Arc<Self>) -> Check {
        let began = Instant::now();
        let file = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let value = file.read_past_rewrite();
            let mut state = file.state.lock();
            state.checked = Some((began, value));
            state.running = None;
        });
        Check { began, finished: task.map(|ended| ended.is_ok()).boxed().shared() }
    }

    /// A file is empty or missing for a moment while an editor or a shell's `>` replaces it.
    fn read_past_rewrite(&self) -> Value {
        let had_value = matches!(self.state.lock().checked, Some((_, Ok(_))));
        for _ in 0..if had_value { REWRITE_POLLS } else { 0 } {
            match self.read() {
                Err(SecretError::Empty(_) | SecretError::Missing(_)) => std::thread::sleep(MAX_AGE),
                value => return value,
            }
        }
        self.read()
    }

    /// Blocks on the file system.
    pub fn read(&self) -> Value {
        self.read_if_changed().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Err(SecretError::Missing(self.name.clone())),
            _ => Err(self.unreadable(error)),
        })
    }

    fn read_if_changed(&self) -> io::Result<Value> {
        let metadata = fs::metadata(&self.path)?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES {
            return Err(io::Error::other("it must be a file of at most 1 MiB"));
        }
        let version = Version::of(&metadata);
        let mut contents = self.contents.lock();
        if let Some((known, value)) = &*contents
            && *known == version
        {
            return Ok(value.clone());
        }
        let is_settled = !version.is_recent();
        let value = self.decode(&fs::read(&self.path)?);
        *contents = is_settled.then(|| (version, value.clone()));
        Ok(value)
    }

    fn decode(&self, bytes: &[u8]) -> Value {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(self.unreadable("it must be UTF-8 text"));
        }
        not_empty(&self.name, text.trim().into())
    }

    fn unreadable(&self, why: impl ToString) -> SecretError {
        SecretError::Unreadable(self.name.clone(), why.to_string())
    }
}

impl State {
    /// Gives the earliest moment at which a check that serves this call may have begun.
    fn count_call(&mut self, now: Instant) -> Instant {
        if now - self.second_began >= Duration::from_secs(1) {
            self.second_began = now;
            self.calls_this_second = 0;
        }
        if self.calls_this_second < EXACT_CALLS {
            self.calls_this_second += 1;
            return now;
        }
        now.checked_sub(MAX_AGE).unwrap_or(now)
    }

    fn checked_since(&self, oldest: Instant) -> Option<Value> {
        let (began, value) = self.checked.as_ref()?;
        (*began >= oldest).then(|| value.clone())
    }
}

#[derive(PartialEq)]
struct Version {
    modified: Option<SystemTime>,
    length: u64,
    /// A file swapped for another, as Kubernetes does, may keep its time and length.
    inode: u64,
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Self { modified: metadata.modified().ok(), length: metadata.len(), inode }
    }

    fn is_recent(&self) -> bool {
        let age = self.modified.and_then(|modified| modified.elapsed().ok());
        age.is_some_and(|age| age < RECENTLY_WRITTEN)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tempfile::TempDir;
    use tokio::time::advance;

    use super::*;

    fn secret(folder: &TempDir, name: &str, text: &str) -> Arc<SecretFile> {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        Arc::new(SecretFile::new(name.parse().unwrap(), path))
    }

    /// Blocks every read of the file until the result is dropped.
    fn hang(file: &Arc<SecretFile>) -> mpsc::Sender<()> {
        let (release, released) = mpsc::channel();
        let holder = file.clone();
        std::thread::spawn(move || {
            let _contents = holder.contents.lock();
            let _ = released.recv();
        });
        while !file.contents.is_locked() {
            std::thread::yield_now();
        }
        release
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_is_seen_by_the_next_call_and_under_load_within_the_age_of_a_check() {
        let folder = TempDir::new().unwrap();
        let file = secret(&folder, "KEY", "");
        for call in 0..EXACT_CALLS {
            advance(Duration::from_millis(1)).await;
            fs::write(&file.path, call.to_string()).unwrap();
            assert_eq!(*file.clone().current().await.unwrap(), call.to_string());
        }
        fs::write(&file.path, "new").unwrap();
        advance(MAX_AGE).await;
        assert_eq!(&*file.clone().current().await.unwrap(), "99");
        advance(Duration::from_millis(1)).await;
        assert_eq!(&*file.current().await.unwrap(), "new");
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_file_keeps_its_last_value_or_fails_by_name_and_delays_no_other() {
        let folder = TempDir::new().unwrap();
        let [known, unread, other] =
            ["KNOWN", "UNREAD", "OTHER"].map(|name| secret(&folder, name, "sk-1"));
        known.clone().current().await.unwrap();
        advance(MAX_AGE).await;
        let _hung = [hang(&known), hang(&unread)];
        let waiting = [&known, &unread].map(|file| tokio::spawn(file.clone().current()));
        tokio::task::yield_now().await;
        assert_eq!(&*other.current().await.unwrap(), "sk-1");

        advance(HUNG_CHECK).await;
        let [with_last, without] = waiting;
        assert_eq!(&*with_last.await.unwrap().unwrap(), "sk-1");
        assert_eq!(
            without.await.unwrap().unwrap_err().to_string(),
            "secret UNREAD cannot be read: reading its file timed out"
        );
        // The clock stands still while a check runs, so this would hang if it waited again.
        assert_eq!(&*known.current().await.unwrap(), "sk-1");
    }
}
