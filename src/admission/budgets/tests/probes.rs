//! When a hold is probed, and by which call.

use super::*;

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
async fn an_absurd_retry_after_is_probed_even_from_github() {
    let gateway = Gateway::start();
    gateway.get("/user", "403|retry-after: 30000000|x-github-request-id: 1").await;
    assert_eq!(gateway.seconds_of_calls("/user", "200", 5.5).await[0], 5);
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
