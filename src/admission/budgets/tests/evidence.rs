//! What is held back, and for how long.

use serde_json::json;

use super::*;
use crate::admission::scheduler::BATCH;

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
async fn a_budget_that_a_reply_shows_governs_every_waiter_however_many_there_are() {
    let gateway = Gateway::start();
    let first = gateway.send(gateway.call("/items", 1, None)).await.unwrap();
    gateway.get("/items", "429|retry-after: 1").await;
    let waiters = Vec::from_iter((0..10 * BATCH).map(|_| {
        let gateway = gateway.clone();
        tokio::spawn(async move { gateway.send(gateway.call("/items", 1, None)).await.ok() })
    }));
    wait(0.98).await;
    gateway.answer(first, &counter(100, 7, 50));
    let sent = futures_util::future::join_all(waiters).await;
    assert_eq!(sent.iter().flatten().flatten().count(), 7);
}
