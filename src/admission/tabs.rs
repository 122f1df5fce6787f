//! Deciding without the lock: work that comes again and again under large rates runs up a tab.

use std::sync::{
    Arc,
    atomic::{
        AtomicI64, AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use super::{Clock, Matched};
use crate::{
    limiter::{Admission, Claim, Claims, Nanos, Run},
    metrics::Count,
};

/// A tab under no rate at all is as long as this, so that it too is counted and let go.
const LONGEST: Nanos = 1_000_000_000;
const MOST_CALLS: u64 = 1 << 40;
/// Each step under the lock looks at them all. Further work goes without.
const MOST_OPEN: usize = 64;

/// The calls that one kind of work may still make on the room reserved for it.
pub struct Tab {
    left: AtomicI64,
    /// Zero while it is closed.
    until: AtomicU64,
    clock: Clock,
}

impl Tab {
    pub(super) fn new(clock: Clock) -> Self {
        Self { left: 0.into(), until: 0.into(), clock }
    }

    /// Admits a call, if it is open and has one left.
    #[inline]
    pub fn draw(&self) -> bool {
        self.until.load(Relaxed) > 0
            && self.clock.now() < self.until.load(Acquire)
            && self.left.fetch_sub(1, AcqRel) > 0
    }
}

/// The open tabs, the first to end last.
#[derive(Default)]
pub(super) struct Tabs(Vec<Open>);

struct Open {
    tab: Arc<Tab>,
    run: Run,
    /// Whose passes to count.
    owner: (Matched, Claims, Arc<Count>),
}

impl Tabs {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For more calls like the one that has just passed with these claims.
    pub fn open<W>(
        &mut self,
        admission: &mut Admission<W>,
        (tab, passed): (&Arc<Tab>, &Arc<Count>),
        (matched, claims): (&Matched, &[Claim]),
        now: Nanos,
    ) {
        if let Some(at) = self.0.iter().position(|open| Arc::ptr_eq(&open.tab, tab)) {
            if tab.left.load(Relaxed) > 0 {
                return;
            }
            self.0.remove(at).close(admission, now);
        }
        let until = matched.first_expiry(now).unwrap_or(Nanos::MAX).min(now + LONGEST);
        let has_place = self.0.len() < MOST_OPEN;
        let run = has_place.then(|| admission.begin_run(claims, (MOST_CALLS, until), now));
        let Some(run) = run.flatten() else { return };
        tab.left.store(run.calls as i64, Release);
        tab.until.store(run.until, Release);
        let at = self.0.partition_point(|open| open.run.until > run.until);
        let owner = (matched.clone(), claims.into(), passed.clone());
        self.0.insert(at, Open { tab: tab.clone(), run, owner });
    }

    /// Closes, in order, those that end by `then`. Nothing later may be logged before them.
    #[inline]
    pub fn close_by<W>(&mut self, then: Nanos, admission: &mut Admission<W>, now: Nanos) {
        while let Some(open) = self.0.pop_if(|open| open.run.until <= then) {
            open.close(admission, now);
        }
    }
}

impl Open {
    fn close<W>(self, admission: &mut Admission<W>, now: Nanos) {
        let Self { tab, run, owner: (matched, claims, passed) } = self;
        tab.until.store(0, Release);
        let calls = run.calls - tab.left.swap(0, AcqRel).max(0) as u64;
        admission.end_run(run, calls, now);
        matched.count_passes(&claims, calls);
        passed.add_many(calls);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rand::{Rng, SeedableRng, rngs::StdRng};
    use serde_json::{Value, json};
    use tokio::time::{Instant, advance};

    use super::*;
    use crate::{
        admission::{Engine, Fingerprints, Host, Rules},
        config::{Call, Config, Document},
    };

    const LIMIT: usize = 12_000;

    struct Work {
        engine: Arc<Engine>,
        tabs: [Arc<Tab>; 3],
        passed: Arc<Count>,
        drawn: usize,
    }

    impl Work {
        fn new(rules: &Value) -> Self {
            let engine = Arc::new(Engine::new(Host::Embedded));
            let tabs = [(); 3].map(|()| engine.tab());
            let work = Self { engine, tabs, passed: Arc::default(), drawn: 0 };
            work.install(rules);
            work
        }

        fn install(&self, rules: &Value) {
            let document = Document::read(&json!({"flow_rules": rules})).unwrap();
            let config: Config = document.items.into_iter().collect();
            let rules = Rules::compile(&config, Fingerprints::default(), |_| Arc::default());
            self.engine.install(rules.into());
        }

        /// How many of them pass. Without `tab`, each is judged in full.
        fn calls(&mut self, calls: usize, tab: Option<usize>) -> usize {
            let rules = self.engine.rules();
            let call = Call { patience: Some(0), ..rules.locate_resource("job").unwrap() };
            let matched = rules.matching(&call);
            let passes = |_: &usize| {
                // A tab that is never drawn on leaves the full decision.
                let is_drawn = tab.is_some_and(|tab| self.tabs[tab].draw());
                self.drawn += usize::from(is_drawn);
                let tab = (&self.tabs[tab.unwrap_or(2)], &self.passed);
                is_drawn || self.engine.start_now(&call, &matched, tab).is_ok()
            };
            (0..calls).filter(passes).count()
        }
    }

    fn rate(algorithm: &str, limit: usize) -> Value {
        json!([{"name": "r", "match": "job", "type": "rate", "limit": limit, "algorithm": algorithm}])
    }

    #[tokio::test(start_paused = true)]
    async fn tabs_pass_what_full_decisions_pass_but_for_one_grain() {
        for algorithm in ["window", "bucket"] {
            let mut dice = StdRng::seed_from_u64(7);
            let rules = rate(algorithm, LIMIT);
            let (mut tabbed, mut exact) = (Work::new(&rules), Work::new(&rules));
            let (mut log, mut exactly) = (Vec::new(), 0);
            for _ in 0..80 {
                let (calls, tab) = (dice.random_range(0..3000), dice.random_range(0..3));
                let passed = tabbed.calls(calls, Some(tab).filter(|tab| *tab < 2));
                log.extend(std::iter::repeat_n(Instant::now(), passed));
                exactly += exact.calls(calls, None);
                let longest = [30, 1_000, 400_000][dice.random_range(0..3)];
                advance(Duration::from_micros(dice.random_range(0..longest))).await;
            }
            assert!(exactly < 100_000 && tabbed.drawn > exactly / 2, "{exactly} {}", tabbed.drawn);
            assert!((exactly - 40..=exactly).contains(&log.len()), "{} of {exactly}", log.len());
            let is_spread = |run: &[Instant]| run[LIMIT] - run[0] >= Duration::from_secs(1);
            assert!(algorithm == "bucket" || log.windows(LIMIT + 1).all(is_spread));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn calls_on_a_tab_count_from_when_they_passed_however_late_it_is_closed() {
        let mut work = Work::new(&rate("window", LIMIT));
        assert_eq!((work.calls(1000, Some(0)), work.drawn), (1000, 999));
        advance(Duration::from_millis(999)).await;
        assert_eq!(work.calls(LIMIT, Some(1)), LIMIT - 1000);
        advance(Duration::from_micros(1100)).await;
        assert_eq!(work.calls(LIMIT, Some(1)), 1000);
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_governs_the_next_call_and_keeps_what_tabs_have_spent() {
        let mut work = Work::new(&rate("window", LIMIT));
        assert_eq!(work.calls(100, Some(0)), 100);
        work.install(&rate("window", 103));
        assert_eq!(work.passed.get(), 99);
        assert_eq!((work.calls(10, Some(0)), work.drawn), (3, 99));
    }

    #[tokio::test(start_paused = true)]
    async fn a_rule_that_must_see_each_call_gets_no_tab() {
        let mut warming = rate("window", LIMIT);
        warming[0]["warm_up"] = json!("10s");
        let slots = json!([{"name": "r", "match": "job", "type": "concurrency", "limit": LIMIT}]);
        for rules in [rate("window", 10_000), rate("pace", LIMIT), warming, slots] {
            let mut work = Work::new(&rules);
            assert!(work.calls(10, Some(0)) > 0);
            assert_eq!(work.drawn, 0, "{rules}");
        }
    }
}
