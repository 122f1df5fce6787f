//! The task that speaks HTTP on a socket. It moves to the thread of the call that takes the socket,
//! which costs less than waking another thread at each step of each call.

use std::{
    future::poll_fn,
    io,
    sync::{Arc, Weak},
    task::Poll,
    thread::{self, ThreadId},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::tcp::Registration;

/// Reads and writes the socket until the connection ends.
type Protocol = BoxFuture<'static, ()>;

/// A handle to a connection's task. Dropping it closes the socket.
pub struct Driver {
    pub task: Task,
    registration: Registration,
    /// Earlier tasks, now empty. Each is ended from its own thread, so as not to wake that one.
    earlier_tasks: Vec<Task>,
}

pub struct Task {
    pub handle: AbortHandle,
    pub thread: ThreadId,
    /// Only the task keeps it alive, so a socket never closes under the pool's lock.
    protocol: Weak<Mutex<Option<Protocol>>>,
}

impl Driver {
    pub fn spawn(protocol: Protocol, registration: Registration) -> Self {
        Self { task: Task::spawn(protocol), registration, earlier_tasks: Vec::new() }
    }

    /// Fails if the socket has closed.
    pub async fn move_here(&mut self) -> io::Result<()> {
        let protocol = self.task.protocol.upgrade().and_then(|shared| shared.lock().take());
        let protocol = protocol.ok_or(io::ErrorKind::NotConnected)?;
        self.registration.move_here()?;
        let earlier = std::mem::replace(&mut self.task, Task::spawn(protocol));
        self.earlier_tasks.retain(|task| task.thread != self.task.thread);
        self.earlier_tasks.push(earlier);
        // A write that had to wait would spend the call's quota before its time. Meanwhile the new
        // task runs once, so that the request wakes it and not the old one.
        self.registration.writable().await
    }
}

impl Task {
    fn spawn(protocol: Protocol) -> Self {
        let shared = Arc::new(Mutex::new(Some(protocol)));
        let protocol = Arc::downgrade(&shared);
        let task = tokio::spawn(poll_fn(move |cx| {
            let mut protocol = shared.lock();
            protocol.take_if(|protocol| protocol.as_mut().poll(cx).is_ready());
            if protocol.is_some() { Poll::Pending } else { Poll::Ready(()) }
        }));
        Self { handle: task.abort_handle(), thread: thread::current().id(), protocol }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}
