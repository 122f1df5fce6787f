//! Stops a port, so that calls fail for as short a time as possible.
//!
//! A new process cannot start until this one has ended. So the port stays open while long calls
//! drain, and closes only when all that is left will end soon.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    net::TcpListener,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Clients, Handler,
    client::{Activity, Client, Phase},
    rejection,
};

/// A call that has waited or streamed for longer than this is a long one.
const SHORT: Duration = Duration::from_millis(500);
/// How long a call that began just before the port closed may wait for its reply. Breaking it off
/// would leave its outcome unknown, which is worse than the refusals that the wait causes.
const LAST_CALL: Duration = Duration::from_secs(5);
/// How long calls that were broken off have to be answered, once they are stored.
const LAST_REPLIES: Duration = Duration::from_millis(500);
/// How long clients then have to read their replies and close.
const LAST_READS: Duration = Duration::from_millis(200);
const CHECK_EVERY: Duration = Duration::from_millis(20);

impl Clients {
    /// Serves on until no call is open or `timeout` has passed, and then closes the port.
    /// [`Self::finish_short_calls`] and [`Self::finish_replies`] follow.
    pub async fn drain<H: Handler>(
        &self,
        listener: TcpListener,
        handler: Arc<H>,
        timeout: Duration,
    ) {
        let deadline = Instant::now() + timeout;
        tokio::select! {
            () = self.accept(&listener, handler.clone()) => {}
            () = self.close_earlier_connections(timeout) => {}
        }
        let mut next_pause = Instant::now();
        loop {
            let long_calls = async {
                sleep_until(next_pause.min(deadline)).await;
                self.wait_while(Activity::is_long_call, deadline).await;
            };
            tokio::select! {
                () = self.accept(&listener, handler.clone()) => {}
                () = long_calls => {}
            }
            // New calls now wait in the listener's backlog. They are served after all if one of
            // the open calls turns out to be long.
            self.port.ends_keep_alive.store(true, Relaxed);
            self.wait_while(|it| it.is_short(SHORT), Instant::now() + SHORT.min(timeout)).await;
            if !self.any(Activity::is_call) || Instant::now() >= deadline {
                break;
            }
            self.port.ends_keep_alive.store(false, Relaxed);
            next_pause = Instant::now() + SHORT;
        }
        self.refuse_backlog(listener);
        self.close_connections();
    }

    /// A balancer of connections moves a client only when it connects again. A busy client is told
    /// in its next reply, so that the close does not meet a call on its way.
    async fn close_earlier_connections(&self, timeout: Duration) {
        let earlier = self.clients_now();
        self.port.ends_keep_alive.store(true, Relaxed);
        self.wait_while(Activity::is_call, Instant::now() + SHORT.min(timeout)).await;
        self.port.ends_keep_alive.store(false, Relaxed);
        for client in earlier.iter().filter_map(Weak::upgrade) {
            client.close();
        }
    }

    /// Waits, for at most `timeout`, for the calls that began lately. False if any call is left.
    pub async fn finish_short_calls(&self, timeout: Duration) -> bool {
        let max_wait = LAST_CALL.min(timeout);
        self.wait_while(|it| it.is_short(max_wait), Instant::now() + max_wait).await;
        !self.any(Activity::is_call)
    }

    /// Waits briefly for the last replies to reach their clients. Tunnels end with the process.
    pub async fn finish_replies(&self, time_to_store: Duration) {
        let deadline = Instant::now() + time_to_store + LAST_REPLIES;
        self.wait_while(|it| it.phase == Phase::AwaitingReply, deadline).await;
        self.wait_while(|it| it.phase != Phase::Upgraded, Instant::now() + LAST_READS).await;
    }

    /// For a port that no longer accepts: closes each connection once its present call has ended.
    pub async fn close(&self, timeout: Duration) {
        self.close_connections();
        self.wait_while(|_| true, Instant::now() + timeout).await;
    }

    fn close_connections(&self) {
        for client in self.open_clients() {
            client.close();
        }
    }

    /// Closing the listener would reset these connections, and their clients could not tell that
    /// nothing was sent.
    fn refuse_backlog(&self, listener: TcpListener) {
        let Ok(listener) = listener.into_std() else { return };
        let backlog = listener.incoming().map_while(Result::ok);
        for stream in backlog.take(self.port.limits.max_connections as usize) {
            self.turn_away(stream, &rejection::stopping());
        }
    }

    async fn wait_while(&self, is_awaited: impl Fn(&Activity) -> bool, deadline: Instant) {
        while Instant::now() < deadline && self.any(&is_awaited) {
            sleep(CHECK_EVERY).await;
        }
    }

    fn any(&self, holds: impl Fn(&Activity) -> bool) -> bool {
        let now = Instant::now();
        self.open_clients().any(|client| holds(&client.activity(now)))
    }

    fn open_clients(&self) -> impl Iterator<Item = Arc<Client>> {
        self.clients_now().into_iter().filter_map(|client| client.upgrade())
    }

    fn clients_now(&self) -> Vec<Weak<Client>> {
        self.port.clients.lock().values().cloned().collect()
    }
}

impl Activity {
    fn is_call(&self) -> bool {
        matches!(self.phase, Phase::AwaitingReply | Phase::Replying | Phase::Upgraded)
    }

    fn is_long_call(&self) -> bool {
        self.is_call() && self.age >= SHORT
    }

    /// Whether a call has begun, or is about to, and may well end soon.
    fn is_short(&self, max_wait_for_reply: Duration) -> bool {
        match self.phase {
            Phase::AwaitingReply => self.age < max_wait_for_reply,
            Phase::ReadingHead | Phase::Replying | Phase::Upgraded => self.age < SHORT,
            Phase::Idle | Phase::Closing => false,
        }
    }
}
