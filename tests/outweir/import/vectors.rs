//! Sentinel's recorded decisions, beside ours through `import` and `replay`.

use super::*;

const EPOCH_MS: u64 = 1_800_000_000_000;

/// A wait in milliseconds, or `None` for a refusal.
type Decision = Option<f64>;

#[derive(Debug)]
struct Call {
    at: u64,
    resource: String,
    origin: Option<String>,
    param: Option<String>,
    duration: u64,
    failed: bool,
    theirs: Decision,
    ours: Decision,
}

impl Call {
    fn agrees(&self) -> bool {
        match (self.theirs, self.ours) {
            (Some(theirs), Some(ours)) => (theirs - ours).abs() <= 0.001,
            (theirs, ours) => theirs == ours,
        }
    }
}

async fn replay(number: u32) -> Vec<Call> {
    let mut files = std::fs::read_dir(data("sentinel/vectors")).unwrap().map(Result::unwrap);
    let file = files.find(|f| f.file_name().to_string_lossy().starts_with(&format!("{number:02}")));
    let vector: Value =
        serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
    // A file for each kind, with nothing to name it, as Sentinel keeps them.
    let rules: Vec<_> =
        vector["rules"].as_object().unwrap().values().map(Value::to_string).collect();
    let imported = import(&["sentinel"], &rules).await.unwrap();
    assert_eq!(imported.left_out(), [""; 0]);

    let decision = |line: &Value, field: &str| {
        (line[field] == "pass").then(|| line["wait_ms"].as_f64().unwrap_or(0.0))
    };
    let calls = vector["calls"].as_array().unwrap().iter().map(|call| Call {
        at: call["at_ms"].as_u64().unwrap(),
        resource: call["resource"].as_str().unwrap().into(),
        origin: call["origin"].as_str().map(Into::into),
        param: call["param"].as_str().map(Into::into),
        duration: call["rt_ms"].as_u64().unwrap_or(0),
        failed: call["error"] == true,
        theirs: decision(call, "expect"),
        ours: None,
    });
    let mut calls: Vec<_> = calls.collect();
    let lines = calls.iter().map(|call| {
        let mut line = json!({
            "at_ms": EPOCH_MS + call.at, "resource": call.resource, "caller": call.origin,
            "key": call.param, "duration_ms": call.duration, "error": call.failed,
        });
        line.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        format!("{line}\n")
    });
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("rules.json"), imported.document.to_string()).unwrap();
    std::fs::write(folder.path().join("calls.jsonl"), lines.collect::<String>()).unwrap();
    let arguments = ["replay", "--config", "rules.json", "calls.jsonl"];
    let output = run(&mut outweir(folder.path(), &arguments), "").await.unwrap();
    assert_eq!(output.lines().count(), calls.len());
    for (call, line) in calls.iter_mut().zip(output.lines()) {
        call.ours = decision(&serde_json::from_str(line).unwrap(), "decision");
    }
    calls
}

fn on<'a>(calls: &'a [Call], resource: &'a str) -> impl Iterator<Item = &'a Call> {
    calls.iter().filter(move |call| call.resource == resource)
}

#[track_caller]
fn assert_agree<'a>(calls: impl IntoIterator<Item = &'a Call>) {
    let differing: Vec<_> = calls.into_iter().filter(|call| !call.agrees()).collect();
    assert!(differing.is_empty(), "{differing:#?}");
}

/// Our decisions are the model's, and not all are Sentinel's.
#[track_caller]
fn assert_follow<'a>(
    calls: impl IntoIterator<Item = &'a Call>,
    mut passes: impl FnMut(&Call) -> bool,
) {
    let mut differs = false;
    for call in calls {
        assert_eq!(call.ours, passes(call).then_some(0.0), "{call:?}");
        differs |= !call.agrees();
    }
    assert!(differs);
}

fn exact_window(limit: usize) -> impl FnMut(&Call) -> bool {
    let mut passed = Vec::new();
    move |call| {
        let passes = passed.iter().filter(|at| *at + 1000 > call.at).count() < limit;
        passed.extend(passes.then_some(call.at));
        passes
    }
}

/// `size` gives a key's refill in `per` milliseconds, and how much its bucket holds.
fn steady_buckets(per: u64, size: fn(&str) -> (u64, u64)) -> impl FnMut(&Call) -> bool {
    let mut buckets = std::collections::HashMap::new();
    move |call| {
        let Some(key) = &call.param else { return true };
        let (refill, holds) = size(key);
        let (level, at) = buckets.entry(key.clone()).or_insert((holds * per, call.at));
        *level = (*level + (call.at - *at) * refill).min(holds * per);
        *at = call.at;
        level.checked_sub(per).map(|left| *level = left).is_some()
    }
}

#[tokio::test]
async fn every_decision_and_wait_agrees() {
    for number in [1, 2, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15, 16, 17, 19] {
        assert_agree(&replay(number).await);
    }
}

#[tokio::test]
async fn the_window_is_exact() {
    assert_follow(&replay(3).await, exact_window(20));
}

#[tokio::test]
async fn a_warm_up_always_admits_something() {
    let calls = replay(11).await;
    assert_agree(on(&calls, "idx"));
    assert!(on(&calls, "low").all(|call| call.theirs.is_none()));
    assert_follow(on(&calls, "low"), exact_window(1));
}

#[tokio::test]
async fn buckets_refill_steadily() {
    let size = |key: &str| match key {
        "gold" => (6, 8),
        "banned" => (0, 0),
        _ => (3, 5),
    };
    assert_follow(&replay(21).await, steady_buckets(1000, size));
    let calls = replay(22).await;
    assert_follow(on(&calls, "slow"), steady_buckets(3000, |_| (4, 4)));
    assert_agree(on(&calls, "paced").chain(on(&calls, "held")));
}

#[tokio::test]
async fn unnamed_callers_fail_an_allow_list() {
    let is_listed_or_free =
        |call: &Call| call.origin.is_some() || matches!(&*call.resource, "feed" | "open");
    assert_follow(&replay(23).await, |call| call.theirs.is_some() && is_listed_or_free(call));
}

#[tokio::test]
async fn an_error_ratio_of_one_trips() {
    let calls = replay(18).await;
    assert_agree(on(&calls, "kyc"));
    // The fifth failure is at 200 ms.
    assert_follow(on(&calls, "never"), |call| call.at <= 200);
}

#[tokio::test]
async fn only_the_probe_decides() {
    // An old call ends at 1300 ms. The probe ends at 1700 ms, with the opposite result.
    let passes = |call: &Call| match call.at {
        ..=1100 => call.theirs.is_some(),
        at => at >= 1700 && call.resource == "bad",
    };
    assert_follow(&replay(20).await, passes);
}

#[tokio::test]
async fn a_refusal_costs_nothing() {
    let calls = replay(24).await;
    let mut passed = Vec::<&Call>::new();
    let mut buckets = std::collections::HashMap::new();
    let mut breaker = NaiveBreaker::default();
    for call in &calls {
        breaker.catch_up(call.at);
        // In thousandths of a token: 3 a second, up to 3.
        let (level, at) = buckets.entry(&call.param).or_insert((3000, 0));
        *level = (*level + (call.at - *at) * 3).min(3000);
        *at = call.at;
        let passes = call.origin.as_deref() != Some("spam")
            && (call.param.is_none() || *level >= 1000)
            && passed.iter().filter(|earlier| earlier.at + 1000 > call.at).count() < 8
            && breaker.admit(call);
        assert_eq!(call.ours, passes.then_some(0.0), "{call:?}");
        if passes {
            *level = level.saturating_sub(1000);
            passed.push(call);
        }
    }
    assert!(!calls.iter().all(Call::agrees));
}

/// Opens for 2 s when over 0.4 of at least 4 calls in a window of 2 s have failed.
#[derive(Default)]
struct NaiveBreaker {
    /// When each will end, whether it fails, and whether it is the probe.
    running: Vec<(u64, bool, bool)>,
    ended: Vec<(u64, bool)>,
    open_until: Option<u64>,
}

impl NaiveBreaker {
    fn catch_up(&mut self, now: u64) {
        self.running.sort_by_key(|(end, ..)| *end);
        for (end, failed, is_probe) in self.running.extract_if(.., |(end, ..)| *end <= now) {
            if is_probe {
                self.open_until = failed.then_some(end + 2000);
                self.ended = Vec::new();
            } else if self.open_until.is_none() {
                self.ended.retain(|(earlier, _)| earlier / 2000 == end / 2000);
                self.ended.push((end, failed));
                let failures = self.ended.iter().filter(|(_, failed)| *failed).count();
                let trips = self.ended.len() >= 4 && failures * 10 > self.ended.len() * 4;
                self.open_until = trips.then_some(end + 2000);
            }
        }
    }

    fn admit(&mut self, call: &Call) -> bool {
        let is_probing = self.running.iter().any(|(.., is_probe)| *is_probe);
        let admits = !is_probing && self.open_until.is_none_or(|until| until <= call.at);
        let running = (call.at + call.duration, call.failed, self.open_until.is_some());
        self.running.extend(admits.then_some(running));
        admits
    }
}

#[tokio::test]
async fn all_gates_are_taken_at_once() {
    // Both slots are taken when the queue's next turn comes. A refusal spends no turn, so every
    // waiter is refused then, where Sentinel has given each a later turn of its own.
    assert_follow(&replay(25).await, |call| call.theirs == Some(0.0));
}
