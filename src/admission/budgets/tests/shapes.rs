//! Vendors with no profile, in every mix of how they count, report and reply.

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::task::JoinSet;

use super::{
    vendor::{Counter, Counting, Reporting},
    *,
};

const PATHS: [&str; 3] = ["/orders/101", "/customers/102", "/products"];

#[derive(Clone, Copy, Debug)]
struct Shape {
    counting: Counting,
    reporting: Reporting,
    period: f64,
    limit: f64,
    latency: f64,
    /// Whether the counter is read when the reply leaves, and not when the call arrives.
    reads_late: bool,
    has_retry_after: bool,
    paths: usize,
    /// Whether the paths share one counter.
    is_shared: bool,
}

impl Shape {
    fn random(seed: u64) -> Self {
        use {Counting::*, Reporting::*};
        let rng = &mut StdRng::seed_from_u64(seed);
        let countings = [
            FixedWindow,
            WindowFromFirstCall,
            SlidingWindow,
            SlidingWindowUntilEmpty,
            Bucket,
            BucketUntilNext,
        ];
        let reportings = [UnixSeconds, UnixMilliseconds, Seconds, NoReset, OnlyRemaining];
        let (period, limit) =
            *[(1.0, 10.0), (5.0, 25.0), (10.0, 60.0), (60.0, 200.0)].choose(rng).unwrap();
        let paths = *[1, 3].choose(rng).unwrap();
        Self {
            counting: *countings.choose(rng).unwrap(),
            reporting: *reportings.choose(rng).unwrap(),
            period,
            limit,
            latency: *[0.02, 0.1, 0.6, 4.0].choose(rng).unwrap(),
            reads_late: rng.random_bool(0.2),
            has_retry_after: rng.random_bool(0.7),
            paths,
            is_shared: paths == 1 || rng.random(),
        }
    }

    fn counters(&self) -> usize {
        if self.is_shared { 1 } else { self.paths }
    }

    fn span(&self) -> f64 {
        f64::max(60.0, 3.0 * self.period)
    }
}

#[derive(Debug, Default)]
struct Totals {
    served: [u32; 3],
    /// Calls that were over the limit, of those written after the first reply.
    over: u32,
    received: u32,
    refused_by_outweir: u32,
}

struct Run {
    shape: Shape,
    gateway: Arc<Gateway>,
    is_direct: bool,
    state: Mutex<State>,
}

struct State {
    counters: Vec<Counter>,
    totals: Totals,
    rng: StdRng,
    has_replied: bool,
}

impl Run {
    async fn call(self: Arc<Self>, path: usize) {
        let Self { shape, gateway, .. } = &*self;
        let sent = match self.is_direct {
            true => None,
            false => match gateway.send(gateway.call(PATHS[path], 1, None)).await {
                Ok(sent) => Some(sent),
                Err(_) => return self.state.lock().totals.refused_by_outweir += 1,
            },
        };
        let is_informed = self.state.lock().has_replied;
        let random = |low: f64, high: f64| self.state.lock().rng.random_range(low..high);
        wait(random(0.005, 0.025)).await;
        let index = path % shape.counters();
        let headers = |is_served: bool| {
            let with_retry_after = shape.has_retry_after && !is_served;
            self.state.lock().counters[index].headers(
                shape.reporting,
                with_retry_after,
                gateway.unix(),
            )
        };
        let is_served = self.state.lock().counters[index].take(gateway.unix());
        let mut reported = headers(is_served);
        {
            let totals = &mut self.state.lock().totals;
            totals.served[index] += u32::from(is_served && gateway.elapsed() < shape.span());
            totals.received += u32::from(is_informed);
            totals.over += u32::from(is_informed && !is_served);
        }
        if is_served {
            wait(shape.latency * random(0.8, 1.2)).await;
            if shape.reads_late {
                reported = headers(true);
            }
        }
        wait(random(0.005, 0.025)).await;
        self.state.lock().has_replied = true;
        if let Some(sent) = sent {
            gateway.answer(sent, &format!("{}{reported}", if is_served { 200 } else { 429 }));
        }
    }
}

/// `load` is a multiple of the limit.
async fn run(shape: Shape, load: f64, is_direct: bool) -> Totals {
    let gateway = Gateway::start();
    let counter = |_| Counter::new(shape.counting, shape.limit, shape.period, gateway.unix());
    let counters = (0..shape.counters()).map(counter).collect();
    let state = Mutex::new(State {
        counters,
        totals: Totals::default(),
        rng: StdRng::seed_from_u64(1),
        has_replied: false,
    });
    let run = Arc::new(Run { shape, gateway, is_direct, state });
    let gap = shape.period / (load * shape.limit * shape.counters() as f64);
    let (mut calls, mut rng) = (JoinSet::new(), StdRng::seed_from_u64(2));
    for number in 0..(shape.span() / gap) as usize {
        let due = (number as f64 + rng.random_range(0.0..0.8)) * gap;
        wait((due - run.gateway.elapsed()).max(0.0)).await;
        let path =
            if shape.is_shared { rng.random_range(0..shape.paths) } else { number % shape.paths };
        calls.spawn(run.clone().call(path));
    }
    calls.join_all().await;
    std::mem::take(&mut run.state.lock().totals)
}

/// `docs/vendors.md` has the figures for more.
fn shapes() -> Vec<Shape> {
    let count = std::env::var("OUTWEIR_SHAPES").map_or(40, |text| text.parse().unwrap());
    (0..count).map(Shape::random).collect()
}

#[tokio::test(start_paused = true)]
async fn below_the_limit_no_shape_of_vendor_gets_a_call_refused() {
    for shape in shapes() {
        let totals = run(shape, 0.8, false).await;
        assert_eq!(totals.refused_by_outweir, 0, "{shape:?}");
        assert!(totals.over <= totals.received / 100, "{shape:?}: {totals:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_overload_nine_in_ten_shapes_of_vendor_are_used_and_not_overrun() {
    let (shapes, mut misses) = (shapes(), 0);
    for shape in &shapes {
        let (direct, through) = (run(*shape, 2.5, true).await, run(*shape, 2.5, false).await);
        assert!(through.over <= direct.over, "{shape:?}: {through:?}");
        let share =
            |index: usize| f64::from(through.served[index]) / f64::from(direct.served[index]);
        let used = (0..shape.counters()).map(share).fold(1.0, f64::min);
        let over = f64::from(through.over) / f64::from(through.received);
        if used < 0.9 || over > 0.02 {
            println!("used {used:.2}, over {over:.3}: {shape:?}");
            misses += 1;
        }
    }
    println!("{misses} of {} miss a target", shapes.len());
    assert!(misses <= shapes.len() / 10);
}
