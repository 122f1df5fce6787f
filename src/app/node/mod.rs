//! Wires this server into a cluster.

mod heartbeat;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::mpsc, task::JoinSet};

use super::{Services, StartError};
use crate::{
    clock::unix_ms,
    cluster::{
        Channel, Cleared, Driver, JoinError, Message, NodeInfo, Redis, Tombstone, Tombstones,
    },
    store::Witness,
};

/// Who this server is.
pub struct Node {
    /// Empty for a server that runs alone.
    pub id: String,
    gateway: SocketAddr,
    /// As of the last second.
    pub info: Mutex<NodeInfo>,
    pub is_draining: AtomicBool,
    tombstones: Tombstones,
    /// These two are set once it has joined a cluster.
    driver: OnceLock<Arc<Driver>>,
    outbox: OnceLock<mpsc::Sender<Message>>,
}

impl Node {
    pub fn new(is_one_of_several: bool, gateway: SocketAddr) -> Self {
        let id =
            if is_one_of_several { hex::encode(rand::random::<[u8; 6]>()) } else { String::new() };
        Self {
            id,
            gateway,
            info: Mutex::default(),
            is_draining: false.into(),
            tombstones: Tombstones::default(),
            driver: OnceLock::new(),
            outbox: OnceLock::new(),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.id.is_empty()
    }

    pub fn publish_cleared(&self, cleared: Cleared) {
        let tombstone = Tombstone { cleared, at_ms: unix_ms() };
        self.tombstones.add(&tombstone);
        self.publish(Message::Cleared(tombstone));
    }

    /// A message that cannot go at once is dropped.
    pub fn publish(&self, message: Message) {
        if let Some(outbox) = self.outbox.get() {
            let _ = outbox.try_send(message);
        }
    }
}

/// The tasks that keep a node in its cluster. To the other nodes, dropping it is a crash.
pub struct Membership {
    services: Arc<Services>,
    driver: Arc<Driver>,
    /// It ends by itself once the node has left.
    publisher: JoinSet<()>,
    _tasks: JoinSet<()>,
}

impl Membership {
    pub async fn join(
        services: &Arc<Services>,
        database_url: &str,
        redis_url: &str,
    ) -> Result<Self, StartError> {
        let Services { node, engine, pool, priority_store, supervisor, .. } = &**services;
        let install = services.store.metadata("identity").await?.unwrap_or_default();
        let redis = Redis::new(redis_url, &install).map_err(JoinError::Url)?;
        // Any other failure is the driver's to report, in its own words.
        if let Err(error) = Channel::new(&redis).check().await
            && matches!(error.code(), Some("NOPERM" | "ERR"))
        {
            return Err(StartError::RedisChannel(error));
        }
        let witness = Witness::new(database_url.parse()?, &node.id);
        let (engine, pool, store) = (engine.clone(), pool.clone(), priority_store.clone());
        let driver =
            Arc::new(Driver::new(&node.id, engine, pool, store, redis.clone(), witness).await?);
        let mut tasks = JoinSet::new();
        tasks.spawn_on(
            supervisor.essential("leases", driver.clone().run()),
            &services.priority_runtime,
        );
        driver.until_joined().await?;

        let (outbox, messages) = mpsc::channel(64);
        node.driver.get_or_init(|| driver.clone());
        node.outbox.get_or_init(|| outbox);
        let subscribe = services.clone().run_subscriber(Channel::new(&redis));
        tasks.spawn(supervisor.essential("subscriber", subscribe));
        let mut publisher = JoinSet::new();
        let publish = heartbeat::run_publisher(Channel::new(&redis), messages);
        publisher.spawn(supervisor.essential("publisher", publish));
        Ok(Self { services: services.clone(), driver, publisher, _tasks: tasks })
    }

    /// After the last call, and after the engine's leases have been closed.
    pub async fn leave(self) {
        // Vendors get as long to see the sockets close as they do at any other time.
        tokio::time::sleep(crate::upstream::LINGER).await;
        self.services.node.publish(Message::Stopped(self.services.node.id.clone()));
        self.driver.leave().await;
        let _ = tokio::time::timeout(Duration::from_secs(2), self.publisher.join_all()).await;
    }
}
