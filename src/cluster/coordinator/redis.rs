use std::{collections::HashMap, sync::LazyLock, time::Duration};

use redis::{AsyncConnectionConfig, Client, RedisError, Script, aio::MultiplexedConnection};
use serde_json::{Value, json};

use crate::cluster::protocol::pages::{Call, EPOCH_KEPT, Page, Reply, Write};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("pages.lua")));
/// It is well within the time for which a node's leases hold.
const TIMEOUT: Duration = Duration::from_millis(700);

/// Where one install keeps its keys in Redis.
#[derive(Clone)]
pub struct Redis {
    pub(in crate::cluster) client: Client,
    /// It begins every key, so that several installs can share a Redis.
    pub(in crate::cluster) prefix: String,
}

/// A connection that is made on first use, and again after any failure.
pub struct RedisConnection {
    redis: Redis,
    connection: Option<MultiplexedConnection>,
}

type Answer = (u64, u64, u64, Vec<bool>, Vec<Fields>, Fields);
type Fields = HashMap<String, String>;

impl Redis {
    /// `install` is the same for all nodes of one database.
    pub fn new(url: &str, install: &str) -> Result<Self, RedisError> {
        // The Redis client takes its TLS provider from the process.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Ok(Self { client: Client::open(url)?, prefix: format!("outweir:{{{install}}}:") })
    }

    pub(in crate::cluster) fn connection(&self) -> RedisConnection {
        RedisConnection { redis: self.clone(), connection: None }
    }
}

impl RedisConnection {
    pub async fn run<T>(
        &mut self,
        command: impl AsyncFnOnce(&mut MultiplexedConnection) -> Result<T, RedisError>,
    ) -> Result<T, RedisError> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.redis.client.get_multiplexed_async_connection_with_config(&config).await?,
        };
        let answer = command(&mut connection).await?;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// It writes, so that a Redis that is full or read-only fails it too.
    pub async fn probe(&mut self) -> Result<(), RedisError> {
        let mut set = redis::cmd("SET");
        set.arg(format!("{}probe", self.redis.prefix)).arg("").arg("EX").arg(60);
        self.run(async move |connection| set.exec_async(connection).await).await
    }

    pub async fn call(&mut self, call: &Call) -> Result<Reply, RedisError> {
        // Lua's numbers cannot hold all 64 bits, so epochs go as text.
        let request = json!({
            "mode": call.mode,
            "epoch": call.epoch.map(|epoch| epoch.to_string()),
            "resets": call.resets,
            "proposed_epoch": call.proposed_epoch.to_string(),
            "epoch_kept_ms": EPOCH_KEPT.as_millis(),
            "writes": Vec::from_iter(call.writes.iter().map(encode)),
            "reads": call.reads,
            "inbox": call.inbox,
        });
        let mut invocation = SCRIPT.key(&self.redis.prefix);
        invocation.arg(request.to_string());
        let (mode, epoch, now_ms, written, pages, inbox): Answer =
            self.run(async move |connection| invocation.invoke_async(connection).await).await?;
        let pages = pages.into_iter().map(decode).collect::<Option<_>>();
        // A record that cannot be read may hold a share, so the page must not be used without it.
        let pages =
            pages.ok_or_else(|| std::io::Error::other("a record in Redis is unreadable"))?;
        let inbox = decode(inbox).unwrap_or_default().records.into_keys().collect();
        Ok(Reply { mode, epoch, now_ms, written, pages, inbox })
    }
}

fn encode(Write { page, if_version, records, keep }: &Write) -> Value {
    let records = records.iter().map(|(field, record)| {
        (field, record.as_ref().and_then(|record| serde_json::to_string(record).ok()))
    });
    let records = Vec::from_iter(records);
    json!({"page": page, "if_version": if_version, "records": records, "keep_ms": keep.as_millis()})
}

fn decode(mut fields: Fields) -> Option<Page> {
    fields.remove("@");
    let version = fields.remove("#").map_or(Some(0), |version| version.parse().ok())?;
    let record = |(field, value): (String, String)| {
        let (written_ms, record) = value.split_once(' ')?;
        Some((field.into(), (written_ms.parse().ok()?, serde_json::from_str(record).ok()?)))
    };
    let records = fields.into_iter().map(record).collect::<Option<_>>()?;
    Some(Page { version, records, ends_ms: 0 })
}
