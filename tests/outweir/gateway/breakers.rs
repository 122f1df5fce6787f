use crate::support::*;

/// Opens on the first error. Its window is too long to end during a test.
fn breaker(open_for: &str) -> Value {
    json!({"type": "breaker", "trip": "error_count", "threshold": 0, "min_calls": 1, "window": "31d", "open_for": open_for})
}

async fn state(server: &Server, rule: &str, state: u32) {
    server.until_metric("outweir_breaker_state", &format!("\"{rule}\""), state).await;
}

/// A breaker that has been open for long enough to let one probe go, and no second for an hour.
async fn ready_to_probe(mock: &Mock) -> Server {
    let server = Server::before(mock).await;
    server.rule("b", breaker("1ms")).await;
    server.get("/up/status/500").await.is(500);
    state(&server, "b", 1).await;
    pause(5).await;
    server
}

async fn hung_probe(server: &Server, mock: &Mock) -> Peer {
    let before = mock.count();
    let probe = server.raw("GET /up/hold HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    mock.until_count(before + 1).await;
    server.rule("b", breaker("1h")).await;
    probe
}

#[tokio::test]
async fn an_open_breaker_answers_503_and_keeps_its_state_through_an_edit() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let rule = json!({"type": "breaker", "trip": "error_ratio", "threshold": 0.5, "min_calls": 4, "window": "31d",
        "open_for": "1h", "error_statuses": [429, "502-504"]});
    server.rule("b", rule).await;
    for status in [500, 200, 429, 503, 429] {
        server.get(&format!("/up/status/{status}")).await.is(status);
    }
    state(&server, "b", 1).await;
    let refusal = server.get("/up/").await.own(503, "refused");
    assert_eq!(refusal.header("outweir-rule"), "b");
    assert!(refusal.header("retry-after").parse::<u32>().unwrap() > 3500);
    server.rule("b", breaker("1h")).await;
    server.get("/up/").await.own(503, "refused");
    assert_eq!(mock.count(), 5);
}

#[tokio::test]
async fn a_failed_dial_is_an_error_and_a_slow_reply_is_slow() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.put("upstreams/lost", json!({"url": "http://nowhere.test"})).await;
    let mut rule = breaker("1h");
    rule["match"] = "*".into();
    rule["key"] = "origin".into();
    server.rule("each", rule).await;
    server.get("/lost/").await.own(502, "not-sent");
    server.get("/lost/").await.own(503, "refused");

    let slow = json!({"type": "breaker", "trip": "slow_ratio", "threshold": 1, "slow_after": "20ms", "min_calls": 1, "open_for": "1h"});
    server.rule("slow", slow).await;
    tokio::join!(async { server.get("/up/hold").await.is(200) }, async {
        mock.until_count(1).await;
        pause(30).await;
        mock.release();
    });
    state(&server, "slow", 1).await;
}

#[tokio::test]
async fn a_probe_that_another_rule_refuses_is_given_back() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("a", breaker("1ms")).await;
    server.rule("b", breaker("1ms")).await;
    server.get("/up/status/500").await;
    server.rate(0, "1s", "0s").await;
    pause(5).await;
    assert_eq!(server.burst(5, "/up/").await, [429; 5]);
    assert_eq!(
        server.metric("outweir_breaker_state", "").await,
        2.0,
        "both are open, and neither half-open"
    );
    server.rate(9, "1s", "0s").await;
    server.get("/up/").await.is(200);
    server.until_metric("outweir_breaker_state", "", 0).await;
}

#[tokio::test]
async fn one_probe_goes_at_a_time_and_one_that_leaves_or_hangs_is_replaced() {
    let mock = Mock::start().await;
    let server = ready_to_probe(&mock).await;
    let leaving = hung_probe(&server, &mock).await;
    state(&server, "b", 2).await;
    assert_eq!((server.burst(100, "/up/").await, mock.count()), (vec![503; 100], 2));

    drop(leaving);
    server.until_metric("outweir_calls_in_flight", "", 0).await;
    let _hanging = hung_probe(&server, &mock).await;
    server.get("/up/").await.own(503, "refused");
    server.rule("b", breaker("1ms")).await;
    server.get("/up/").await.is(200);
    state(&server, "b", 0).await;
}

#[tokio::test]
async fn a_probes_broken_body_opens_it_again_and_a_404_closes_it() {
    let mock = Mock::start().await;
    let server = ready_to_probe(&mock).await;
    assert!(server.call(Method::GET, "/up/break").send().await.unwrap().text().await.is_err());
    assert_eq!(server.metric("outweir_breaker_state", "").await, 1.0);
    pause(5).await;
    server.get("/up/status/404").await.is(404);
    state(&server, "b", 0).await;
}

#[tokio::test]
async fn callers_that_hang_up_do_not_open_it() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rule("b", breaker("1h")).await;
    let heads = [
        "GET /up/hold HTTP/1.1\r\nhost: localhost\r\n\r\n",
        "POST /up/ HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\nhalf",
    ];
    let callers = join_all((0..100).map(|n| server.raw(heads[n % 2]))).await;
    mock.until_open(100).await;
    drop(callers);
    server.until_metric("outweir_calls_in_flight", "", 0).await;
    server.get("/up/").await.is(200);
}

#[tokio::test]
async fn calls_that_all_time_out_open_it_though_each_has_a_window_to_itself() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.put("upstreams/up", json!({"url": mock.url(), "response_timeout": "200ms"})).await;
    let rule = json!({"type": "breaker", "trip": "error_ratio", "threshold": 0.5, "min_calls": 3,
        "window": "50ms", "open_for": "1h"});
    server.rule("b", rule).await;
    for (path, status) in [("hold", 504), ("hold", 504), ("", 200)] {
        server.get(&format!("/up/{path}")).await.is(status);
    }
    for status in [504, 504, 504, 503] {
        server.get("/up/hold").await.is(status);
    }
    assert_eq!(mock.count(), 6);
}

#[tokio::test]
async fn switching_a_breaker_off_ends_its_metric_and_its_alert() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let mut alerts = server.events("topics=alerts").await;
    let mut rule = breaker("1h");
    rule["match"] = mock.url().into();
    server.rule("b", rule.clone()).await;
    server.get("/up/status/500").await.is(500);
    assert_eq!(alerts.next("alert").await["message"], "Breaker b has opened for calls to up");
    let shows_alert = async || {
        let page = server.page(Method::GET, "/nodes").bearer_auth(TOKEN).reply().await;
        page.text.contains("Breaker b has opened")
    };
    assert!(shows_alert().await);

    rule["mode"] = "off".into();
    server.rule("b", rule).await;
    assert_eq!(server.metric("outweir_breaker_state", "").await, 0.0);
    eventually("the alert ends", async || !shows_alert().await).await;
    server.rule("b", breaker("1h")).await;
    server.get("/up/").await.is(200);
}

#[tokio::test]
async fn a_shadows_alert_says_that_it_refuses_nothing_and_whose_calls_fail() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let mut alerts = server.events("topics=alerts").await;
    for (name, selector, key, calls) in
        [("a", "up", "caller", "calls to up from batch"), ("b", "*", "origin", "calls to up")]
    {
        let mut rule = breaker("1h");
        rule["match"] = selector.into();
        rule["key"] = key.into();
        rule["mode"] = "shadow".into();
        server.rule(name, rule).await;
        server.get_with("/up/status/500", "outweir-caller", "batch").await.is(500);
        assert_eq!(
            alerts.next("alert").await["message"],
            format!(
                "Breaker {name} has opened for {calls}, but it is a shadow and refuses nothing"
            )
        );
    }
}
