//! The library beside `governor` and an atomic increment. `docs/performance.md` gives the method.

use std::{
    hint::black_box,
    num::NonZeroU32,
    sync::{
        Barrier,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use outweir::{
    Ids, Remote, Weir,
    app::{App, Settings},
};
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 21;
/// For each thread in each round. Two threads' IDs must fit in what is fetched ahead.
const TIMES: u32 = 400_000;
const TOKEN: &str = "the-token-of-the-benchmark";

fn main() -> Result<()> {
    println!("| Figure | Measured |\n| --- | --- |");
    decisions()?;
    ids()
}

/// No limit is ever reached.
fn decisions() -> Result<()> {
    const LIMIT: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();
    for (name, mut rule) in [
        ("bucket", json!({"type": "rate", "algorithm": "bucket"})),
        ("window", json!({"type": "rate"})),
        ("warm_up", json!({"type": "rate", "warm_up": "1s"})),
        ("concurrency", json!({"type": "concurrency"})),
    ] {
        rule["name"] = json!("r");
        rule["match"] = json!("job");
        rule["limit"] = json!(LIMIT);
        let job = Weir::builder().rules(json!({"flow_rules": [rule]})).build()?.resource("job")?;
        let governor = governor::RateLimiter::direct(governor::Quota::per_second(LIMIT));
        let figure = format!("A `{name}` decision, beside `governor`");
        compare(&figure, || job.try_enter().is_ok(), || governor.check().is_ok());
    }
    Ok(())
}

fn ids() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let folder = tempfile::tempdir()?;
    let mut settings = Settings::new(folder.path().to_owned());
    settings.token = Some(TOKEN.into());
    let app = runtime.block_on(App::start(settings))?;
    let ids = runtime.block_on(async {
        let url = format!("http://{}/api/v1/allocators/n", app.admin);
        let put = reqwest::Client::builder().no_proxy().build()?.put(url).bearer_auth(TOKEN);
        put.json(&json!({"block_size": 1_000_000})).send().await?.error_for_status()?;
        Result::Ok(Ids::connect(Remote::new(&format!("http://{}", app.gateway))?, "n").await?)
    })?;
    let counter = AtomicU64::new(0);
    compare(
        "An ID from memory, beside an atomic increment",
        || black_box(ids.try_next()).is_some(),
        || black_box(counter.fetch_add(1, Relaxed)) < u64::MAX,
    );
    Ok(runtime.block_on(app.stop())?)
}

/// The two take turns, and the ratio is the median of the ratios within each round.
fn compare(figure: &str, own: impl Fn() -> bool + Sync, peer: impl Fn() -> bool + Sync) {
    for (threads, words) in [(1, "one thread"), (2, "two threads")] {
        let rounds = [(); ROUNDS].map(|()| (nanos_each(threads, &own), nanos_each(threads, &peer)));
        let median = |of: fn((f64, f64)) -> f64| {
            let mut figures = rounds.map(of);
            figures.sort_by(f64::total_cmp);
            figures[ROUNDS / 2]
        };
        let own = median(|(own, _)| own);
        let peer = median(|(_, peer)| peer);
        let ratio = median(|(own, peer)| own / peer);
        println!("| {figure}, on {words} | {ratio:.2} ({own:.1} and {peer:.1} ns) |");
    }
}

fn nanos_each(threads: usize, step: &(impl Fn() -> bool + Sync)) -> f64 {
    // Time for the next block of IDs to come.
    std::thread::sleep(Duration::from_millis(50));
    let barrier = Barrier::new(threads);
    let run = || {
        barrier.wait();
        let start = Instant::now();
        assert!((0..TIMES).all(|_| step()), "a step was refused, so the figure would be wrong");
        start.elapsed()
    };
    let total: Duration = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    total.as_nanos() as f64 / f64::from(TIMES) / threads as f64
}
