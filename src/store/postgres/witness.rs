//! A node's session at PostgreSQL, by which other nodes can tell that it may still be running.

use std::{sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::{Address, Class, NOW_MS, QUICK_TIMEOUT, within};
use crate::store::StoreError;

/// A node that has ended is listed for this long, which is as long as its usage can count.
const KEEP_ENDED_MS: i64 = 300_000;
/// A frozen process keeps its session, since its kernel still answers. A host that is gone loses it.
const KEEPALIVE: &str = "SET idle_session_timeout = 0; SET tcp_keepalives_idle = 2; \
    SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3; SET tcp_user_timeout = 5000";
const MODE: &str = "coalesce((SELECT value::bigint FROM facts WHERE name = 'coordinator_mode'), 0)";
/// Lists the nodes that have a session. The number is its parameter.
pub const CONNECTED_NODES: (&str, i64) = (
    "SELECT node FROM nodes WHERE lock_key::bigint IN
     (SELECT objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND classid::bigint = $1)",
    Class::Session as i64,
);

#[derive(Clone, Debug)]
pub struct WitnessRequest {
    /// Whether this node cannot reach Redis.
    pub wants_fallback: bool,
    /// The other nodes that this one knows of.
    pub voters: Vec<Arc<str>>,
    /// The stored mode is raised to this.
    pub mode: u64,
    /// The nodes to mark as ended. A mark is set only if the node has had no later session, and
    /// the mode is no later than `ended_in_mode`.
    pub ended: Vec<(Arc<str>, u64)>,
    pub ended_in_mode: u64,
}

#[derive(Clone, Debug)]
pub struct WitnessReply {
    /// This node's session. It rises with each new connection.
    pub session: u64,
    /// Whether another node had marked this one as ended since the last reply.
    pub was_ended: bool,
    pub mode: u64,
    pub nodes: Vec<NodeRow>,
}

#[derive(Clone, Debug)]
pub struct NodeRow {
    pub node: Arc<str>,
    pub session: u64,
    pub is_connected: bool,
    pub wants_fallback: bool,
    pub ended_ago: Option<Duration>,
    /// They are listed only while it has no session and has not ended.
    pub voters: Vec<Arc<str>>,
}

pub struct Witness {
    address: Address,
    node: String,
    session: i64,
    connection: Option<PgConnection>,
    /// What the present session has written.
    written: Option<(bool, Vec<Arc<str>>)>,
    mode: u64,
    was_ended: bool,
    has_left: bool,
    error: Option<StoreError>,
}

impl Witness {
    pub fn new(address: Address, node: &str) -> Self {
        let node = node.into();
        Self {
            address,
            node,
            session: 0,
            connection: None,
            written: None,
            mode: 0,
            was_ended: false,
            has_left: false,
            error: None,
        }
    }

    /// `None` if it failed, which ends the session.
    pub async fn exchange(&mut self, request: &WitnessRequest) -> Option<WitnessReply> {
        if self.has_left {
            return None;
        }
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.open_session().await?,
            };
            let reply = within(QUICK_TIMEOUT, self.run(&mut connection, request)).await?;
            self.connection = Some(connection);
            Ok(reply)
        };
        let (reply, error) = match exchange.await {
            Ok(reply) => (Some(reply), None),
            Err(error) => (None, Some(error)),
        };
        self.error = error;
        reply
    }

    /// Why the last exchange failed.
    pub fn take_error(&mut self) -> Option<StoreError> {
        self.error.take()
    }

    /// Marks this node as ended, for good. It must admit nothing afterwards.
    pub async fn leave(&mut self) -> Result<(), StoreError> {
        self.has_left = true;
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        let end = format!("UPDATE nodes SET ended_ms = {NOW_MS} WHERE node = $1");
        let end = sqlx::query(AssertSqlSafe(end)).bind(&self.node);
        within(QUICK_TIMEOUT, end.execute(&mut connection)).await?;
        within(QUICK_TIMEOUT, connection.close()).await
    }

    /// The lock comes before the row, so a row whose lock is free is that of a session that is gone.
    async fn open_session(&mut self) -> Result<PgConnection, StoreError> {
        let mut connection = self.address.connect().await?;
        let lock_key = rand::random_range(0..i32::MAX);
        self.session += 1;
        self.written = None;
        self.mode = 0;
        let open = async {
            connection.execute(KEEPALIVE).await?;
            let lock = sqlx::query("SELECT pg_advisory_lock_shared($1, $2)");
            lock.bind(Class::Session as i32).bind(lock_key).execute(&mut connection).await?;
            let prune = format!("DELETE FROM nodes WHERE ended_ms < {NOW_MS} - {KEEP_ENDED_MS}");
            connection.execute(AssertSqlSafe(prune)).await?;
            let live = sqlx::query("SELECT FROM nodes WHERE node = $1 AND ended_ms IS NULL");
            self.was_ended |=
                live.bind(&self.node).fetch_optional(&mut connection).await?.is_none();
            // An earlier session's statement may still be on its way, and must not replace this one.
            let register = sqlx::query(
                "INSERT INTO nodes VALUES ($1, $2, $3, false, NULL) ON CONFLICT (node) DO UPDATE
                 SET session = $2, lock_key = $3, wants_fallback = false, ended_ms = NULL
                 WHERE nodes.session < $2",
            );
            register
                .bind(&self.node)
                .bind(self.session)
                .bind(lock_key)
                .execute(&mut connection)
                .await
        };
        within(QUICK_TIMEOUT, open).await?;
        Ok(connection)
    }

    async fn run(
        &mut self,
        connection: &mut PgConnection,
        request: &WitnessRequest,
    ) -> Result<WitnessReply, sqlx::Error> {
        let wanted = Some((request.wants_fallback, request.voters.clone()));
        if self.written != wanted {
            self.written = wanted;
            let voters = Vec::from_iter(request.voters.iter().map(|node| &**node));
            let update = sqlx::query(
                "UPDATE nodes SET wants_fallback = $3, voters = $4 WHERE node = $1 AND session = $2",
            );
            let update = update.bind(&self.node).bind(self.session);
            update.bind(request.wants_fallback).bind(voters).execute(&mut *connection).await?;
        }
        for (node, session) in &request.ended {
            let end = format!(
                "UPDATE nodes SET ended_ms = {NOW_MS}
                 WHERE node = $1 AND session = $2 AND ended_ms IS NULL AND {MODE} <= $3"
            );
            let end = sqlx::query(AssertSqlSafe(end)).bind(&**node).bind(*session as i64);
            end.bind(request.ended_in_mode as i64).execute(&mut *connection).await?;
        }
        if request.mode > self.mode {
            let raise = sqlx::query(
                "INSERT INTO facts VALUES ('coordinator_mode', $1::text) ON CONFLICT (name)
                 DO UPDATE SET value = $1::text WHERE facts.value::bigint < $1",
            );
            raise.bind(request.mode as i64).execute(&mut *connection).await?;
        }
        let list = format!(
            "WITH listed AS MATERIALIZED (
                 SELECT *, lock_key::bigint IN (SELECT objid::bigint FROM pg_locks
                     WHERE locktype = 'advisory' AND classid::bigint = $1) AS is_connected
                 FROM nodes WHERE ended_ms IS NULL OR ended_ms >= {NOW_MS} - {KEEP_ENDED_MS})
             SELECT node, session, wants_fallback, {NOW_MS} - ended_ms,
                 CASE WHEN is_connected OR ended_ms IS NOT NULL THEN '{{}}' ELSE voters END,
                 {MODE}, is_connected, {NOW_MS}
             FROM listed"
        );
        let list = sqlx::query_as(AssertSqlSafe(list)).bind(Class::Session as i64);
        type Row = (String, i64, bool, Option<i64>, Vec<String>, i64, bool, i64);
        let rows: Vec<Row> = list.fetch_all(connection).await?;
        // Without its own row, this session vouches for nothing.
        let own =
            rows.iter().find(|row| row.0 == self.node && row.1 == self.session && row.3.is_none());
        let &(.., mode, _, now_ms) = own.ok_or(sqlx::Error::RowNotFound)?;
        self.mode = mode as u64;
        // An idle node must see a jump when it happens, and not at its next lease.
        crate::clock::believes_database(Duration::from_millis(now_ms as u64));
        let nodes = rows.into_iter().map(
            |(node, session, wants_fallback, ended_ms, voters, _, is_connected, _)| {
                let ended_ago = ended_ms.map(|ms| Duration::from_millis(ms.max(0) as u64));
                NodeRow {
                    node: node.into(),
                    session: session as u64,
                    is_connected,
                    wants_fallback,
                    ended_ago,
                    voters: voters.into_iter().map(Into::into).collect(),
                }
            },
        );
        let was_ended = std::mem::take(&mut self.was_ended);
        Ok(WitnessReply {
            session: self.session as u64,
            was_ended,
            mode: self.mode,
            nodes: nodes.collect(),
        })
    }
}
