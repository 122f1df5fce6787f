use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle, time::Instant};

use super::{
    DialError, Lease, Wanted,
    counted::{LINGER, Place},
    socket::Socket,
};

/// An admitted call waits here only for sockets to close, unless the cap fell under its feet.
const MAX_WAIT: Duration = Duration::from_secs(5);
const ABOUT_AS_NEW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default)]
pub struct Sockets {
    pub dialling: u64,
    pub active: u64,
    pub idle: u64,
    pub closing: u64,
}

/// The sockets to one origin.
pub struct OriginPool {
    state: Mutex<State>,
    changed: Notify,
    idle_room: Arc<AtomicUsize>,
}

#[derive(Default)]
struct State {
    cap: u64,
    /// One for each [`Place`]: every socket that the peer may take for open.
    open: u64,
    /// One for each [`Lease`], those that are dialling included.
    leased: u64,
    dialling: u64,
    /// Longest idle first.
    idle: Vec<Idle>,
    /// Whether a call may be waiting for one.
    is_awaited: bool,
    drivers: Vec<AbortHandle>,
    is_cut: bool,
}

/// What choosing a socket needs lies beside it, so that a search touches no other thread's.
pub struct Idle {
    pub thread: ThreadId,
    pub since: Instant,
    pub socket: Box<Socket>,
}

impl State {
    /// A call that began after the cut would be written, and its caller never told.
    fn add_driver(&mut self, driver: AbortHandle) {
        if self.is_cut { driver.abort() } else { self.drivers.push(driver) }
    }

    /// The client's own socket, if it has one. Otherwise the newest that fits, since the peer is
    /// least likely to be closing it. Among those that are about as new, this thread's comes first.
    fn best_idle(&self, wanted: &Wanted<'_>) -> Option<usize> {
        if let Some(owner) = wanted.owner {
            let is_own = |idle: &Idle| idle.socket.belongs_to(owner) && idle.socket.fits(wanted);
            if let Some(position) = self.idle.iter().rposition(is_own) {
                return Some(position);
            }
        }
        let (here, newest) = (thread::current().id(), self.idle.last()?.since);
        let newest_first = self.idle.iter().enumerate().rev();
        let mut as_new = newest_first.take_while(|(_, idle)| newest - idle.since < ABOUT_AS_NEW);
        let own = as_new.find(|(_, idle)| idle.thread == here && idle.socket.fits(wanted));
        let any = || self.idle.iter().rposition(|idle| idle.socket.fits(wanted));
        own.map(|(position, _)| position).or_else(any)
    }
}

pub enum Taken {
    Idle(Lease),
    Room(Lease, Place),
}

impl OriginPool {
    pub fn new(cap: u64, idle_room: Arc<AtomicUsize>) -> Self {
        Self {
            state: Mutex::new(State { cap, ..State::default() }),
            changed: Notify::new(),
            idle_room,
        }
    }

    /// An idle socket that fits, or room to dial one.
    pub async fn take(self: &Arc<Self>, wanted: &Wanted<'_>) -> Result<Taken, DialError> {
        match self.try_take(wanted) {
            Some(taken) => Ok(taken),
            None => Box::pin(tokio::time::timeout(MAX_WAIT, self.make_room(wanted)))
                .await
                .unwrap_or(Err(DialError::NoRoom)),
        }
    }

    async fn make_room(self: &Arc<Self>, wanted: &Wanted<'_>) -> Result<Taken, DialError> {
        let mut evicted_until = Instant::now();
        loop {
            let changed = self.changed.notified();
            if let Some(taken) = self.try_take(wanted) {
                return Ok(taken);
            }
            // No idle socket fits, so one gives way; another only once that one is surely gone.
            if Instant::now() >= evicted_until && self.evict(wanted)? {
                evicted_until = Instant::now() + LINGER;
            }
            let _ = tokio::time::timeout(LINGER, changed).await;
        }
    }

    /// Closes the longest idle socket, passing over those in the middle of a login if it can.
    fn evict(&self, wanted: &Wanted<'_>) -> Result<bool, DialError> {
        let now = Instant::now();
        let mut state = self.state.lock();
        match state.idle.iter().position(|idle| !idle.socket.is_mid_login(now)) {
            Some(position) => {
                self.close_idle(&mut state, position);
                Ok(true)
            }
            None if wanted.yields_to_logins && !state.idle.is_empty() => {
                Err(DialError::LoginsInProgress)
            }
            None => Ok(self.close_longest_idle(&mut state)),
        }
    }

    fn try_take(self: &Arc<Self>, wanted: &Wanted<'_>) -> Option<Taken> {
        let mut state = self.state.lock();
        if let Some(position) = state.best_idle(wanted) {
            let socket = state.idle.remove(position).socket;
            self.idle_room.fetch_add(1, Relaxed);
            state.leased += 1;
            return Some(Taken::Idle(Lease::new(self.clone(), Some(socket), wanted.times)));
        }
        state.is_awaited |= state.open >= state.cap;
        (state.open < state.cap).then(|| {
            state.open += 1;
            state.leased += 1;
            state.dialling += 1;
            Taken::Room(Lease::new(self.clone(), None, wanted.times), Place::new(self.clone()))
        })
    }

    /// A second place for a call that is dialling, unless the cap is reached.
    pub fn spare_place(self: &Arc<Self>) -> Option<Place> {
        let mut state = self.state.lock();
        (state.open < state.cap).then(|| {
            state.open += 1;
            Place::new(self.clone())
        })
    }

    pub fn dialled(&self, driver: Option<AbortHandle>) {
        let mut state = self.state.lock();
        state.dialling -= 1;
        driver.into_iter().for_each(|driver| state.add_driver(driver));
    }

    pub fn moved(&self, driver: AbortHandle) {
        self.state.lock().add_driver(driver);
    }

    /// Ends a lease, keeping its socket if there is one and there is room.
    pub fn give_back(&self, idle: Option<Idle>) {
        let mut state = self.state.lock();
        state.leased -= 1;
        let Some(idle) = idle else { return };
        // Another socket can be opened again, but a login would be lost with this one.
        if idle.socket.owner.is_some() && self.idle_room.load(Relaxed) == 0 {
            self.close_longest_idle(&mut state);
        }
        if state.leased + (state.idle.len() as u64) < state.cap
            && self.idle_room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok()
        {
            state.idle.push(idle);
            if std::mem::take(&mut state.is_awaited) {
                self.changed.notify_waiters();
            }
        }
    }

    pub fn closed(&self) {
        self.state.lock().open -= 1;
        self.changed.notify_waiters();
    }

    /// Gives the number that are open.
    pub fn set_cap(&self, cap: u64) -> u64 {
        let mut state = self.state.lock();
        state.cap = cap;
        while state.leased + state.idle.len() as u64 > cap && self.close_longest_idle(&mut state) {}
        self.changed.notify_waiters();
        state.open
    }

    fn close_longest_idle(&self, state: &mut State) -> bool {
        let any = !state.idle.is_empty();
        if any {
            self.close_idle(state, 0);
        }
        any
    }

    fn close_idle(&self, state: &mut State, position: usize) {
        state.idle.remove(position);
        self.idle_room.fetch_add(1, Relaxed);
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        let mut state = self.state.lock();
        let closed = state.idle.extract_if(.., |idle| idle.socket.is_spent(now)).count();
        self.idle_room.fetch_add(closed, Relaxed);
        state.drivers.retain(|driver| !driver.is_finished());
    }

    pub fn cut_all(&self) {
        let mut state = self.state.lock();
        (state.cap, state.is_cut) = (0, true);
        state.drivers.iter().for_each(AbortHandle::abort);
    }

    pub fn sockets(&self) -> Sockets {
        let now = Instant::now();
        let state = self.state.lock();
        let idle = state.idle.iter().filter(|idle| !idle.socket.is_spent(now)).count() as u64;
        // A call can outlive its socket, while it passes on the last of a reply.
        let leased = state.leased.min(state.open.saturating_sub(idle));
        let dialling = state.dialling.min(leased);
        Sockets {
            dialling,
            active: leased - dialling,
            idle,
            closing: state.open.saturating_sub(leased + idle),
        }
    }
}

impl Drop for OriginPool {
    fn drop(&mut self) {
        self.idle_room.fetch_add(self.state.get_mut().idle.len(), Relaxed);
    }
}
