//! Each of these runs once on SQLite and once on PostgreSQL.

use outweir::app::Settings;

use super::*;

macro_rules! on_both {
    ($adjust:ident: $($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn on_sqlite() {
                $test(Server::with($adjust).await).await;
            }

            #[tokio::test]
            #[ignore = "needs postgresql"]
            async fn on_postgres() {
                let postgres = Postgres::start().await;
                let server = Server::with(|settings| {
                    settings.database = Some(postgres.url());
                    $adjust(settings);
                });
                $test(server.await).await;
            }
        }
    )*};
}

fn as_usual(_: &mut Settings) {}

fn with_a_history_of_five(settings: &mut Settings) {
    settings.max_history = 5;
}

on_both!(with_a_history_of_five: old_revisions_are_pruned_whole_but_never_the_latest);
on_both!(
    as_usual:     revisions_last,
    one_revision_is_found_and_undone,
    tokens_and_logins_last,
    marks_last,
    quotas_last,
    grants_and_id_blocks_are_committed_while_the_console_is_stuck
);

async fn revisions_last(server: Server) {
    let callers = Vec::from_iter((0..1200).map(|n| json!({"name": format!("c{n}")})));
    let apply = server.api(Method::POST, "config").json(&json!({"callers": callers}));
    apply.reply().await.is(200);
    let full = server.read("config").await.json();
    let prune = server.api(Method::POST, "config?prune=true");
    prune.json(&json!({"callers": [{"name": "c1", "priority": 2}]})).reply().await.is(200);
    let pruned = server.read("config").await.json();
    let history = server.read("revisions").await.json();

    let server = server.restart().await;
    assert_eq!(server.read("config").await.json(), pruned);
    assert_eq!(server.read("revisions").await.json(), history);
    server.roll_back(full["revision"].as_str().unwrap()).await.is(200);
    assert_eq!(server.read("config").await.json()["callers"], full["callers"]);
}

async fn one_revision_is_found_and_undone(server: Server) {
    let both = json!({"callers": [{"name": "Web_1", "priority": 1}, {"name": "webX1"}]});
    server.api(Method::POST, "config").json(&both).reply().await.is(200);
    server.put("callers/Web_1", json!({"priority": 2})).await;
    server.put("callers/later", json!({})).await;
    let server = server.restart().await;
    let found = server.read("revisions?q=wEb_").await.is(200).json()["items"].take();
    let sizes = found.as_array().unwrap().iter().map(|it| it["changes"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(sizes), [1, 1]);
    assert_eq!(server.read("revisions?q=%25%00!").await.is(200).json()["items"], json!([]));

    let revert = |place: usize| {
        let revision = found[place]["revision"].as_str().unwrap();
        server.api(Method::POST, &format!("revisions/{revision}/revert")).reply()
    };
    assert_has(&revert(1).await.is(409).text, "caller Web_1 has changed since");
    revert(0).await.is(200);
    assert_eq!(server.read("callers/Web_1").await.json()["priority"], 1);
    revert(0).await.is(409);
    revert(1).await.is(200);
    let left = server.read("callers").await.json()["items"].take();
    assert_eq!(left, json!([{"name": "later", "networks": [], "priority": 0}]));
}

async fn tokens_and_logins_last(server: Server) {
    let token = server.token("ann", json!({"role": "viewer"})).await;
    let cookie = server.log_in(&token).await;
    server.caller_token("shop").await;
    let server = server.restart().await;
    assert_eq!(with_cookie(&server, &cookie).await, 200);
    server.delete("callers/shop").await.is(409);
    server.delete("tokens/ann").await.is(204);
    let server = server.restart().await;
    assert_eq!([with_cookie(&server, &cookie).await, with_token(&server, &token).await], [401; 2]);
}

async fn marks_last(server: Server) {
    server.put("allocators/a", json!({})).await;
    assert_eq!(server.draw("a").await, 1);
    let server = server.restart().await;
    assert_eq!(server.draw("a").await, 2);
    server.advance("a", 5000).await.is(200);
    assert_eq!(server.draw("a").await, 5000);
    server.post("/_/ids/a/block?size=10").await.is(200);
    server.try_put("allocators/a", json!({"cycle": true, "max": 999_999})).await.is(409);
}

async fn quotas_last(server: Server) {
    let mock = Mock::start().await;
    server.upstream(&mock).await;
    server.rate(3, "1h", "0s").await;
    server.get("/up/").await.is(200);
    server.get("/up/").await.is(200);
    let server = server.restart().await;
    server.get("/up/").await.is(200);
    server.get("/up/").await.is(429);
    server.delete("flow-rules/rate").await.is(204);
    server.rate(3, "1h", "0s").await;
    server.restart().await.get("/up/").await.is(200);
}

async fn grants_and_id_blocks_are_committed_while_the_console_is_stuck(server: Server) {
    // Nothing listens there, so a call that gets its grant ends in 502, and any other in 503.
    server.put("upstreams/up", json!({"url": format!("http://{}", free_address())})).await;
    server.rate(1000, "1h", "0s").await;
    server.put("allocators/a", json!({})).await;
    let cookie = server.log_in(TOKEN).await;
    let week = || server.page(Method::GET, "/?range=7d").header("cookie", &cookie).reply();
    let mut views = Box::pin(join_all((0..10).map(|_| week())));
    // The views are stopped in the middle of their reads, while they hold the connections.
    let early = tokio::time::timeout(Duration::from_millis(30), &mut views).await;

    // The admin port runs on this thread, which the join blocks.
    let api = Api::new(server.app.gateway, server.app.admin);
    let calls = std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            assert_eq!(api.draw("a").await, 1);
            api.post("/_/ids/a/block?size=10").await.is(200);
            api.get("/up/").await.own(502, "not-sent");
        });
    });
    calls.join().unwrap();
    let pages = match early {
        Ok(pages) => pages,
        Err(_) => views.await,
    };
    assert!(pages.iter().all(|page| page.status == 200));
}

async fn old_revisions_are_pruned_whole_but_never_the_latest(server: Server) {
    let apply = async |server: &Server, priority: u64, count: usize| {
        let caller = |n| json!({"name": format!("c{n}"), "priority": priority});
        let document = json!({"callers": Vec::from_iter((0..count).map(caller))});
        let reply = server.api(Method::POST, "config").json(&document).reply().await.is(200);
        reply.json()["revision"].as_str().unwrap().to_owned()
    };
    // A search reads the database, and not the revisions in memory.
    let until_stored = async |server: &Server, count: usize| {
        let stored = async || server.read("revisions?q=c0").await.json()["items"].take();
        eventually("pruned", async || stored().await.as_array().unwrap().len() == count).await;
    };
    let mut revisions = Vec::new();
    for (priority, count) in [(1, 2), (2, 2), (3, 2), (4, 3)] {
        revisions.push(apply(&server, priority, count).await);
    }
    until_stored(&server, 2).await;

    let server = server.restart().await;
    let page = server.read("revisions").await.json();
    assert_eq!(page["items"].as_array().unwrap().len(), 2);
    assert!(page.get("next").is_none());
    assert_has(&server.roll_back(&revisions[0]).await.is(422).text, "older than the history");
    let revert = server.api(Method::POST, &format!("revisions/{}/revert", revisions[1]));
    assert_has(&revert.reply().await.is(422).text, "older than the history");
    server.roll_back(&revisions[1]).await.is(200);
    assert_eq!(server.read("callers/c0").await.json()["priority"], 2);

    let latest = apply(&server, 5, 9).await;
    until_stored(&server, 1).await;
    assert_eq!(server.restart().await.read("config").await.json()["revision"], latest);
}
