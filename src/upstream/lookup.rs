//! Name look-ups: merged for each host, bounded in number, and backed by the last good answer.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout, timeout_at},
};

use crate::config::Origin;

/// A look-up that takes this long has probably lost a packet. The system would wait 5 s.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// How long a dial waits for a new answer when it has an earlier one.
const USE_LAST_AFTER: Duration = Duration::from_millis(500);
const KEEP_ANSWER_FOR: Duration = Duration::from_secs(3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
/// How soon a dial tries again when all the look-ups that are allowed are running.
const BUSY_RETRY: Duration = Duration::from_millis(20);
const MAX_RUNNING_FOR_A_HOST: usize = 4;
/// Each of the system's look-ups blocks a thread.
const MAX_RUNNING: usize = 128;
const MAX_HOSTS: usize = 10_000;

/// Finds a host's addresses. An error of the kind `NotFound` says that the name does not exist.
pub trait Resolver: Send + Sync {
    fn resolve<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;
}

pub struct SystemResolver;

impl Resolver for SystemResolver {
    fn resolve<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move {
            match tokio::net::lookup_host((host, port)).await {
                Ok(addresses) => Ok(addresses.collect()),
                Err(error) if is_unknown_name(&error) => {
                    Err(io::Error::new(io::ErrorKind::NotFound, error))
                }
                Err(error) => Err(error),
            }
        })
    }
}

/// The standard library keeps only the text of `EAI_NONAME`. These are glibc's, BSD's and musl's.
fn is_unknown_name(error: &io::Error) -> bool {
    let text = error.to_string();
    text.ends_with("not known") || text.ends_with("does not resolve")
}

/// The look-ups that are running, and the last answer for each host.
pub struct Lookups {
    resolver: Arc<dyn Resolver>,
    hosts: Mutex<HashMap<Origin, Arc<HostEntry>>>,
    /// Callers choose the other names, and must not be able to crowd out the configured ones.
    configured_permits: Arc<Semaphore>,
    other_permits: Arc<Semaphore>,
}

#[derive(Default)]
struct HostEntry {
    state: Mutex<State>,
    ended: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    last_good: Option<(Instant, Vec<SocketAddr>)>,
    last_error: Option<Arc<io::Error>>,
    running: usize,
    /// When the first and the latest look-up began, of those that began since one last ended.
    unanswered: Option<(Instant, Instant)>,
}

impl Lookups {
    pub fn new(resolver: Arc<dyn Resolver>) -> Self {
        Self {
            resolver,
            hosts: Mutex::default(),
            configured_permits: Arc::new(Semaphore::new(MAX_RUNNING)),
            other_permits: Arc::new(Semaphore::new(MAX_RUNNING)),
        }
    }

    /// Every dial asks again, or joins a look-up that is running, so traffic follows a name.
    pub async fn addresses(
        &self,
        origin: &Origin,
        is_configured: bool,
        deadline: Instant,
    ) -> io::Result<Vec<SocketAddr>> {
        let host = self.host(origin);
        let permits = if is_configured { &self.configured_permits } else { &self.other_permits };
        let mut ended = host.ended.subscribe();
        let asked = Instant::now();
        // At least half of the time is left for connecting.
        let max_wait = USE_LAST_AFTER.min((deadline - asked) / 2);
        loop {
            let mut wake = self.ask_if_due(&host, origin, permits).min(deadline);
            if let Some(addresses) = host.last_good() {
                let first_asked = host.state.lock().unanswered.map_or(asked, |(first, _)| first);
                let use_last = first_asked.min(asked) + max_wait;
                if Instant::now() >= use_last {
                    return Ok(addresses);
                }
                wake = wake.min(use_last);
            }
            if timeout_at(wake, ended.changed()).await.is_ok() {
                return host.latest();
            }
            if Instant::now() >= deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    /// Starts a look-up unless a recent one is running. Gives the time to call this again.
    fn ask_if_due(
        &self,
        host: &Arc<HostEntry>,
        origin: &Origin,
        permits: &Arc<Semaphore>,
    ) -> Instant {
        let now = Instant::now();
        let mut state = host.state.lock();
        if let Some((_, latest)) = state.unanswered
            && now < latest + ASK_AGAIN_AFTER
        {
            return latest + ASK_AGAIN_AFTER;
        }
        if state.running >= MAX_RUNNING_FOR_A_HOST {
            return now + ASK_AGAIN_AFTER;
        }
        let Ok(permit) = permits.clone().try_acquire_owned() else { return now + BUSY_RETRY };
        state.running += 1;
        state.unanswered = Some((state.unanswered.map_or(now, |(first, _)| first), now));
        drop(state);
        let resolver = self.resolver.clone();
        let host = host.clone();
        let origin = origin.clone();
        // A task of its own, so that the answer is kept even if this dial has gone on without it.
        tokio::spawn(async move {
            let result = timeout(GIVE_UP_AFTER, resolver.resolve(origin.host(), origin.port()));
            host.finish(now, result.await.map_err(io::Error::from).flatten());
            drop(permit);
        });
        now + ASK_AGAIN_AFTER
    }

    fn host(&self, origin: &Origin) -> Arc<HostEntry> {
        let mut hosts = self.hosts.lock();
        if let Some(host) = hosts.get(origin) {
            return host.clone();
        }
        if hosts.len() >= MAX_HOSTS {
            // Freeing this many entries takes milliseconds, which no dial should wait for.
            let forgotten = std::mem::take(&mut *hosts);
            tokio::task::spawn_blocking(|| drop(forgotten));
        }
        hosts.entry(origin.clone()).or_default().clone()
    }
}

impl HostEntry {
    fn last_good(&self) -> Option<Vec<SocketAddr>> {
        let state = self.state.lock();
        let (at, addresses) = state.last_good.as_ref()?;
        (at.elapsed() < KEEP_ANSWER_FOR).then(|| addresses.clone())
    }

    /// What a dial is told once a look-up has ended.
    fn latest(&self) -> io::Result<Vec<SocketAddr>> {
        self.last_good().ok_or_else(|| match self.state.lock().last_error.clone() {
            Some(error) => io::Error::new(error.kind(), error),
            None => io::ErrorKind::TimedOut.into(),
        })
    }

    fn finish(&self, began: Instant, result: io::Result<Vec<SocketAddr>>) {
        let mut state = self.state.lock();
        state.running -= 1;
        match result {
            Ok(addresses) => state.last_good = Some((Instant::now(), addresses)),
            Err(error) => {
                if error.kind() == io::ErrorKind::NotFound {
                    // The old addresses of a name that was removed may now be someone else's.
                    state.last_good = None;
                } else if state.unanswered.is_some_and(|(_, latest)| latest > began) {
                    // A later look-up is running, and may yet succeed.
                    return;
                }
                state.last_error = Some(Arc::new(error));
            }
        }
        state.unanswered = None;
        self.ended.send_replace(());
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::VecDeque,
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use futures_util::future::join_all;

    use super::*;
    use crate::config::Scheme;

    const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

    /// Gives its results in order, each a port or an error, and after them never answers.
    #[derive(Default)]
    struct Scripted {
        results: Mutex<VecDeque<Result<u16, io::ErrorKind>>>,
        asked: AtomicUsize,
    }

    impl Resolver for Scripted {
        fn resolve<'a>(&'a self, _: &'a str, _: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
            self.asked.fetch_add(1, Relaxed);
            let result = self.results.lock().pop_front();
            Box::pin(async move {
                let Some(result) = result else { return std::future::pending().await };
                Ok(vec![([127, 0, 0, 1], result?).into()])
            })
        }
    }

    fn scripted(results: &[Result<u16, io::ErrorKind>]) -> (Arc<Scripted>, Lookups) {
        let resolver = Arc::new(Scripted::default());
        resolver.results.lock().extend(results);
        (resolver.clone(), Lookups::new(resolver))
    }

    async fn port(lookups: &Lookups, host: &str) -> Result<u16, io::ErrorKind> {
        let origin = Origin::new(Scheme::Http, host, None).unwrap();
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let addresses = lookups.addresses(&origin, host == "api.test", deadline).await;
        addresses.map(|addresses| addresses[0].port()).map_err(|error| error.kind())
    }

    #[tokio::test(start_paused = true)]
    async fn dials_at_once_share_a_look_up_and_a_later_dial_asks_again() {
        let (resolver, lookups) = scripted(&[Ok(1), Ok(2)]);
        assert_eq!(join_all((0..50).map(|_| port(&lookups, "api.test"))).await, [Ok(1); 50]);
        assert_eq!(port(&lookups, "api.test").await, Ok(2));
        assert_eq!(resolver.asked.load(Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_resolver_delays_one_dial_until_the_last_answer_is_too_old() {
        let (_, lookups) = scripted(&[Ok(1)]);
        let start = Instant::now();
        for _ in 0..3 {
            assert_eq!(port(&lookups, "api.test").await, Ok(1));
        }
        assert_eq!(start.elapsed(), USE_LAST_AFTER);
        tokio::time::sleep(KEEP_ANSWER_FOR).await;
        assert_eq!(port(&lookups, "api.test").await, Err(io::ErrorKind::TimedOut));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_answer_outlasts_a_failure_but_not_the_removal_of_the_name() {
        let removed = Err(io::ErrorKind::NotFound);
        let failed = Err(io::ErrorKind::Other);
        let (_, lookups) = scripted(&[Ok(1), failed, removed, failed]);
        for expected in [Ok(1), Ok(1), removed, failed] {
            assert_eq!(port(&lookups, "api.test").await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_first_look_up_that_is_lost_is_asked_again() {
        let (resolver, lookups) = scripted(&[]);
        let start = Instant::now();
        let recovers = async {
            tokio::time::sleep(ASK_AGAIN_AFTER / 2).await;
            resolver.results.lock().push_back(Ok(1));
        };
        assert_eq!(tokio::join!(port(&lookups, "api.test"), recovers).0, Ok(1));
        assert_eq!(start.elapsed(), ASK_AGAIN_AFTER);
    }

    #[tokio::test(start_paused = true)]
    async fn look_ups_of_callers_names_are_bounded_and_leave_room_for_configured_ones() {
        let (resolver, lookups) = scripted(&[]);
        let names: Vec<_> = (0..2 * MAX_RUNNING).map(|n| format!("host-{n}.test")).collect();
        join_all(names.iter().map(|name| port(&lookups, name))).await;
        assert_eq!(resolver.asked.load(Relaxed), MAX_RUNNING);
        resolver.results.lock().push_back(Ok(1));
        assert_eq!(port(&lookups, "api.test").await, Ok(1));
    }
}
