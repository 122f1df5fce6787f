//! Connects to the first of a host's addresses that answers, after RFC 8305 (Happy Eyeballs).
//!
//! Every attempt holds a permit under the origin's cap. When the cap has no further permit, the
//! oldest attempt is cancelled for the next address, and its own address is tried again later.

use std::{
    collections::VecDeque, future::poll_fn, io, net::SocketAddr, task::Poll, time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};

use super::{permit::SocketPermit, tcp::TrackedSocket};

/// How long an address may be silent before the next is tried.
const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS_AT_ONCE: usize = 4;

type Connecting = BoxFuture<'static, io::Result<TcpStream>>;

struct Attempt {
    /// Declared first, so that it is closed before its permit is released.
    connecting: Connecting,
    socket: TrackedSocket,
}

pub async fn connect(
    permit: SocketPermit,
    addresses: Vec<SocketAddr>,
    deadline: Instant,
) -> io::Result<TrackedSocket> {
    race(permit, addresses, deadline, |address| Box::pin(TcpStream::connect(address))).await
}

async fn race(
    permit: SocketPermit,
    addresses: Vec<SocketAddr>,
    deadline: Instant,
    dial: impl Fn(SocketAddr) -> Connecting,
) -> io::Result<TrackedSocket> {
    let mut untried = alternate_families(addresses);
    let mut attempts = Vec::new();
    let mut free_permit = Some(permit);
    let mut last_error = io::Error::other("the name has no address");
    let mut cancelled = 0;
    loop {
        if let Some(permit) = free_permit.take()
            && let Some(address) = untried.pop_front()
        {
            let connecting = dial(address);
            attempts.push(Attempt { connecting, socket: TrackedSocket::new(permit, address) });
        }
        if attempts.is_empty() {
            return Err(last_error);
        }
        // The delay grows, so that a distant host is not cancelled every time.
        let next_due = Instant::now() + FIRST_DELAY * 2u32.pow((cancelled / 2).min(8));
        let wake = if untried.is_empty() { deadline } else { next_due.min(deadline) };
        match timeout_at(wake, first_to_end(&mut attempts)).await {
            Ok((socket, Ok(stream))) => return Ok(socket.connected(stream)),
            Ok((socket, Err(error))) => {
                last_error = error;
                free_permit = socket.into_permit();
            }
            Err(elapsed) if wake == deadline => {
                for attempt in attempts {
                    drop(attempt.cancel());
                }
                return Err(elapsed.into());
            }
            Err(_) => {
                if attempts.len() < MAX_ATTEMPTS_AT_ONCE {
                    free_permit = attempts[0].socket.try_another_permit();
                }
                if free_permit.is_none() {
                    let oldest = attempts.remove(0);
                    untried.push_back(oldest.socket.peer());
                    free_permit = oldest.cancel();
                    cancelled += 1;
                }
            }
        }
    }
}

impl Attempt {
    /// The attempt was just seen to be still connecting, so the peer has not accepted it.
    fn cancel(self) -> Option<SocketPermit> {
        drop(self.connecting);
        self.socket.into_permit()
    }
}

async fn first_to_end(attempts: &mut Vec<Attempt>) -> (TrackedSocket, io::Result<TcpStream>) {
    poll_fn(|cx| {
        for position in 0..attempts.len() {
            if let Poll::Ready(result) = attempts[position].connecting.as_mut().poll(cx) {
                return Poll::Ready((attempts.remove(position).socket, result));
            }
        }
        Poll::Pending
    })
    .await
}

/// Keeps the resolver's first choice first, and its order within each family.
fn alternate_families(addresses: Vec<SocketAddr>) -> VecDeque<SocketAddr> {
    let prefers_ipv6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv6() == prefers_ipv6);
    let mut others = others.into_iter();
    let mut ordered = VecDeque::new();
    for address in preferred {
        ordered.push_back(address);
        ordered.extend(others.next());
    }
    ordered.extend(others);
    ordered
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::upstream::permit::PermitSource;

    struct Cap(Semaphore);

    impl PermitSource for Cap {
        fn try_acquire(self: Arc<Self>) -> Option<SocketPermit> {
            self.0.try_acquire().ok()?.forget();
            Some(SocketPermit::new(self))
        }

        fn release(&self) {
            self.0.add_permits(1);
        }
    }

    /// Races three silent addresses for 1.2 s. For each attempt, gives its port, when it began,
    /// and how many were then under way.
    async fn attempts_under(cap: usize) -> Vec<(u16, u128, usize)> {
        let source = Arc::new(Cap(Semaphore::new(cap)));
        let addresses = (1..=3).map(|port| ([127, 0, 0, 1], port).into()).collect();
        let start = Instant::now();
        let under_way = Arc::new(());
        let attempts = Mutex::new(Vec::new());
        let dial = |address: SocketAddr| -> Connecting {
            let in_progress = under_way.clone();
            let count = Arc::strong_count(&under_way) - 1;
            attempts.lock().push((address.port(), start.elapsed().as_millis(), count));
            Box::pin(async move {
                let _in_progress = in_progress;
                std::future::pending().await
            })
        };
        let deadline = start + Duration::from_millis(1200);
        let raced = race(source.clone().try_acquire().unwrap(), addresses, deadline, dial).await;
        assert_eq!(raced.err().unwrap().kind(), io::ErrorKind::TimedOut);
        assert_eq!(source.0.available_permits(), cap, "a permit was not given back");
        attempts.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_overlap_as_far_as_the_cap_allows_and_no_further() {
        assert_eq!(attempts_under(9).await, [(1, 0, 1), (2, 250, 2), (3, 500, 3)]);
        assert_eq!(attempts_under(2).await, [(1, 0, 1), (2, 250, 2), (3, 500, 2), (1, 750, 2)]);
        assert_eq!(attempts_under(1).await, [(1, 0, 1), (2, 250, 1), (3, 500, 1), (1, 1000, 1)]);
    }

    #[test]
    fn the_other_family_is_tried_second() {
        let parse = |list: &str| list.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<_>>();
        assert_eq!(
            alternate_families(parse("[::1]:1 [::1]:2 [::1]:3 127.0.0.1:4")),
            parse("[::1]:1 127.0.0.1:4 [::1]:2 [::1]:3")
        );
        assert_eq!(
            alternate_families(parse("127.0.0.1:1 [::1]:2 [::1]:3")),
            parse("127.0.0.1:1 [::1]:2 [::1]:3")
        );
    }
}
