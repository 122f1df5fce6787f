//! No background task dies unnoticed: it is started again, or the node stops.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::sync::watch;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// For a task that holds nothing that limits or IDs depend on. `start` makes each run of it.
pub async fn restarting<F: Future<Output = ()>>(task: &'static str, start: impl Fn() -> F) {
    loop {
        let _ = AssertUnwindSafe(start()).catch_unwind().await;
        tracing::error!(task, "a background task died; starting it again");
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

/// Watches the tasks that cannot be started again, because one that panics may leave the state of
/// a limit half changed. Wrap each in [`Self::essential`], spawn it anywhere, and stop the node
/// when [`Self::failed`] returns.
#[derive(Clone, Default)]
pub struct Supervisor(watch::Sender<Option<&'static str>>);

impl Supervisor {
    /// A task that returns or is cancelled has not failed.
    pub fn essential<F: Future>(
        &self,
        task: &'static str,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let failure = self.0.clone();
        async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                tracing::error!(task, "a background task died; stopping");
                failure.send_replace(Some(task));
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// The name of an essential task that has died.
    pub async fn failed(&self) -> &'static str {
        let failure = self.0.subscribe().wait_for(Option::is_some).await.map(|task| *task);
        failure.ok().flatten().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::timeout;

    use super::*;
    use crate::app::{App, Settings};

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_or_returns_is_started_again_after_a_delay() {
        let runs = Cell::new(0);
        let task = restarting("test", || async {
            runs.set(runs.get() + 1);
            assert_ne!(runs.get() % 2, 1, "every other run panics");
        });
        timeout(RESTART_DELAY * 7 / 2, task).await.unwrap_err();
        assert_eq!(runs.get(), 4);
    }

    #[tokio::test]
    async fn a_node_fails_when_an_essential_task_panics_and_not_when_one_returns() {
        let folder = tempfile::tempdir().unwrap();
        let app = App::start(Settings::new(folder.path().into())).await.unwrap();
        let supervisor = &app.services.supervisor;
        supervisor.essential("finished", async {}).await;
        assert!(app.failed().now_or_never().is_none());
        let broken = supervisor.essential("broken", async { panic!("a planted fault") });
        app.services.priority_runtime.spawn(broken);
        assert_eq!(timeout(Duration::from_secs(30), app.failed()).await, Ok("broken"));
        app.stop().await.unwrap();
    }
}
