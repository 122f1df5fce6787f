use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, RedisError, Script, aio::MultiplexedConnection,
};
use serde::Serialize;

use crate::limiter::{More, ShareAnswer};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("ledger.lua")));
/// Shorter than a node's lease on its shares, so that it hears of an outage before they lapse.
const TIMEOUT: Duration = Duration::from_millis(700);

/// One limit, as the ledger hears of it.
#[derive(Serialize)]
pub struct Entry {
    pub name: Arc<str>,
    pub limit: u64,
    pub holding: u64,
    /// -1 if the node has no more use for it.
    pub need: i64,
    pub least: u64,
    /// How long a dead node's part stays in use.
    pub linger_ms: u64,
    /// Whether a dead node's part is in the database.
    pub durable: bool,
}

impl Entry {
    /// For a limit that the node has given up, though the ledger did not hear of it.
    pub fn disowning(name: Arc<str>) -> Self {
        Self { name, limit: 0, holding: 0, need: -1, least: 1, linger_ms: 0, durable: false }
    }
}

#[derive(Serialize)]
struct Request<'a> {
    node: &'a str,
    sequence: u64,
    leaves: bool,
    counted: &'a [String],
    reports: &'a [Entry],
}

type Answer = (i64, bool, bool, Vec<String>, Vec<String>, Vec<Vec<u64>>);

pub struct Reply {
    /// Whether the ledger may have forgotten what this node holds.
    pub is_new: bool,
    pub is_settling: bool,
    /// In the order of their names.
    pub nodes: Vec<String>,
    /// The limits to report again.
    pub asks: Vec<String>,
    /// Beside the entries.
    pub answers: Vec<ShareAnswer>,
}

/// One node's connection to the ledger.
pub struct Ledger {
    client: Client,
    connection: Option<MultiplexedConnection>,
    prefix: String,
    node: String,
    sequence: u64,
    era: i64,
}

impl Ledger {
    pub(super) fn new(client: Client, prefix: String, node: String) -> Self {
        Self { client, connection: None, prefix, node, sequence: 0, era: 0 }
    }

    pub(super) fn node(&self) -> &str {
        &self.node
    }

    pub(super) async fn run<T: FromRedisValue>(
        &mut self,
        script: &Script,
        request: &impl Serialize,
    ) -> Result<T, RedisError> {
        // A connection that fails is not put back.
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&self.client).await?,
        };
        let mut call = script.key(&self.prefix);
        call.arg(serde_json::to_vec(request).unwrap_or_default());
        let answer = call.invoke_async(&mut connection).await?;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// Renews the node's lease, or ends it. `counted` are the nodes whose long windows the limits
    /// still include, dead or alive.
    pub async fn report(
        &mut self,
        reports: &[Entry],
        counted: &[String],
        leaves: bool,
    ) -> Result<Reply, RedisError> {
        self.sequence += 1;
        let (node, sequence) = (&self.node.clone(), self.sequence);
        let request = Request { node, sequence, leaves, counted, reports };
        let (era, is_settling, was_live, mut nodes, asks, answers): Answer =
            self.run(&SCRIPT, &request).await?;
        nodes.sort();
        let answer = |(numbers, entry): (Vec<u64>, &Entry)| {
            let [granted, holding, held_by_others] =
                numbers.try_into().unwrap_or([0, entry.holding, 0]);
            let is_short = i128::from(granted) < i128::from(entry.need);
            let more = match held_by_others {
                _ if is_settling => More::Soon,
                0 if is_short && granted >= entry.limit => More::No,
                _ => More::Perhaps,
            };
            ShareAnswer { granted, holding, more }
        };
        let is_new = std::mem::replace(&mut self.era, era) != era || !was_live;
        Ok(Reply {
            is_new,
            is_settling,
            nodes,
            asks,
            answers: answers.into_iter().zip(reports).map(answer).collect(),
        })
    }
}

pub(super) async fn connect(client: &Client) -> Result<MultiplexedConnection, RedisError> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}
