use crate::support::*;

#[tokio::test]
async fn an_id_comes_as_json_or_as_text() {
    let server = Server::start().await;
    server.put("allocators/orders", json!({"start": 41})).await;
    assert_eq!(
        server.post("/_/ids/orders").await.is(200).json(),
        json!({"key": "orders", "value": 41, "text": "41"})
    );
    assert_eq!(
        server
            .call(Method::POST, "/_/ids/orders")
            .header("accept", "text/plain")
            .reply()
            .await
            .text,
        "42"
    );
    server.post("/_/ids/nope").await.own(404, "refused");
    server.get("/_/ids/orders").await.own(405, "refused");
    assert_eq!(server.metric("outweir_ids_issued_total", "orders").await, 2.0);
}

#[tokio::test]
async fn a_thousand_callers_from_a_cold_start_get_each_number_once() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"block_size": 10})).await;
    let mut ids = join_all((0..1000).map(|_| server.draw("a"))).await;
    ids.sort();
    assert_eq!(ids, (1..=1000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_clean_stop_leaves_no_gap_and_nothing_rewinds_the_mark() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"block_size": 10})).await;
    assert_eq!(server.draw("a").await, 1);
    let server = server.restart().await;
    assert_eq!(server.draw("a").await, 2);
    server.put("allocators/a", json!({"start": 500, "block_size": 10})).await;
    assert_eq!(server.draw("a").await, 500);
    server.put("allocators/a", json!({"start": 1})).await;
    assert_eq!(server.draw("a").await, 501);
    server.delete("allocators/a").await.is(204);
    server.put("allocators/a", json!({})).await;
    assert!(server.draw("a").await > 501);
}

#[tokio::test]
async fn with_the_database_locked_both_blocks_are_served_then_503_and_it_recovers() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"block_size": 10})).await;
    assert_eq!(server.draw("a").await, 1);
    server.until_metric("outweir_id_blocks_in_hand", "", 2).await;
    let lock = server.lock_database().await;
    for expected in 2..=20 {
        assert_eq!(server.draw("a").await, expected);
    }
    assert_eq!(server.post("/_/ids/a").await.own(503, "refused").header("retry-after"), "1");
    drop(lock);
    assert_eq!(server.draw("a").await, 21);
}

#[tokio::test]
async fn a_block_whose_commit_fails_is_never_issued() {
    let server = Server::start().await;
    server.put("allocators/a", json!({})).await;
    let mut database = server.database().await;
    let fail =
        "CREATE TRIGGER fail AFTER INSERT ON marks BEGIN SELECT raise(ABORT, 'disk full'); END";
    sqlx::query(fail).execute(&mut database).await.unwrap();
    server.post("/_/ids/a").await.own(503, "refused");
    server.post("/_/ids/a/block?size=5").await.own(503, "refused");
    sqlx::query("DROP TRIGGER fail").execute(&mut database).await.unwrap();
    assert_eq!(server.draw("a").await, 1);
}

#[tokio::test]
async fn no_edit_brings_a_number_back_and_hilo_stays_aligned() {
    let mut server = Server::start().await;
    let hilo =
        |block_size, start| json!({"strategy": "hilo", "block_size": block_size, "start": start});
    for (fields, expected) in [
        (hilo(100, 250), 250),
        (hilo(7, 250), 252),
        (hilo(7, 1), 259),
        (json!({}), 261),
        (hilo(50, 1), 300),
    ] {
        server.put("allocators/a", fields).await;
        assert_eq!([server.draw("a").await, server.draw("a").await], [expected, expected + 1]);
    }
    server = server.restart().await;
    assert_eq!(server.draw("a").await, 350);
    server.delete("allocators/a").await.is(204);
    server = server.restart().await;
    server.put("allocators/a", hilo(3, 1)).await;
    assert!(server.draw("a").await > 350);
}

#[tokio::test]
async fn six_digits_wrap_or_end_and_never_become_seven() {
    let server = Server::start().await;
    let text = async |name: &str| {
        server.post(&format!("/_/ids/{name}")).await.is(200).json()["text"].take()
    };
    server.put("allocators/a", json!({"width": 6, "prefix": "T-"})).await;
    let state = server.read("allocators/a/state").await.json();
    assert_eq!((&state["remaining"], text("a").await), (&json!(999_999), json!("T-000001")));

    server.put("allocators/ends", json!({"width": 6, "start": 999_999})).await;
    assert_eq!(text("ends").await, "999999");
    server.post("/_/ids/ends").await.own(409, "refused");
    assert_eq!(server.read("allocators/ends/state").await.json()["remaining"], 0);
    server.put("allocators/ends", json!({"width": 7})).await;
    assert_eq!(text("ends").await, "1000000");

    server.put("allocators/wraps", json!({"width": 6, "start": 999_999, "cycle": true})).await;
    assert_eq!([text("wraps").await, text("wraps").await], ["999999", "000001"]);
    let server = server.restart().await;
    assert_eq!(server.draw("wraps").await, 2);
}

#[tokio::test]
async fn the_greatest_number_is_followed_by_409() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"start": i64::MAX, "max": i64::MAX})).await;
    assert_eq!(server.draw("a").await, i64::MAX as u64);
    let server = server.restart().await;
    server.post("/_/ids/a").await.own(409, "refused");
    server.post("/_/ids/a/block?size=5").await.own(409, "refused");
}

#[tokio::test]
async fn bad_settings_are_told_their_fix() {
    let server = Server::start().await;
    for (fields, fix) in [
        (
            json!({"width": 3, "max": 1000}),
            "width: is too small for `max` 1000; raise it to 4, or lower `max` to 999",
        ),
        (json!({"min": 5, "max": 9, "start": 10}), "start: must be a whole number from 5 to 9"),
        (json!({"min": 10, "max": 9}), "min: is above `max`"),
        (json!({"max": 1u64 << 63}), "max: must be a whole number from 0 to 9223372036854775807"),
        (json!({"block_size": 0}), "block_size: must be a whole number from 1 to 1000000"),
        (json!({"block_size": 1_000_001}), "block_size: must be"),
        (
            json!({"width": 4, "cycle": true, "block_size": 9999}),
            "could skip a whole cycle; give at most 3333",
        ),
        (json!({"reset": {"zone": "Mars/Olympus"}}), "reset.zone: is not a known time zone"),
        (json!({"reset": {"at": "24:00"}}), "reset.at: must be a time"),
        (json!({"prefix": "a\r\nb"}), "prefix: must be"),
    ] {
        assert_has(&server.try_put("allocators/a", fields).await.is(422).text, fix);
    }
}

#[tokio::test]
async fn only_listed_callers_draw() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"callers": ["till", "ghost"]})).await;
    let [till, other] = [server.caller_token("till").await, server.caller_token("other").await];
    for route in ["/_/ids/a", "/_/ids/a/block?size=2"] {
        let as_caller = |name, value: &str| {
            server.call(Method::POST, route).header::<&str, _>(name, value).reply()
        };
        server.post(route).await.own(403, "refused");
        as_caller("outweir-caller", "ghost").await.own(403, "refused");
        as_caller("outweir-token", &other).await.own(403, "refused");
        as_caller("outweir-token", &till).await.is(200);
    }
}

#[tokio::test]
async fn a_callers_block_is_its_own_and_rules_out_a_cycle_for_good() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"max": 1000, "start": 851})).await;
    let block = async |size: &str| server.post(&format!("/_/ids/a/block?size={size}")).await;
    for size in ["0", "101", "-1", "many"] {
        assert_has(&block(size).await.own(422, "refused").text, "from 1 to 100");
    }
    assert_eq!(block("100").await.is(200).json(), json!({"key": "a", "first": 851, "last": 950}));
    assert_eq!(block("100").await.is(200).json(), json!({"key": "a", "first": 951, "last": 1000}));
    server.post("/_/ids/a").await.own(409, "refused");

    server.try_put("allocators/a", json!({"max": 1000, "cycle": true})).await.is(409);
    server.delete("allocators/a").await.is(204);
    server.try_put("allocators/a", json!({"reset": {}})).await.is(409);
    let document = json!({"allocators": [{"name": "a", "cycle": true}]});
    server.api(Method::POST, "config?dry_run=true").json(&document).reply().await.is(409);
    server.put("allocators/c", json!({"cycle": true})).await;
    server.post("/_/ids/c/block?size=5").await.own(409, "refused");
}

#[tokio::test]
async fn state_forecasts_and_advance_moves_only_forward() {
    let server = Server::start().await;
    server.put("allocators/a", json!({"strategy": "hilo", "max": 1000, "block_size": 100})).await;
    server.draw("a").await;
    let state = server.read("allocators/a/state").await.is(200).json();
    assert_eq!(
        [&state["next"], &state["remaining"], &state["then"]],
        [&json!(2), &json!(999), &json!("runs_out")]
    );
    assert!(state["seconds_left"].as_f64().unwrap() >= 999.0);

    assert_eq!(server.advance("a", 42).await.is(200).json()["next"], 42);
    assert_has(&server.advance("a", 41).await.is(422).text, "give 42 or more");
    assert_has(&server.advance("a", 1001).await.is(422).text, "give 1000 or less");
    server.advance("nope", 1).await.is(404);
    let operator = server.token("op", json!({"role": "operator"})).await;
    server
        .page(Method::POST, "/api/v1/allocators/a/advance")
        .bearer_auth(operator)
        .json(&json!({"next": 50}))
        .reply()
        .await
        .is(403);
    assert_eq!(server.restart().await.draw("a").await, 42);
}

#[tokio::test]
async fn a_mistyped_width_does_not_start_a_new_cycle_unless_someone_says_so() {
    let server = Server::start().await;
    let width =
        async |width| server.put("allocators/a", json!({"width": width, "cycle": true})).await;
    width(6).await;
    server.advance("a", 5000).await.is(200);
    width(3).await;
    server.post("/_/ids/a").await.own(409, "refused");
    width(6).await;
    assert_eq!(server.draw("a").await, 5000);
    width(3).await;
    server.advance("a", 7).await.is(200);
    assert_eq!(server.draw("a").await, 7);
}
