//! What is held back, and for how long.

use serde_json::json;

use super::*;
use crate::admission::budgets::expiry::{MAX_IN_ALL, MAX_PER_ORIGIN};

const HOUR_PAUSE: &str = "429|retry-after: 3600";

fn counter(limit: u32, remaining: u32, reset: u32) -> String {
    format!(
        "200|x-ratelimit-limit: {limit}|x-ratelimit-remaining: {remaining}|x-ratelimit-reset: {reset}"
    )
}

impl Gateway {
    fn github(&self, status: u16, remaining: u32, resource: &str) -> String {
        let reset = (self.unix() + 3000.0).ceil();
        format!(
            "{status}|x-ratelimit-limit: 5000|x-ratelimit-remaining: {remaining}\
             |x-ratelimit-reset: {reset}|x-ratelimit-resource: {resource}"
        )
    }

    /// Calls ten times a second, and gives the whole seconds at which a call got through.
    async fn seconds_of_calls(&self, path: &str, reply: &str, until: f64) -> Vec<u32> {
        let mut sent = Vec::new();
        while self.elapsed() < until {
            if self.get(path, reply).await {
                sent.push(self.elapsed() as u32);
            }
            wait(0.1).await;
        }
        sent
    }

    fn labels(&self) -> Vec<String> {
        self.engine.budgets().iter().map(|it| it.bucket.as_deref().unwrap().to_owned()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_is_probed_at_doubling_gaps_and_ends_when_a_probe_is_served() {
    let gateway = Gateway::start();
    let probes = gateway.seconds_of_calls("/reports", HOUR_PAUSE, 200.0).await;
    assert_eq!(probes, [0, 5, 15, 35, 75, 135, 195]);
    let served = gateway.seconds_of_calls("/reports", "200", 260.0).await;
    assert!(served[0] == 255 && served.len() > 35, "{served:?}");
    assert!(gateway.engine.budgets().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_can_wait_out_a_hold_is_no_probe_but_is_freed_by_one() {
    let gateway = Gateway::start();
    gateway.get("/reports", "429|retry-after: 600").await;
    let patient = async {
        let mut call = gateway.call("/reports", 1, None);
        Arc::make_mut(call.vendor.as_mut().unwrap()).max_wait =
            ConfigDuration::minutes(20).duration();
        assert!(gateway.exchange(call, "200").await);
        gateway.elapsed()
    };
    let probe = async {
        wait(100.0).await;
        assert!(gateway.get("/reports", "200").await);
    };
    let (sent, ()) = tokio::join!(patient, probe);
    assert!((100.0..100.2).contains(&sent), "{sent}");
}

#[tokio::test(start_paused = true)]
async fn a_path_that_is_still_refused_leaves_the_probe_to_a_healthy_one() {
    let reset = EPOCH as u32 + 600;
    for refusal in [HOUR_PAUSE.to_owned(), counter(20, 0, reset).replacen("200", "429", 1)] {
        let gateway = Gateway::start();
        gateway.get("/reports/101", &refusal).await;
        gateway.get("/reports/102", &refusal).await;
        let healthy = async {
            while !gateway.get("/reports/103", &counter(20, 19, reset)).await {
                wait(2.0).await;
            }
            gateway.elapsed()
        };
        let (served, _) =
            tokio::join!(healthy, gateway.seconds_of_calls("/reports/102", &refusal, 20.0));
        assert!(served < 18.0, "{refusal}: {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_others_spend_is_not_taken_for_the_price_of_our_calls() {
    let gateway = Gateway::start();
    for remaining in (0..7).map(|call| 4999 - 750 * call) {
        assert!(gateway.get("/user", &gateway.github(200, remaining, "core")).await);
        assert!(gateway.get("http://b.test/", &counter(5000, remaining, 3000)).await);
    }
    for target in ["/user", "http://b.test/"].repeat(40) {
        let sent = gateway.send(gateway.call(target, 1, None)).await;
        std::mem::forget(sent.unwrap());
    }
    assert!(gateway.elapsed() < 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_plain_error_confirms_no_price() {
    let gateway = Gateway::start();
    for remaining in (0..7).map(|call| 4999 - 750 * call) {
        assert!(gateway.get("/items", &counter(5000, remaining, 3000)).await);
    }
    assert!(gateway.get("/items", &counter(5000, 498, 3000).replacen("200", "404", 1)).await);
    for remaining in (490..498).rev() {
        assert!(gateway.get("/items", &counter(5000, remaining, 3000)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_unknown_size_is_probed_when_its_next_window_brings_no_report() {
    let gateway = Gateway::start();
    gateway.get("/items", "200|ratelimit-remaining: 0|ratelimit-reset: 3600").await;
    wait(3602.0).await;
    assert!(gateway.get("/items", "200").await);
    assert!(gateway.seconds_of_calls("/items", "200", 3609.0).await.len() > 1);
}

#[tokio::test(start_paused = true)]
async fn a_served_probe_that_reports_no_limit_ends_the_hold() {
    let gateway = Gateway::start();
    gateway.get("/items", &counter(20, 1, 600)).await;
    assert!(gateway.get("/items", "200").await);
    wait(6.0).await;
    for _ in 0..5 {
        assert!(gateway.get("/items", "200").await);
    }
}

#[tokio::test(start_paused = true)]
async fn no_probe_is_kept_for_a_path_whose_calls_wait_out_the_hold() {
    let gateway = Gateway::start();
    for path in ["/reports/101", "/reports/102"] {
        gateway.get(path, "429|retry-after: 600").await;
    }
    wait(6.0).await;
    let mut call = gateway.call("/reports/103", 1, None);
    Arc::make_mut(call.vendor.as_mut().unwrap()).max_wait = ConfigDuration::minutes(20).duration();
    let probe = async {
        wait(1.0).await;
        gateway.get("/reports/102", "200").await
    };
    assert_eq!(tokio::join!(gateway.exchange(call, "200"), probe), (true, true));
}

#[tokio::test(start_paused = true)]
async fn one_cache_write_does_not_get_the_hits_after_it_refused() {
    let gateway = Gateway::start();
    let system = json!([{"text": "word ".repeat(20_000), "cache_control": {"type": "ephemeral"}}]);
    let cached = json!({"model": "m", "system": system});
    let small = json!({"model": "m", "system": "hello"});
    for (body, left) in [(&small, 30_000), (&cached, 5000), (&cached, 5000), (&cached, 5000)] {
        let prefix = "anthropic-ratelimit-input-tokens";
        let reply = format!("200|{prefix}-limit: 30000|{prefix}-remaining: {left}");
        assert!(gateway.exchange(gateway.call("/v1/messages", 1, Some(body)), &reply).await);
    }
    assert!(gateway.elapsed() < 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_vendor_that_only_looks_like_github_or_discord_gets_narrow_pauses() {
    for headers in
        ["x-ratelimit-resource: all", "x-ratelimit-bucket: sk_live_1|x-ratelimit-reset-after: 9"]
    {
        let gateway = Gateway::start();
        gateway.get("/payments", &format!("200|x-ratelimit-remaining: 50|{headers}")).await;
        assert_eq!(gateway.labels(), ["GET /payments"]);
        gateway.get("/reports", HOUR_PAUSE).await;
        assert!(gateway.get("/payments", "200").await && !gateway.get("/reports", "200").await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_unknown_size_refuses_no_burst_after_its_reset() {
    let gateway = Gateway::start();
    gateway.get("/items", "200|ratelimit-remaining: 1|ratelimit-reset: 60").await;
    wait(61.0).await;
    let calls =
        (0..20).map(|_| gateway.get("/items", "200|ratelimit-remaining: 980|ratelimit-reset: 60"));
    assert_eq!(futures_util::future::join_all(calls).await, [true; 20]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_reported_now_and_then_is_held_exactly() {
    let gateway = Gateway::start();
    for remaining in (0..20).rev() {
        let reply = if remaining % 2 == 1 { counter(20, remaining, 600) } else { "200".into() };
        assert!(gateway.get("/items", &reply).await, "{remaining}");
    }
    assert!(!gateway.get("/items", "200").await);
    assert_eq!(gateway.labels(), ["GET /items"]);
}

#[tokio::test(start_paused = true)]
async fn tenants_whose_counts_fall_in_step_are_told_apart() {
    let gateway = Gateway::start();
    let calls =
        [(1, 4), (2, 4), (3, 4), (1, 3), (2, 3), (3, 3), (1, 2), (1, 1), (1, 0), (2, 2), (3, 2)];
    for (zone, remaining) in calls {
        assert!(gateway.get(&format!("/zones/700{zone}"), &counter(5, remaining, 300)).await);
    }
    assert!(!gateway.get("/zones/7001", "200").await);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_retry_after_is_probed_even_from_github() {
    let gateway = Gateway::start();
    gateway.get("/user", "403|retry-after: 30000000|x-github-request-id: 1").await;
    assert_eq!(gateway.seconds_of_calls("/user", "200", 5.5).await[0], 5);
}

#[tokio::test(start_paused = true)]
async fn no_run_of_wild_reports_panics_or_holds_calls_once_the_vendor_is_sane() {
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
    let numbers = ["0", "0", "1", "5", "30000000", "30000010", "1000000000000", "1800000100", ""];
    for seed in 0..200 {
        let (gateway, rng) = (Gateway::start(), &mut StdRng::seed_from_u64(seed));
        let limit = numbers.choose(rng).unwrap();
        for _ in 0..12 {
            let [remaining, reset, retry] = [(); 3].map(|()| numbers.choose(rng).unwrap());
            let status = [200, 200, 429].choose(rng).unwrap();
            if let Ok(sent) = gateway.send(gateway.call("/items", 1, None)).await {
                wait(*[0.01, 1.3].choose(rng).unwrap()).await;
                let reply = format!(
                    "{status}|ratelimit-limit: {limit}|ratelimit-remaining: {remaining}\
                     |ratelimit-reset: {reset}|retry-after: {retry}"
                );
                gateway.answer(sent, &reply);
            }
            gateway.engine.budgets();
            wait(*[0.0, 6.0].choose(rng).unwrap()).await;
        }
        wait(66.0).await;
        for remaining in (90..100).rev() {
            assert!(gateway.get("/items", &counter(100, remaining, 60)).await, "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_never_written_leaves_its_turn_to_the_next_call() {
    let gateway = Gateway::start();
    gateway.get("/reports", HOUR_PAUSE).await;
    wait(6.0).await;
    drop(gateway.admit(&gateway.call("/reports", 1, None)).await.unwrap());
    assert!(gateway.get("/reports", HOUR_PAUSE).await);
    assert!(!gateway.get("/reports", HOUR_PAUSE).await);
}

#[tokio::test(start_paused = true)]
async fn vendors_that_ban_for_it_are_not_probed() {
    let gateway = Gateway::start();
    let spent = gateway.github(403, 0, "core");
    assert_eq!(gateway.seconds_of_calls("/user", &spent, 120.0).await, [0]);
    let discord = "429|retry-after: 900|x-ratelimit-global: true";
    let path = "http://b.test/api/channels/1";
    assert_eq!(gateway.seconds_of_calls(path, discord, 240.0).await, [120]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_longer_than_githubs_longest_window_is_a_mistake_and_is_probed() {
    let gateway = Gateway::start();
    let reset = gateway.unix() as u64 + 30_000_000;
    let absurd = format!(
        "200|x-ratelimit-limit: 60|x-ratelimit-remaining: 0|x-ratelimit-reset: {reset}|x-ratelimit-resource: core"
    );
    gateway.get("/user", &absurd).await;
    let served = gateway.seconds_of_calls("/user", &gateway.github(200, 4000, "core"), 7.0).await;
    assert!(served[0] == 5 && served.len() > 10, "{served:?}");
}

#[tokio::test(start_paused = true)]
async fn a_vendor_that_refills_long_before_its_reset_is_used_at_its_real_rate() {
    let gateway = Gateway::start();
    gateway.get("/servers", &counter(3600, 0, 3600)).await;
    let (mut spent, mut last_refusal) = (0.0, 0.0);
    while gateway.elapsed() < 60.0 {
        match gateway.send(gateway.call("/servers", 1, None)).await {
            Ok(sent) => {
                spent += 1.0;
                let remaining = gateway.elapsed() - spent;
                assert!(remaining >= 0.0, "over the limit at {}", gateway.elapsed());
                wait(0.01).await;
                gateway.answer(sent, &counter(3600, remaining as u32, 3600));
            }
            Err(retry_after) => {
                assert!(retry_after <= Duration::from_secs(5));
                last_refusal = gateway.elapsed();
                wait(0.1).await;
            }
        }
    }
    assert!(spent >= 57.0 && last_refusal < 5.1, "{spent} {last_refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_the_vendor_does_not_enforce_stops_holding_calls() {
    for (reply, least) in [(counter(100, 0, 3600), 200), ("200|ratelimit-remaining: 0".into(), 180)]
    {
        let sent = Gateway::start().seconds_of_calls("/items", &reply, 30.0).await;
        assert!(sent.len() > least, "{reply}: {sent:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_written_costs_nothing_and_one_that_is_lost_costs_one() {
    let gateway = Gateway::start();
    gateway.get("/items", &counter(100, 2, 600)).await;
    for _ in 0..5 {
        let mut permit = gateway.admit(&gateway.call("/items", 1, None)).await.unwrap();
        permit.sending();
        drop(permit.take_reservations());
    }
    assert_eq!(gateway.engine.budgets()[0].limits[0].remaining, 2);
    drop(gateway.send(gateway.call("/items", 1, None)).await.unwrap());
    let budget = &gateway.engine.budgets()[0];
    assert_eq!((budget.limits[0].remaining, budget.in_flight), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_count_only_against_the_window_in_which_they_were_written() {
    let gateway = Gateway::start();
    gateway.get("/items", &counter(10, 9, 1)).await;
    let mut unanswered = Vec::new();
    for _ in 0..32 {
        wait(0.125).await;
        unanswered.push(gateway.send(gateway.call("/items", 1, None)).await.unwrap());
    }
    assert!(gateway.elapsed() < 5.1, "{}", gateway.elapsed());
}

#[tokio::test(start_paused = true)]
async fn endpoints_with_equal_limits_are_told_apart_after_a_coincidence() {
    let gateway = Gateway::start();
    let reset = gateway.unix() as u32 + 600;
    // Somebody else has spent one call of the second, so it seems to go on where the first was.
    gateway.get("/first", &counter(6, 5, reset)).await;
    gateway.get("/second", &counter(6, 4, reset)).await;
    assert_eq!(gateway.labels(), ["GET /first and 1 more"]);
    for remaining in [3, 2, 1] {
        assert!(gateway.get("/second", &counter(6, remaining, reset)).await);
    }
    assert!(gateway.get("/first", &counter(6, 4, reset)).await);
    assert!(gateway.get("/second", &counter(6, 0, reset)).await);
    assert!(!gateway.get("/second", "200").await);
    assert!(gateway.get("/first", &counter(6, 3, reset)).await);
}

#[tokio::test(start_paused = true)]
async fn tenants_in_a_path_get_counters_of_their_own_once_their_counts_disagree() {
    let gateway = Gateway::start();
    let reset = gateway.unix() as u32 + 600;
    for remaining in [5, 4, 3, 2, 1] {
        gateway.get("/shops/101/orders", &counter(6, remaining, reset)).await;
    }
    assert!(gateway.get("/shops/202/orders", &counter(6, 5, reset)).await);
    assert!(gateway.get("/shops/101/orders", &counter(6, 0, reset)).await);
    assert!(!gateway.get("/shops/101/orders", "200").await);
    assert!(gateway.get("/shops/202/orders", &counter(6, 4, reset)).await);
}

#[tokio::test(start_paused = true)]
async fn names_in_a_path_join_the_counter_that_their_siblings_share() {
    let gateway = Gateway::start();
    let reset = gateway.unix() as u32 + 600;
    for (name, remaining) in ["ada", "bob", "cy", "dee", "eve", "flo"].iter().zip((0..6).rev()) {
        assert!(gateway.get(&format!("/users/{name}"), &counter(6, remaining, reset)).await);
    }
    assert!(!gateway.get("/users/gus", "200").await);
    assert!(gateway.get("/payments/card", "200").await);
}

#[tokio::test(start_paused = true)]
async fn an_estimate_delays_but_never_refuses_while_half_is_left() {
    let gateway = Gateway::start();
    let body = json!({"model": "m", "max_tokens": 6000});
    let chat = || gateway.call("/v1/chat/completions", 1, Some(&body));
    let left = |tokens: u32| {
        let reset = 60.0 * f64::from(10_000 - tokens) / 10_000.0;
        format!(
            "200|x-ratelimit-limit-tokens: 10000|x-ratelimit-remaining-tokens: {tokens}\
             |x-ratelimit-reset-tokens: {reset}s"
        )
    };
    gateway.exchange(chat(), &left(9900)).await;
    let first = gateway.send(chat()).await.unwrap();
    let second = gateway.send(chat()).await.unwrap();
    assert!((5.0..5.1).contains(&gateway.elapsed()), "{}", gateway.elapsed());
    gateway.answer(first, &left(4000));
    gateway.answer(second, &left(100));
    assert!(gateway.send(chat()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_full_table_evicts_idle_budgets_of_its_own_origin_and_keeps_holds_apart() {
    let gateway = Gateway::start();
    let discord = |remaining: u32| {
        format!(
            "200|x-ratelimit-limit: 5|x-ratelimit-remaining: {remaining}\
             |x-ratelimit-reset: 1800000600|x-ratelimit-reset-after: 600|x-ratelimit-bucket: abcd"
        )
    };
    let interaction = |token: usize| format!("http://b.test/api/interactions/1/t{token}/callback");
    gateway.get(&interaction(0), &discord(0)).await;
    for token in 1..2 * MAX_PER_ORIGIN {
        let sent = gateway.send(gateway.call(&interaction(token), 1, None)).await.unwrap();
        gateway.answer(sent, &discord(4));
    }
    assert!(gateway.engine.budgets().len() <= MAX_PER_ORIGIN);
    assert!(!gateway.get(&interaction(0), "200").await);

    let spent = gateway.github(403, 0, "core");
    let user = |account| gateway.exchange(gateway.call("/user", account, None), &spent);
    assert_eq!([user(1).await, user(1).await, user(2).await], [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_table_full_of_pauses_drops_some_and_never_lends_one_to_another_account() {
    let gateway = Gateway::start();
    for account in 1..=MAX_PER_ORIGIN as u64 {
        let sent = gateway.send(gateway.call("/reports", account, None)).await.unwrap();
        gateway.answer(sent, HOUR_PAUSE);
    }
    assert!(gateway.engine.budgets().len() <= MAX_PER_ORIGIN / 2);
    assert!(gateway.send(gateway.call("/reports", MAX_PER_ORIGIN as u64, None)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn budgets_are_forgotten_once_they_no_longer_matter() {
    let gateway = Gateway::start();
    gateway.get("/items", &counter(100, 50, 1200)).await;
    for (seconds, budgets) in [(1100.0, 1), (200.0, 0)] {
        wait(seconds).await;
        gateway.get("http://b.test/", "200").await;
        assert_eq!(gateway.engine.budgets().len(), budgets);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_table_evicts_the_budgets_of_any_origin_that_have_been_idle_longest() {
    let gateway = Gateway::start();
    let hold = "http://held.test/reports";
    gateway.get(hold, HOUR_PAUSE).await;
    gateway.get("http://idle.test/", &counter(100, 50, 600)).await;
    let unanswered = gateway.send(gateway.call("http://busy.test/", 1, None)).await.unwrap();
    // An account, its counter and its link are three entries, and no origin is full by itself.
    let accounts = MAX_IN_ALL as u64 / 3 + 100;
    for account in 0..accounts {
        let call = gateway.call(&format!("http://o{}.test/", account % 10), account, None);
        gateway.answer(gateway.send(call).await.unwrap(), &counter(100, 50, 600));
    }
    gateway.answer(unanswered, &counter(100, 50, 600));
    let budgets = gateway.engine.budgets();
    assert!(
        (MAX_IN_ALL / 3 - 100..=MAX_IN_ALL / 3 + 2).contains(&budgets.len()),
        "{}",
        budgets.len()
    );
    let is_listed = |host: &str| budgets.iter().any(|budget| budget.origin.contains(host));
    assert_eq!(["held", "idle", "busy"].map(is_listed), [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn expiry_takes_a_batch_at_a_time_and_leaves_nothing_behind() {
    let gateway = Gateway::start();
    for account in 0..300 {
        let sent = gateway.send(gateway.call("/items", account, None)).await.unwrap();
        let replies = ["200".to_owned(), counter(100, 50, 60), "429|retry-after: 60".to_owned()];
        gateway.answer(sent, &replies[account as usize % 3]);
    }
    gateway.engine.update(|state, now| {
        let (scheduler, Some(table)) = state.gates.vendor_gates() else { panic!("no table") };
        let later = now + Duration::from_secs(700).into();
        assert!(!table.expire(scheduler, 10, now));
        assert_eq!(table.size, 600);
        assert!(table.expire(scheduler, 10, later));
        assert!((580..600).contains(&table.size), "{}", table.size);
        while table.expire(scheduler, 10, later) {}
        assert_eq!(
            [table.size, table.queue.len(), table.owners.len(), table.origins.0.len()],
            [0; 4]
        );
    });
}
