use std::time::Duration;

use futures_util::StreamExt;
use redis::RedisError;

use super::{Message, Redis, coordinator::RedisConnection};

/// Every node publishes each second, this one too, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(3);

/// Messages for all nodes. They are for showing and for speed: no limit depends on their arriving.
pub struct Channel {
    redis: Redis,
    name: String,
    connection: RedisConnection,
}

impl Channel {
    pub fn new(redis: &Redis) -> Self {
        let name = format!("{}messages", redis.prefix);
        Self { redis: redis.clone(), name, connection: redis.connection() }
    }

    /// Tries both directions, since later failures are only retried. Subscribers skip an empty message.
    pub async fn check(&mut self) -> Result<(), RedisError> {
        self.publish_bytes(Vec::new()).await?;
        tokio::time::timeout(SILENCE, self.subscribe())
            .await
            .map_err(std::io::Error::from)?
            .map(drop)
    }

    pub async fn publish(&mut self, message: &Message) -> Result<(), RedisError> {
        self.publish_bytes(serde_json::to_vec(message).unwrap_or_default()).await
    }

    async fn publish_bytes(&mut self, bytes: Vec<u8>) -> Result<(), RedisError> {
        let mut publish = redis::cmd("PUBLISH");
        publish.arg(&self.name).arg(bytes);
        self.connection.run(async move |connection| publish.exec_async(connection).await).await
    }

    async fn subscribe(&self) -> Result<redis::aio::PubSub, RedisError> {
        let mut subscription = self.redis.client.get_async_pubsub().await?;
        subscription.subscribe(&self.name).await.map(|()| subscription)
    }

    /// Runs until dropped. A message that another version wrote in an unknown shape is skipped.
    pub async fn listen(self, handle: impl Fn(Message)) {
        loop {
            if let Ok(Ok(mut subscription)) = tokio::time::timeout(SILENCE, self.subscribe()).await
            {
                let mut messages = subscription.on_message();
                while let Ok(Some(message)) = tokio::time::timeout(SILENCE, messages.next()).await {
                    if let Ok(message) = serde_json::from_slice(message.get_payload_bytes()) {
                        handle(message);
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}
