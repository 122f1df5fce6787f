//! A token bucket that counts points, of which no header gives a call's cost beforehand.

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::task::JoinSet;

use super::{cluster::Network, *};

const LIMIT: f64 = 30_000.0;
/// The points that come back each second.
const RATE: f64 = 500.0;

#[derive(Debug)]
struct Bucket {
    level: f64,
    updated: f64,
    served: u32,
    over: u32,
}

impl Bucket {
    fn reply(&mut self, points: f64, now: f64) -> String {
        self.level = LIMIT.min(self.level + RATE * (now - self.updated));
        self.updated = now;
        let status = if points <= self.level {
            self.level -= points;
            self.served += 1;
            200
        } else {
            self.over += 1;
            400
        };
        let reset = (1000.0 * (now + (LIMIT - self.level) / RATE)).ceil();
        let left = self.level.floor();
        format!(
            "{status}|x-ratelimit-limit: {LIMIT}|x-ratelimit-remaining: {left}\
             |x-ratelimit-reset: {reset}"
        )
    }
}

/// Ten callers offer three times the limit.
async fn overload(seed: u64, seconds: f64) -> Bucket {
    let gateway = Gateway::start();
    let network = Network::new(seed, [0.0, 0.1, 0.3][seed as usize % 3]);
    let bucket = Bucket { level: 4.0 * RATE, updated: gateway.unix(), served: 0, over: 0 };
    let bucket = Arc::new(Mutex::new(bucket));
    let mut seeds = StdRng::seed_from_u64(seed);
    let mut callers = JoinSet::new();
    for _ in 0..10 {
        let mut rng = StdRng::from_rng(&mut seeds);
        let gateway = gateway.clone();
        let network = network.clone();
        let bucket = bucket.clone();
        callers.spawn(async move {
            loop {
                wait(rng.random_range(0.0..1.6)).await;
                let Ok(sent) = gateway.send(gateway.call("/graphql", 1, None)).await else {
                    continue;
                };
                network.delay(0.01..0.05).await;
                let points = f64::from(rng.random_range(104..208));
                let reply = bucket.lock().reply(points, gateway.unix());
                network.delay(0.03..0.13).await;
                gateway.answer(sent, &reply);
            }
        });
    }
    wait(seconds).await;
    callers.shutdown().await;
    Arc::into_inner(bucket).unwrap().into_inner()
}

#[tokio::test(start_paused = true)]
async fn a_count_of_points_that_moves_by_one_by_chance_is_not_taken_for_a_count_of_calls() {
    for seed in 0..30 {
        // The bucket has points for about 109 calls.
        let bucket = overload(seed, 30.0).await;
        assert!(bucket.served >= 98 && bucket.over <= 12, "seed {seed}: {bucket:?}");
    }
}
