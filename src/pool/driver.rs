//! The task that speaks HTTP on a socket. It moves to the thread of the call that takes the socket,
//! since waking another thread at each step would cost more than the rest of the call.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::Poll,
    thread::{self, ThreadId},
};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::counted::Registration;

type Connection = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

/// Dropping it closes the socket.
pub struct Driver {
    /// Only the task keeps it alive, so a socket never closes under the pool's lock.
    connection: Weak<Mutex<Option<Connection>>>,
    registration: Registration,
    pub task: AbortHandle,
    pub thread: ThreadId,
}

impl Driver {
    pub fn spawn(connection: Connection, registration: Registration) -> Self {
        let shared = Arc::new(Mutex::new(Some(connection)));
        let connection = Arc::downgrade(&shared);
        let task = tokio::spawn(poll_fn(move |cx| {
            let mut connection = shared.lock();
            connection.take_if(|connection| connection.as_mut().poll(cx).is_ready());
            if connection.is_some() { Poll::Pending } else { Poll::Ready(()) }
        }));
        Self { connection, registration, task: task.abort_handle(), thread: thread::current().id() }
    }

    /// Fails if the socket has closed.
    pub async fn move_here(&mut self) -> io::Result<()> {
        let connection = self.connection.upgrade().and_then(|shared| shared.lock().take());
        let connection = connection.ok_or(io::ErrorKind::NotConnected)?;
        self.registration.move_here().await?;
        *self = Self::spawn(connection, self.registration.clone());
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.task.abort();
    }
}
