//! Long computations of the admin port, kept off the threads that run its async tasks.

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::Semaphore;

use super::Problem;

/// Runs closures on blocking threads, in order of arrival. They get at most half of the cores, so
/// that any number of pages leaves the rest to calls.
pub struct Workers(Arc<Semaphore>);

impl Default for Workers {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Semaphore::new((cores / 2).max(1)).into())
    }
}

impl Workers {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        // The closure holds the permit, because it keeps running if the request is dropped.
        let permit = self.0.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        done.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    }
}
