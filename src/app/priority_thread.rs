//! A thread for the work that calls wait for, such as commits of quota and of ID blocks.

use std::io;

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

/// Runs the tasks that are spawned on `runtime`, until it is dropped. Nothing that the admin port
/// does runs here, so no page or scrape can delay them.
pub struct PriorityThread {
    pub runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl PriorityThread {
    pub async fn start() -> io::Result<Self> {
        let (_stop, stopped) = oneshot::channel();
        let (report, started) = oneshot::channel();
        // The thread builds its own runtime, because one may not be dropped inside another.
        std::thread::Builder::new().name("priority".into()).spawn(move || {
            match Builder::new_current_thread().thread_name("blocking").enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        Ok(Self { runtime: started.await.map_err(io::Error::other)??, _stop })
    }
}
