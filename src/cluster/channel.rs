use std::time::Duration;

use futures_util::StreamExt;
use redis::{Client, RedisError, aio::MultiplexedConnection};

use super::{News, ledger::connect};

/// Every node speaks each second, this one too, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(3);

/// News for all nodes. It is for showing and for speed: no limit depends on its arriving.
pub struct Channel {
    client: Client,
    name: String,
    connection: Option<MultiplexedConnection>,
}

impl Channel {
    pub(super) fn new(client: Client, name: String) -> Self {
        Self { client, name, connection: None }
    }

    /// Tries both directions, since later failures are only retried. Listeners skip an empty message.
    pub async fn check(&self) -> Result<(), RedisError> {
        let mut connection = connect(&self.client).await?;
        redis::cmd("PUBLISH").arg(&self.name).arg("").exec_async(&mut connection).await?;
        let subscribe = async { self.client.get_async_pubsub().await?.subscribe(&self.name).await };
        tokio::time::timeout(SILENCE, subscribe).await.map_err(std::io::Error::from)?
    }

    pub async fn tell(&mut self, news: &News) -> Result<(), RedisError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&self.client).await?,
        };
        redis::cmd("PUBLISH")
            .arg(&self.name)
            .arg(serde_json::to_vec(news).unwrap_or_default())
            .exec_async(&mut connection)
            .await?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Runs until dropped. What another version says in a shape that is not understood is skipped.
    pub async fn listen(self, hear: impl Fn(News)) {
        loop {
            let subscribe = async {
                let mut subscription = self.client.get_async_pubsub().await?;
                subscription.subscribe(&self.name).await.map(|()| subscription)
            };
            if let Ok(Ok(mut subscription)) = tokio::time::timeout(SILENCE, subscribe).await {
                let mut messages = subscription.on_message();
                while let Ok(Some(message)) = tokio::time::timeout(SILENCE, messages.next()).await {
                    serde_json::from_slice(message.get_payload_bytes()).into_iter().for_each(&hear);
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}
