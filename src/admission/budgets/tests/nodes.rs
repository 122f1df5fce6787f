//! Three nodes that spend one vendor's counters, whichever resources each of them happens to call.
//!
//! `OUTWEIR_SEEDS` sets the number of runs, and `docs/cluster.md` has the figures for more.

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::task::JoinSet;

use super::{
    cluster::{Cluster, NODES, Network},
    vendor::{Counter, Counting, Reporting},
    *,
};

/// The length of a run in seconds, which is a whole number of every window.
const SPAN: f64 = 10.0;
const TWO_POLICIES: &[(f64, f64)] = &[(24.0, 2.0), (80.0, 10.0)];

#[derive(Clone, Copy)]
struct Scenario {
    /// The size and the period of each fixed window that a counter has. Two or more are reported
    /// in the IETF's fields.
    limits: &'static [(f64, f64)],
    counters: usize,
    /// A path that spends this counter, for a call through this node.
    path: fn(counter: usize, node: usize, &mut StdRng) -> String,
    /// Calls over the limit are counted from this many seconds into the run.
    learning: f64,
}

#[derive(Debug, Default)]
struct Totals {
    served: Vec<u32>,
    /// The calls that were written after their counter's first reply, and those over the limit.
    received: u32,
    over: u32,
    refused_by_outweir: u32,
}

struct Run {
    scenario: Scenario,
    seed: u64,
    cluster: Arc<Cluster>,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    counters: Vec<Vec<Counter>>,
    has_replied: Vec<bool>,
    totals: Totals,
}

impl Run {
    /// Gives the time for which a refused caller is told to wait.
    async fn call(&self, counter: usize, rng: &mut StdRng) -> Option<f64> {
        let Cluster { nodes, network, .. } = &*self.cluster;
        let node = rng.random_range(0..NODES);
        // The origin is part of each resource's key, so the order of the keys differs by seed.
        let url = format!("http://v{}.test{}", self.seed, (self.scenario.path)(counter, node, rng));
        network.delay(0.0..0.002).await;
        let sent = match nodes[node].send(nodes[node].call(&url, 1, None)).await {
            Ok(sent) => sent,
            Err(retry_after) => {
                self.state.lock().totals.refused_by_outweir += 1;
                return Some(retry_after.as_secs_f64().ceil().max(1.0));
            }
        };
        let is_counted = self.state.lock().has_replied[counter]
            && self.began.elapsed().as_secs_f64() >= self.scenario.learning;
        network.delay(0.01..0.05).await;
        let (reply, retry_after) = self.serve(counter, is_counted);
        if retry_after.is_none() {
            network.delay(0.02..0.08).await;
        }
        network.delay(0.01..0.05).await;
        self.state.lock().has_replied[counter] = true;
        nodes[node].answer(sent, &reply);
        retry_after
    }

    /// The vendor's reply, and its `Retry-After` if it refuses.
    fn serve(&self, counter: usize, is_counted: bool) -> (String, Option<f64>) {
        let now = self.cluster.nodes[0].unix();
        let State { counters, totals, .. } = &mut *self.state.lock();
        let limits = &mut counters[counter];
        let waits = limits.iter_mut().filter_map(|limit| limit.wait(now));
        let retry_after = waits.reduce(f64::max).map(f64::ceil);
        totals.received += u32::from(is_counted);
        let status = if let Some(seconds) = retry_after {
            totals.over += u32::from(is_counted);
            format!("429|retry-after: {seconds}")
        } else {
            for limit in limits.iter_mut() {
                limit.take(now);
            }
            totals.served[counter] += 1;
            "200".to_owned()
        };
        let headers = match &mut limits[..] {
            [limit] => limit.headers(Reporting::UnixSeconds, false, now),
            limits => Counter::ietf_headers(limits, now),
        };
        (status + &headers, retry_after)
    }

    /// Calls about once a second, and obeys `Retry-After`.
    async fn keep_calling(self: Arc<Self>, counter: usize, mut rng: StdRng) {
        wait(rng.random()).await;
        loop {
            let next = Instant::now() + Duration::from_secs_f64(rng.random_range(0.8..1.2));
            match self.call(counter, &mut rng).await {
                Some(retry_after) => wait(retry_after).await,
                None => tokio::time::sleep_until(next).await,
            }
        }
    }
}

impl Scenario {
    /// The calls a second that one counter sustains.
    fn rate(&self) -> f64 {
        self.limits.iter().map(|(size, period)| size / period).fold(f64::MAX, f64::min)
    }

    /// `load` is a multiple of the limit.
    async fn run(self, seed: u64, load: f64) -> Totals {
        let longest_stall = [0.0, 0.1, 0.3][seed as usize % 3];
        let (cluster, _tasks) = Cluster::start(Network::new(seed, longest_stall));
        // The run starts with the vendor's windows.
        wait(SPAN - EPOCH % SPAN + 0.001).await;
        let now = cluster.nodes[0].unix();
        let limit = |&(size, period)| Counter::new(Counting::FixedWindow, size, period, now);
        let counter = |_| self.limits.iter().map(limit).collect();
        let state = Mutex::new(State {
            counters: (0..self.counters).map(counter).collect(),
            has_replied: vec![false; self.counters],
            totals: Totals { served: vec![0; self.counters], ..Totals::default() },
        });
        let run = Arc::new(Run { scenario: self, seed, cluster, began: Instant::now(), state });
        let mut seeds = StdRng::seed_from_u64(seed);
        let mut callers = JoinSet::new();
        for counter in 0..self.counters {
            for _ in 0..(load * self.rate()) as u32 {
                callers.spawn(run.clone().keep_calling(counter, StdRng::from_rng(&mut seeds)));
            }
        }
        wait(SPAN - 0.01).await;
        assert!(callers.try_join_next().is_none(), "a caller failed");
        std::mem::take(&mut run.state.lock().totals)
    }

    /// Checks that nothing is refused below the limit. Under overload, checks that the least used
    /// counter has served `least_used` of its limit, and that at most `most_over` of the calls were
    /// over it, both over all runs.
    async fn check(self, least_used: f64, most_over: f64) {
        let seeds = std::env::var("OUTWEIR_SEEDS").map_or(15, |text| text.parse().unwrap());
        for seed in (0..seeds).step_by(5) {
            assert_eq!(self.run(seed, 0.8).await.refused_by_outweir, 0, "seed {seed}");
        }
        let mut runs = Vec::new();
        for seed in 0..seeds {
            runs.push(self.run(seed, 3.0).await);
        }
        let sum = |of: fn(&Totals) -> u32| f64::from(runs.iter().map(of).sum::<u32>());
        let allowance = seeds as f64 * self.rate() * SPAN;
        let used = sum(|run| *run.served.iter().min().unwrap()) / allowance;
        let over = sum(|run| run.over) / sum(|run| run.received);
        let worst = runs.iter().map(|run| run.over).max().unwrap();
        let above_two = runs.iter().filter(|run| run.over > 2).count();
        println!("used {used:.3}, over {over:.4}; {above_two} runs over 2, the worst {worst}");
        assert!(used >= least_used && over <= most_over, "{runs:?}");
    }
}

fn with_id(paths: &[&str], rng: &mut StdRng) -> String {
    paths.choose(rng).unwrap().replace("{id}", &rng.random_range(100..1000).to_string())
}

#[tokio::test(start_paused = true)]
async fn nodes_that_learn_of_a_counters_resources_in_different_orders_keep_to_it() {
    let path = |_, _, rng: &mut _| with_id(&["/items/{id}", "/items/{id}/reviews", "/orders"], rng);
    Scenario { limits: TWO_POLICIES, counters: 1, path, learning: 0.0 }.check(0.95, 0.005).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_keep_to_one_counter_for_all_the_ids_in_a_path() {
    let path = |_, _, rng: &mut _| with_id(&["/items/{id}"], rng);
    Scenario { limits: TWO_POLICIES, counters: 1, path, learning: 0.0 }.check(0.95, 0.005).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_call_different_resources_keep_to_their_counter_if_the_resources_overlap() {
    const PATHS: [&str; 4] = ["/items/{id}", "/orders", "/users/{id}", "/todos"];
    let path = |_, node: usize, rng: &mut _| with_id(&PATHS[node..node + 2], rng);
    Scenario { limits: &[(16.0, 2.0)], counters: 1, path, learning: 4.0 }.check(0.95, 0.005).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_never_call_the_same_name_in_a_path_keep_to_their_counter() {
    let path = |_, _, rng: &mut StdRng| {
        let name: String = (0..5).map(|_| rng.random_range('a'..='z')).collect();
        format!("/users/{name}")
    };
    Scenario { limits: &[(40.0, 5.0)], counters: 1, path, learning: 0.0 }.check(0.95, 0.01).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_use_each_of_several_equal_counters_that_fall_in_step() {
    const PATHS: [&str; 3] = ["/tweets/{id}", "/users/{id}", "/users/{id}/likes"];
    let by_resource = |counter: usize, _, rng: &mut _| with_id(&[PATHS[counter]], rng);
    let by_tenant = |counter, _, _: &mut _| format!("/shops/10{counter}/orders");
    let scenario =
        Scenario { limits: &[(15.0, 5.0)], counters: 3, path: by_resource, learning: 0.0 };
    scenario.check(0.8, 0.04).await;
    Scenario { path: by_tenant, ..scenario }.check(0.8, 0.04).await;
}

fn remaining(calls: u32) -> String {
    format!("200|ratelimit: limit=40, remaining={calls}, reset=60")
}

#[tokio::test(start_paused = true)]
async fn a_node_that_learns_of_a_resource_from_a_hold_gives_the_counter_the_same_id() {
    // Whichever path has the lesser key, one of the two rounds leaves it unknown to the second node.
    for (common, other) in [("/items", "/orders"), ("/orders", "/items")] {
        let (cluster, tasks) = Cluster::start(Network::new(0, 0.0));
        drop(tasks);
        let [first, second, _] = &cluster.nodes;
        let mut permits = Vec::new();
        for (node, path) in [(second, common), (first, common), (first, other)] {
            permits.push((node, node.send(node.call(path, 1, None)).await.unwrap()));
        }
        for ((node, sent), calls) in permits.into_iter().zip([2, 1, 0]) {
            wait(0.01).await;
            node.answer(sent, &remaining(calls));
        }
        let pauses: Vec<_> = first.engine.pauses().into_iter().map(|(pause, _)| pause).collect();
        second.engine.restore_pauses(&pauses);
        assert_eq!(cluster.budget_ids().len(), 1, "{common}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_other_nodes_calls_have_overtaken_splits_no_counter() {
    let (cluster, _tasks) = Cluster::start(Network::new(0, 0.0));
    let node = &cluster.nodes[0];
    node.get("/items/101", &remaining(39)).await;
    let overtaken = node.send(node.call("/items/102", 1, None)).await.unwrap();
    node.get("/items/103", &remaining(30)).await;
    node.answer(overtaken, &remaining(38));
    node.get("/items/104", &remaining(0)).await;
    assert!(!node.get("/items/105", "200").await);
}
