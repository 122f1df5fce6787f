//! Being one of several nodes.

mod estate;
mod gossip;
mod sharing;
mod stakes;

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use self::sharing::Sharing;
use super::{Services, StartError};
use crate::{
    clock::unix_ms,
    cluster::{Cleared, Deed, Deeds, News, NodeInfo, Redis},
};

/// Who this server is.
pub struct Node {
    /// Empty for a server that runs alone.
    pub id: String,
    gateway: SocketAddr,
    /// As of the last second.
    pub info: Mutex<NodeInfo>,
    pub is_draining: AtomicBool,
    is_without_redis: AtomicBool,
    deeds: Deeds,
    news: Option<mpsc::Sender<News>>,
    untold: Mutex<Option<mpsc::Receiver<News>>>,
}

impl Node {
    pub fn new(is_one_of_several: bool, gateway: SocketAddr) -> Self {
        let id =
            if is_one_of_several { hex::encode(rand::random::<[u8; 6]>()) } else { String::new() };
        let (news, untold) = is_one_of_several.then(|| mpsc::channel(16)).unzip();
        Self {
            id,
            gateway,
            info: Mutex::default(),
            is_draining: false.into(),
            is_without_redis: false.into(),
            deeds: Deeds::default(),
            news,
            untold: untold.into(),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.news.is_none()
    }

    pub fn tell_cleared(&self, cleared: Cleared) {
        let deed = Deed { cleared, at_ms: unix_ms() };
        self.deeds.add(&deed);
        self.tell(News::Done(deed));
    }

    /// News that cannot go at once is dropped.
    pub fn tell(&self, news: News) {
        let _ = self.news.as_ref().map(|queue| queue.try_send(news));
    }
}

/// A node's place among the others. Dropping it is like dying.
pub struct Membership {
    services: Arc<Services>,
    stop: oneshot::Sender<()>,
    /// These two end by themselves once the node has left.
    last_words: JoinSet<()>,
    _tasks: JoinSet<()>,
}

impl Membership {
    pub async fn join(services: &Arc<Services>, url: &str) -> Result<Self, StartError> {
        let redis = Redis::new(
            url,
            &services.store.fact("identity").await?.unwrap_or_default(),
            &services.node.id,
        )?;
        // Any other failure is the ledger's to report, in its own words.
        if let Err(error) = redis.channel().check().await
            && matches!(error.code(), Some("NOPERM" | "ERR"))
        {
            return Err(StartError::RedisChannel(error));
        }
        let sharing = Sharing::join(services.clone(), redis.ledger()).await?;
        let (mut last_words, mut tasks, (stop, stopped)) =
            (JoinSet::new(), JoinSet::new(), oneshot::channel());
        let supervisor = &services.supervisor;
        tasks.spawn(supervisor.essential("dead nodes' usage", sharing.keep_estate()));
        tasks.spawn(
            supervisor.essential("subscriber", services.clone().run_listener(redis.channel())),
        );
        last_words.spawn(supervisor.essential("leases", sharing.run(stopped)));
        if let Some(queue) = services.node.untold.lock().take() {
            last_words.spawn(
                supervisor.essential("publisher", gossip::run_teller(redis.channel(), queue)),
            );
        }
        Ok(Self { services: services.clone(), stop, last_words, _tasks: tasks })
    }

    /// After the last call, and after spent quota is stored: the others read it when this one has gone.
    pub async fn leave(self) {
        // Vendors get as long to see the sockets close as they do at any other time.
        tokio::time::sleep(crate::upstream::LINGER).await;
        self.services.node.tell(News::Stopped(self.services.node.id.clone()));
        let _ = self.stop.send(());
        let _ = tokio::time::timeout(Duration::from_secs(2), self.last_words.join_all()).await;
    }
}
