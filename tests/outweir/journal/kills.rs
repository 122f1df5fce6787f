//! Callers retry every key through hang-ups, the vendor's resets, a locked database and kills.
//!
//! `OUTWEIR_JOURNAL_KILLS` sets the number of kills, and `OUTWEIR_JOURNAL_SEED` the seed.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use sqlx::Connection;

use super::*;

const CALLERS: u64 = 12;

/// The servers under test. A node keeps its ports when it is started again.
pub trait Nodes {
    fn apis(&self) -> Vec<Api>;
    async fn kill(&mut self, node: usize);
    async fn start(&mut self, node: usize);
    /// Keeps the journal from being written, until the result is closed.
    async fn lock_database(&self) -> impl Connection + use<Self>;
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

/// It executes every request that it reads, and does not know of keys.
async fn unreliable_acquirer(seed: u64) -> Mock {
    Mock::with(move |mut socket| async move {
        while let Some(request) = socket.request().await {
            let mut hasher = DefaultHasher::new();
            (seed, request.header("idempotency-key")).hash(&mut hasher);
            let mut dice = StdRng::seed_from_u64(hasher.finish());
            pause(dice.random_range(0..40)).await;
            let status = match dice.random_range(0..20) {
                0 | 1 => return,
                2 => 500,
                3 => 402,
                _ => 201,
            };
            socket.reply(status, "", &format!("charge {}", rand::random::<u64>())).await;
        }
    })
    .await
}

/// `None` if the caller hung up, or the node was down or died.
async fn try_to_pay(node: &Api, key: &str, patience_ms: u64) -> Option<Reply> {
    let payment = node.payment("/up/pay", key).timeout(Duration::from_millis(patience_ms));
    let response = payment.send().await.ok()?;
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Some(Reply { status, headers, text: response.text().await.ok()? })
}

/// Sends a key twice at once, again and again, until a reply is final. Gives each final reply.
async fn pay_until_final(nodes: &[Api], key: &str, dice: &mut StdRng) -> Vec<Reply> {
    let began = Instant::now();
    loop {
        let tries = [(); 2].map(|()| {
            let patience_ms = if dice.random_bool(0.3) { dice.random_range(1..40) } else { 20_000 };
            try_to_pay(&nodes[dice.random_range(0..nodes.len())], key, patience_ms)
        });
        let is_final =
            |reply: &Reply| !matches!(reply.header("outweir-outcome"), "refused" | "not-sent");
        let (replies, others): (Vec<_>, Vec<_>) =
            join_all(tries).await.into_iter().flatten().partition(is_final);
        assert!(others.iter().all(|reply| matches!(reply.status, 502 | 503)), "{others:?}");
        if !replies.is_empty() {
            return replies;
        }
        assert!(began.elapsed() < 2 * TEST_TIMEOUT, "{key} never got a final reply: {others:?}");
        pause(20).await;
    }
}

async fn cause_faults(nodes: &mut impl Nodes, kills: u64, dice: &mut StdRng) {
    for _ in 0..kills {
        pause(dice.random_range(30..400)).await;
        let lock = match dice.random_bool(0.25) {
            true => Some(nodes.lock_database().await),
            false => None,
        };
        if lock.is_some() {
            // The longer time is more than a commit waits.
            pause(if dice.random_bool(0.1) { 5500 } else { dice.random_range(0..300) }).await;
        }
        let node = dice.random_range(0..nodes.apis().len());
        let is_killed_while_locked = dice.random_bool(0.5);
        if is_killed_while_locked {
            nodes.kill(node).await;
        }
        if let Some(lock) = lock {
            lock.close().await.unwrap();
        }
        if !is_killed_while_locked {
            pause(dice.random_range(0..30)).await;
            nodes.kill(node).await;
        }
        nodes.start(node).await;
    }
}

pub async fn run(nodes: &mut impl Nodes, usual_kills: u64) {
    let kills = number_in("OUTWEIR_JOURNAL_KILLS").unwrap_or(usual_kills);
    let seed = number_in("OUTWEIR_JOURNAL_SEED").unwrap_or(1);
    let mock = unreliable_acquirer(seed).await;
    let apis = nodes.apis();
    configure(&apis[0], &mock, json!({})).await;
    for api in &apis {
        eventually("it has the upstream", async || api.read("upstreams/up").await.status == 200)
            .await;
    }
    let is_over = Cell::new(false);
    let caller = async |number: u64| {
        let mut dice = StdRng::seed_from_u64(seed * 1000 + number);
        let mut results = Vec::new();
        while !is_over.get() {
            let key = format!("{number}-{}", results.len());
            results.push((key.clone(), pay_until_final(&apis, &key, &mut dice).await));
        }
        results
    };
    let faults = async {
        cause_faults(nodes, kills, &mut StdRng::seed_from_u64(seed)).await;
        is_over.set(true);
    };
    let (results, ()) = tokio::join!(join_all((0..CALLERS).map(caller)), faults);
    let results: HashMap<_, _> = results.into_iter().flatten().collect();
    eventually("nothing is pending", async || apis[0].entries("state=pending").await.is_empty())
        .await;
    check_repeats(&apis, &results).await;
    let cut_off = check_export(&apis[0], &mock, &results).await;
    println!(
        "{kills} kills, {} keys, {} charges, {cut_off} cut off by a kill",
        results.len(),
        mock.count()
    );
    assert!(cut_off > 0 && mock.count() as u64 > kills);
}

/// Every key that was answered gives the same reply again, and every other stays unknown.
async fn check_repeats(apis: &[Api], results: &HashMap<String, Vec<Reply>>) {
    let results = Vec::from_iter(results.iter().enumerate());
    for batch in results.chunks(32) {
        let check = async |(number, (key, replies)): &(usize, (&String, &Vec<Reply>))| {
            let again = apis[number % apis.len()].pay("/up/pay", key).await;
            for reply in *replies {
                assert_eq!(again.header("outweir-id"), reply.header("outweir-id"), "{key}");
                if reply.status < 500 {
                    assert_replayed(&again, reply);
                } else {
                    assert_eq!(
                        (again.status, again.header("outweir-outcome")),
                        (502, "unknown"),
                        "{key}"
                    );
                }
            }
        };
        join_all(batch.iter().map(check)).await;
    }
}

/// The vendor has seen no key or stamp twice, and the export has all that it saw. Gives the number
/// of entries that a kill left unknown.
async fn check_export(server: &Api, mock: &Mock, results: &HashMap<String, Vec<Reply>>) -> usize {
    let csv = server.read("journal?format=csv").await.is(200).text;
    let rows = csv.lines().skip(1).map(|line| Vec::from_iter(line.split(',').skip(1).take(3)));
    let sent: HashSet<_> =
        rows.filter(|row| row[2] != "not-sent").map(|row| (row[0], row[1])).collect();
    let (mut keys, mut stamps) = (HashSet::new(), HashSet::new());
    let requests = mock.requests();
    for request in &requests {
        let [key, stamp] = ["idempotency-key", "x-trace"].map(|name| request.header(name).unwrap());
        assert!(keys.insert(key) && stamps.insert(stamp), "{key} or {stamp} came twice");
        assert!(sent.contains(&(key, stamp)), "{key} is not in the export");
        assert_eq!(results[key][0].header("outweir-id"), stamp);
    }
    csv.matches("Outweir stopped").count()
}

struct OneNode {
    folder: tempfile::TempDir,
    api: Api,
    process: Option<Process>,
}

impl Nodes for OneNode {
    fn apis(&self) -> Vec<Api> {
        vec![self.api.clone()]
    }

    async fn kill(&mut self, _: usize) {
        self.process.take().unwrap().kill().await;
    }

    async fn start(&mut self, _: usize) {
        let serve = ["serve", "--gateway", &self.api.gateway, "--admin", &self.api.admin];
        self.process = Some(Process::start(&mut outweir(self.folder.path(), &serve)).await);
    }

    async fn lock_database(&self) -> impl Connection + use<> {
        let mut database = database_in(self.folder.path()).await;
        sqlx::query("BEGIN IMMEDIATE").execute(&mut database).await.unwrap();
        database
    }
}

#[tokio::test]
async fn on_one_node_no_key_is_charged_twice_whatever_is_killed() {
    let folder = tempfile::TempDir::new().unwrap();
    let process = Process::serve(folder.path()).await;
    run(&mut OneNode { folder, api: Api::clone(&process), process: Some(process) }, 25).await;
}
