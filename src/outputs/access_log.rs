//! Each call's record as a line of JSON, written by a thread of its own.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use tokio::sync::oneshot;

use super::losses::Losses;
use crate::traffic::{RecentCall, RecordQueue, Telemetry};

const MAX_QUEUED: usize = 100_000;
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const LINES_PER_WRITE: usize = 256;

type Destination = Box<dyn Write + Send>;

/// The thread ends when this is dropped.
pub struct AccessLog {
    pub queue: Arc<RecordQueue>,
    commands: mpsc::Sender<Command>,
    losses: Losses,
}

enum Command {
    Reopen,
    /// It is answered when all that was queued has been written.
    Flush(oneshot::Sender<()>),
}

impl AccessLog {
    /// The path `-` is standard output.
    pub fn open(path: &Path, telemetry: &Arc<Telemetry>) -> io::Result<Self> {
        let queue = Arc::new(RecordQueue::new(MAX_QUEUED));
        let losses = Losses::new(telemetry, "access_log", "Lines of the access log");
        let writer = Writer {
            path: path.into(),
            destination: open_destination(path)?,
            has_partial_line: false,
            losses: losses.clone(),
        };
        let (commands, receiver) = mpsc::channel();
        let records = queue.clone();
        let thread = std::thread::Builder::new().name("access-log".into());
        thread.spawn(move || writer.run(&records, &receiver))?;
        Ok(Self { queue, commands, losses })
    }

    /// Opens the file anew, after it has been rotated.
    pub fn reopen(&self) {
        let _ = self.commands.send(Command::Reopen);
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.commands.send(Command::Flush(done));
        let _ = flushed.await;
    }

    pub async fn run(&self) {
        self.losses.watch(&self.queue).await;
    }
}

fn open_destination(path: &Path) -> io::Result<Destination> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(io::stdout()));
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o640);
    Ok(Box::new(options.append(true).create(true).open(path)?))
}

struct Writer {
    path: PathBuf,
    destination: Destination,
    /// Whether a failed write has left a line without its end.
    has_partial_line: bool,
    losses: Losses,
}

impl Writer {
    fn run(mut self, queue: &RecordQueue, commands: &mpsc::Receiver<Command>) {
        let mut batch = Vec::new();
        let mut text = Vec::new();
        loop {
            let command = commands.recv_timeout(WRITE_INTERVAL);
            queue.take_into(&mut batch);
            for calls in batch.chunks(LINES_PER_WRITE) {
                self.write(calls, &mut text);
            }
            match command {
                Ok(Command::Reopen) => self.reopen(),
                Ok(Command::Flush(done)) => _ = done.send(()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn reopen(&mut self) {
        match open_destination(&self.path) {
            Ok(destination) => self.destination = destination,
            Err(error) => self.losses.alert(format!(
                "The access log {} cannot be reopened, so its lines still go to the old file: {error}",
                self.path.display()
            )),
        }
    }

    /// `text` is only a buffer.
    fn write(&mut self, calls: &[RecentCall], text: &mut Vec<u8>) {
        text.clear();
        text.extend(self.has_partial_line.then_some(b'\n'));
        let first_line = text.len();
        for call in calls {
            // Writing to memory cannot fail.
            let _ = serde_json::to_writer(&mut *text, &call.view());
            text.push(b'\n');
        }
        let mut counted = Counted { destination: &mut self.destination, written: 0 };
        let result = counted.write_all(text);
        let written = counted.written;
        if let Some(last) = text[..written].last() {
            self.has_partial_line = *last != b'\n';
        }
        if let Err(error) = result {
            let lost = text[written.max(first_line)..].iter().filter(|byte| **byte == b'\n');
            self.losses.add(lost.count(), format_args!("{}: {error}", self.path.display()));
        }
    }
}

/// Tells how much of a failed `write_all` was written.
struct Counted<'a> {
    destination: &'a mut Destination,
    written: usize,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.destination.write(bytes).inspect(|count| self.written += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.destination.flush()
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::{
        metrics::Outcome,
        traffic::{RequestId, SeriesKey},
    };

    /// What has been written, and how many bytes it can hold.
    #[derive(Clone, Default)]
    struct Disk(Arc<Mutex<(Vec<u8>, usize)>>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let (written, size) = &mut *self.0.lock();
            match bytes.len().min(*size - written.len()) {
                0 => Err(io::ErrorKind::StorageFull.into()),
                room => written.write(&bytes[..room]),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn every_line_is_whole_or_counted_as_lost_wherever_the_disk_fills() {
        let calls = [(); 3]
            .map(|()| RecentCall::of(RequestId::now(), SeriesKey::default(), Outcome::Success));
        let line = serde_json::to_string(&calls[0].view()).unwrap().len() + 1;
        for size in [0, 1, line / 2, line, line + 1, 3 * line - 2] {
            let telemetry = Arc::new(Telemetry::new(None).unwrap());
            let disk = Disk(Arc::new(Mutex::new((Vec::new(), size))));
            let losses = Losses::new(&telemetry, "access_log", "Lines");
            let destination = Box::new(disk.clone());
            let mut writer =
                Writer { path: "log".into(), destination, has_partial_line: false, losses };
            writer.write(&calls, &mut Vec::new());
            writer.write(&calls, &mut Vec::new());
            disk.0.lock().1 = usize::MAX;
            writer.write(&calls, &mut Vec::new());
            let text = String::from_utf8(disk.0.lock().0.clone()).unwrap();
            let whole =
                text.lines().filter(|it| serde_json::from_str::<serde_json::Value>(it).is_ok());
            let lost = telemetry.metrics.output_dropped("access_log").get() as usize;
            assert_eq!((whole.count(), lost), (3 + size / line, 6 - size / line), "{size}");
        }
    }
}
