//! What only PostgreSQL needs: connections that never hang, locks, the instance lock, and notifications.

mod address;
mod instance_lock;
mod notifications;
mod pool;
mod witness;

use std::time::Duration;

pub use address::Address;
pub use instance_lock::{InstanceLock, LockMode, LockStatus};
pub use pool::{Pool, PooledConnection};

pub use witness::{CONNECTED_NODES, NodeRow, Witness, WitnessReply, WitnessRequest};

use super::StoreError;

/// How long the server has to answer a statement. It is longer than `lock_timeout`.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long it has to accept a connection, or to answer what takes it no work.
const QUICK_TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);

/// The database's own time, which all nodes share.
const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// The first halves of the keys of advisory locks.
#[derive(Clone, Copy)]
enum Class {
    Everything = 0x6f77_0001,
    Part,
    Instance,
    Session,
}

/// A connection that is cut off reports nothing for many minutes, so every wait has a limit.
async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, sqlx::Error>>,
) -> Result<T, StoreError> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| StoreError::Timeout)??)
}
