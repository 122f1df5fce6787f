use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn what_was_answered_with_2xx_governs_the_first_call_after_a_kill() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    let token = server.caller_token("checkout").await;
    server.rate(0, "1s", "0s").await;
    let config = server.read("config").await.text;
    server.kill().await;

    let server = Process::serve(folder.path()).await;
    server
        .call(Method::GET, "/up/")
        .header("outweir-token", token)
        .reply()
        .await
        .own(429, "refused");
    assert_eq!(server.read("config").await.text, config);
}

#[tokio::test]
async fn kills_under_load_repeat_no_id_and_lose_at_most_two_blocks() {
    // The range is just short enough that blocks cannot grow.
    const BLOCK: u64 = 20;
    const CALLERS: u64 = 4;
    let folder = TempDir::new().unwrap();
    let mut highest = 0;
    for round in 0..12 {
        let server = Process::serve(folder.path()).await;
        server.put("allocators/a", json!({"block_size": BLOCK, "max": 200 * BLOCK})).await;
        let api = Api::clone(&server);
        let drawn = parking_lot::Mutex::new(Vec::new());
        let draw = async || -> reqwest::Result<()> {
            loop {
                let id: Value = api.call(Method::POST, "/_/ids/a").send().await?.json().await?;
                drawn.lock().push(id["value"].as_u64().unwrap());
            }
        };
        let kill = async {
            eventually("IDs flow", async || drawn.lock().len() > 30 + 7 * round).await;
            server.kill().await;
        };
        tokio::join!(join_all((0..CALLERS).map(|_| draw())), kill);

        let mut drawn = drawn.into_inner();
        drawn.sort();
        assert!(drawn[0] > highest && drawn.is_sorted_by(|a, b| a < b), "an ID was repeated");
        // Each caller may have had one ID on its way at the kill.
        assert!(
            drawn[0] - highest - 1 <= 2 * BLOCK + CALLERS,
            "{highest} was followed by {}",
            drawn[0]
        );
        highest = drawn[drawn.len() - 1];
    }
}

#[tokio::test]
async fn five_an_hour_holds_through_edits_restarts_and_kills() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let mut server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    server.rate(5, "1h", "0s").await;
    assert_eq!(server.burst(6, "/up/").await, [200, 200, 200, 200, 200, 429]);
    server.rate(5, "1h", "0s").await;
    server.put("callers/another-edit", json!({})).await;
    for kills in [true, false, true, false] {
        server.get("/up/").await.is(429);
        if kills {
            server.kill().await
        } else {
            drop(server.stop().await)
        }
        server = Process::serve(folder.path()).await;
    }
    server.rate(7, "1h", "0s").await;
    assert_eq!((server.burst(4, "/up/").await, mock.count()), (vec![200, 200, 429, 429], 7));

    server.delete("flow-rules/rate").await;
    server.rate(1, "1h", "0s").await;
    server.kill().await;
    Process::serve(folder.path()).await.get("/up/").await.is(200);
}

#[tokio::test]
async fn a_kill_under_load_never_lets_a_monthly_quota_be_passed_and_costs_a_twentieth_at_most() {
    for algorithm in ["window", "bucket"] {
        let mock = Mock::start().await;
        let folder = TempDir::new().unwrap();
        let server = Process::serve(folder.path()).await;
        server.upstream(&mock).await;
        server.rule("r", json!({"type": "rate", "algorithm": algorithm, "limit": 400, "per": "31d", "key": "caller"})).await;
        let spend = async |api: Api| {
            while api
                .call(Method::GET, "/up/")
                .header("outweir-caller", "a")
                .send()
                .await
                .is_ok_and(|reply| reply.status() == 200)
            {}
        };
        tokio::join!(spend(server.clone()), async {
            eventually("half is spent", async || mock.count() >= 200).await;
            server.kill().await;
        });
        let server = Process::serve(folder.path()).await;
        spend(server.clone()).await;
        assert!((379..=400).contains(&mock.count()), "{}", mock.count());
    }
}

#[tokio::test]
async fn short_rates_hold_across_kills() {
    let (mock, busy, folder) = (Mock::start().await, Mock::start().await, TempDir::new().unwrap());
    let mut server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    server.rate(100, "59s", "0s").await;
    server.put("upstreams/busy", json!({"url": busy.url()})).await;
    server.rule("second", json!({"match": "busy", "type": "rate", "limit": 10})).await;
    let began = Instant::now();
    for _ in 0..6 {
        server.burst(120, "/up/").await;
        assert_eq!(server.burst(10, "/busy/").await, [200; 10]);
        server.kill().await;
        server = Process::serve(folder.path()).await;
    }
    assert_eq!(mock.count(), 100);
    busy.assert_keeps_to(10, began);
}

#[tokio::test]
async fn a_short_rate_goes_on_while_the_database_is_locked() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.rate(100, "59s", "0s").await;
    let _lock = server.lock_database().await;
    assert_eq!(server.burst(101, "/up/").await, [[200; 100].as_slice(), &[429]].concat());
}

#[tokio::test]
async fn a_crash_loop_uses_up_no_quota() {
    let (mock, folder) = (Mock::start().await, TempDir::new().unwrap());
    let mut server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    server
        .rule("r", json!({"type": "rate", "limit": 1000, "per": "1d", "cost": "header:x-cost"}))
        .await;
    for _ in 0..20 {
        server.get("/up/").await.is(200);
        server.kill().await;
        server = Process::serve(folder.path()).await;
    }
    server.get_with("/up/", "x-cost", "981").await.own(429, "refused");
    server.get_with("/up/", "x-cost", "980").await.is(200);
}

#[tokio::test]
async fn a_vendors_pause_survives_a_kill() {
    let mock = Mock::with(async |mut socket: Socket| {
        socket.request().await;
        socket.reply(429, "retry-after: 600\r\n", "").await;
    })
    .await;
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    server.get("/up/").await.is(429);
    let mut database = database_in(folder.path()).await;
    let stored = "SELECT 1 FROM facts WHERE name = 'pauses' AND value != '[]'";
    eventually("it is stored", async || {
        sqlx::query(stored).fetch_optional(&mut database).await.unwrap().is_some()
    })
    .await;
    server.kill().await;
    Process::serve(folder.path()).await.get("/up/").await.own(429, "refused");
}

async fn mock_that_never_replies() -> Mock {
    Mock::with(async |mut socket: Socket| drop(socket.request().await)).await
}

#[tokio::test]
async fn every_call_that_was_answered_with_unknown_is_listed_after_a_kill() {
    let mock = mock_that_never_replies().await;
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    // The database is slow, so a reply that did not wait for it would come before the commit.
    let mut lock = database_in(folder.path()).await;
    sqlx::query("BEGIN IMMEDIATE").execute(&mut lock).await.unwrap();
    let unlock = async move {
        pause(500).await;
        drop(lock);
    };
    let call_and_kill = async {
        let call = async || server.post("/up/pay").await.own(502, "unknown");
        join_all((0..40).map(|_| call())).await;
        server.kill().await;
    };
    tokio::join!(unlock, call_and_kill);
    let server = Process::serve(folder.path()).await;
    let listed = server.read("calls?outcome=to-reconcile").await.json();
    assert_eq!((listed["items"].as_array().unwrap().len(), mock.count()), (40, 40));
}

#[tokio::test]
async fn unknown_is_answered_while_the_database_fails_and_is_stored_later() {
    let mock = mock_that_never_replies().await;
    let server = Server::before(&mock).await;
    let mut database = server.database().await;
    sqlx::query("ALTER TABLE unknown_calls RENAME TO away").execute(&mut database).await.unwrap();
    let began = Instant::now();
    for _ in 0..3 {
        server.post("/up/pay").await.own(502, "unknown");
    }
    assert!(began.elapsed() < Duration::from_secs(2));
    sqlx::query("ALTER TABLE away RENAME TO unknown_calls").execute(&mut database).await.unwrap();
    eventually("they are stored", async || {
        let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM unknown_calls");
        count.fetch_one(&mut database).await.unwrap() == 3
    })
    .await;
}
