//! The sockets to upstreams. However calls come and go, an origin never has more than its cap.

mod counted;
mod destination;
mod dial;
mod driver;
mod keep_alive;
mod lease;
mod lookup;
mod origin;
mod progress;
mod race;
mod socket;
mod spelling;
mod timeouts;
mod tripwire;
mod upload;
mod wire;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

pub use counted::{Counted, LINGER};
pub use destination::{Forbidden, is_public};
pub use dial::{DialError, Dialler};
use foldhash::{HashMap, HashMapExt};
pub use lease::{Lease, SendError, SendOptions};
pub use lookup::{Resolver, SystemResolver};
pub use origin::Sockets;
use parking_lot::RwLock;
pub use progress::{SLOW_CALLER, Side, UploadProgress};
use rustls::{ClientConfig, ProtocolVersion};
pub use timeouts::{TimedOut, Timeouts};
pub use tripwire::OnWrite;
pub use upload::Upload;

use self::{
    counted::Place,
    origin::{OriginPool, Taken},
    socket::{Socket, Transport},
};
use crate::{
    config::{Origin, SocketTimes},
    socket::Owner,
};

/// What kind of socket a call needs.
pub struct Wanted<'a> {
    pub origin: &'a Origin,
    /// A socket is reused only under the very settings that it was opened with.
    pub tls: Option<&'a Arc<ClientConfig>>,
    /// Whether the configuration names the origin, which may then have a private address.
    pub trusted: bool,
    pub times: SocketTimes,
    /// Whether it must be a new one.
    pub fresh: bool,
    /// The client connection, if it may have a socket of its own.
    pub owner: Option<&'a Owner>,
    /// Whether to fail, rather than close a socket that is between two steps of a login.
    pub yields_to_logins: bool,
}

type CapOf = Box<dyn Fn(&Origin) -> Option<u64> + Send + Sync>;

pub struct Pool {
    origins: RwLock<Origins>,
    dialler: Dialler,
    /// How many more idle sockets may be kept, over all origins.
    idle_room: Arc<AtomicUsize>,
}

struct Origins {
    pools: HashMap<Origin, Arc<OriginPool>>,
    cap_of: CapOf,
    /// For an origin with no cap. It is this node's own, and needs no share.
    bound: u64,
    /// On one of several nodes: its part of each origin's cap.
    shares: Option<HashMap<Origin, u64>>,
}

impl Origins {
    fn cap(&self, origin: &Origin) -> u64 {
        let Some(cap) = (self.cap_of)(origin) else { return self.bound };
        let share = self
            .shares
            .as_ref()
            .map_or(u64::MAX, |shares| shares.get(origin).copied().unwrap_or(0));
        cap.min(share)
    }
}

impl Pool {
    /// It opens no socket until [`Self::set_caps`] allows some.
    pub fn new(dialler: Dialler, max_idle: usize, is_shared: bool) -> Self {
        let origins = Origins {
            pools: HashMap::new(),
            cap_of: Box::new(|_| None),
            bound: 0,
            shares: is_shared.then(HashMap::new),
        };
        Self { origins: RwLock::new(origins), dialler, idle_room: Arc::new(max_idle.into()) }
    }

    /// Idle sockets over a new cap close now, and busy ones as their calls end.
    pub fn set_caps(
        &self,
        cap_of: impl Fn(&Origin) -> Option<u64> + Send + Sync + 'static,
        bound: u64,
    ) {
        let mut origins = self.origins.write();
        origins.cap_of = Box::new(cap_of);
        origins.bound = bound;
        for (origin, pool) in &origins.pools {
            pool.set_cap(origins.cap(origin));
        }
    }

    /// Gives the most sockets that the origin can have from now on: more than the share while
    /// some are yet to close.
    pub fn set_share(&self, origin: &Origin, share: u64) -> u64 {
        let mut origins = self.origins.write();
        if let Some(shares) = &mut origins.shares {
            if share == 0 {
                shares.remove(origin)
            } else {
                shares.insert(origin.clone(), share)
            };
        }
        let capped = origins.pools.get(origin).filter(|_| (origins.cap_of)(origin).is_some());
        capped.map_or(0, |pool| pool.set_cap(origins.cap(origin))).max(share)
    }

    /// A socket that is ready for a call: an idle one that fits, or else a new one.
    pub async fn checkout(&self, wanted: &Wanted<'_>) -> Result<Lease, DialError> {
        let home = self.home(wanted.origin);
        loop {
            match home.take(wanted).await? {
                Taken::Idle(mut lease) => {
                    if lease.is_usable().await {
                        return Ok(lease);
                    }
                }
                // Boxed, so that calls on kept sockets do not carry a handshake's state.
                Taken::Room(lease, place) => {
                    return Box::pin(self.open(lease, place, wanted)).await;
                }
            }
        }
    }

    /// A new socket with nothing spoken on it. It counts as active while the lease lives.
    pub async fn tunnel(&self, wanted: &Wanted<'_>) -> Result<(Lease, Counted), DialError> {
        let home = self.home(wanted.origin);
        loop {
            if let Taken::Room(mut lease, place) = home.take(wanted).await? {
                let deadline = tokio::time::Instant::now() + wanted.times.connect;
                let socket = self.dialler.connect(place, wanted, deadline).await?;
                lease.dialled();
                return Ok((lease, socket));
            }
        }
    }

    /// Judges an origin that is written as an address, which needs no DNS and so no place.
    pub fn check_literal(&self, origin: &Origin, trusted: bool) -> Result<(), Forbidden> {
        origin.ip().map_or(Ok(()), |ip| self.dialler.check((ip, origin.port()).into(), trusted))
    }

    /// Closes idle sockets as they expire, and forgets origins that have none. Runs until dropped.
    pub async fn run_sweeper(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            self.origins.write().pools.retain(|_, pool| {
                pool.sweep();
                // Every socket and every call keeps its origin's pool alive.
                Arc::strong_count(pool) > 1
            });
        }
    }

    /// Breaks off every exchange, so that its caller can be told before Outweir stops.
    pub fn cut_all(&self) {
        self.origins.read().pools.values().for_each(|pool| pool.cut_all());
    }

    pub fn sockets(&self) -> Vec<(Origin, Sockets)> {
        let origins = self.origins.read();
        origins.pools.iter().map(|(origin, pool)| (origin.clone(), pool.sockets())).collect()
    }

    fn home(&self, origin: &Origin) -> Arc<OriginPool> {
        if let Some(pool) = self.origins.read().pools.get(origin) {
            return pool.clone();
        }
        let mut origins = self.origins.write();
        let new = Arc::new(OriginPool::new(origins.cap(origin), self.idle_room.clone()));
        origins.pools.entry(origin.clone()).or_insert(new).clone()
    }

    async fn open(
        &self,
        mut lease: Lease,
        place: Place,
        wanted: &Wanted<'_>,
    ) -> Result<Lease, DialError> {
        let deadline = tokio::time::Instant::now() + wanted.times.connect;
        let socket = self.dialler.connect(place, wanted, deadline).await?;
        let mut transport = Transport {
            peer: socket.peer(),
            registration: socket.registration(),
            is_tls_1_3: false,
        };
        let socket = match wanted.tls {
            None => Socket::open(socket, transport, wanted).await?,
            Some(tls) => {
                let stream = dial::secure(socket, wanted.origin, tls, deadline).await?;
                let (_, session) = stream.get_ref();
                transport.is_tls_1_3 = session.protocol_version() == Some(ProtocolVersion::TLSv1_3);
                Socket::open(stream, transport, wanted).await?
            }
        };
        lease.attach(socket);
        Ok(lease)
    }
}
