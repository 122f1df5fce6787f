//! The task that speaks HTTP on a socket. It moves to the thread of the call that takes the socket,
//! which costs less than waking another thread at each step of each call.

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
    /// Earlier tasks, now empty. Each is ended from its own thread, so as not to wake that one.
    left_behind: Vec<(ThreadId, AbortHandle)>,
}

impl Driver {
    pub fn spawn(connection: Connection, registration: Registration) -> Self {
        let ((connection, task), thread) = (drive(connection), thread::current().id());
        Self { connection, registration, task, thread, left_behind: Vec::new() }
    }

    /// Fails if the socket has closed.
    pub async fn move_here(&mut self) -> io::Result<()> {
        let connection = self.connection.upgrade().and_then(|shared| shared.lock().take());
        let connection = connection.ok_or(io::ErrorKind::NotConnected)?;
        self.registration.move_here()?;
        let here = thread::current().id();
        self.left_behind.extract_if(.., |(at, _)| *at == here).for_each(|(_, task)| task.abort());
        self.left_behind.push((self.thread, self.task.clone()));
        ((self.connection, self.task), self.thread) = (drive(connection), here);
        // A write that had to wait would spend the call's quota before its time. Meanwhile the new
        // task runs once, so that the request wakes it and not the old one.
        self.registration.writable().await
    }
}

fn drive(connection: Connection) -> (Weak<Mutex<Option<Connection>>>, AbortHandle) {
    let shared = Arc::new(Mutex::new(Some(connection)));
    let connection = Arc::downgrade(&shared);
    let task = tokio::spawn(poll_fn(move |cx| {
        let mut connection = shared.lock();
        connection.take_if(|connection| connection.as_mut().poll(cx).is_ready());
        if connection.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }));
    (connection, task.abort_handle())
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.task.abort();
        self.left_behind.iter().for_each(|(_, task)| task.abort());
    }
}
