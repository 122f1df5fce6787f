use std::collections::HashSet;

use super::*;

/// They start together, so they also create the tables together.
async fn pair() -> (Server, Server, (Postgres, Redis)) {
    let postgres = Postgres::start().await;
    let redis = Redis::start().await;
    let (a, b) = tokio::join!(node(postgres.url(), &redis), node(postgres.url(), &redis));
    (a, b, (postgres, redis))
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn a_follower_can_move_between_nodes() {
    let (a, b, _servers) = pair().await;
    let mut pushed = b.changes_after(&a.revision().await).await;
    for priority in 1..20 {
        let saved = a.try_put("callers/c", json!({"priority": priority})).await;
        let revision = a.revision().await;
        let poll = format!("config?after={revision}&wait=0s");
        let report = json!({"applied": revision});
        let (mut resumed, polled, _) =
            tokio::join!(b.changes_after(&revision), b.read(&poll), b.put("subscribers/s", report));
        polled.is(304);
        assert_eq!(pushed.next("change").await["revision"], revision);

        let edit = b.api(Method::PUT, "callers/c").header("if-match", saved.header("etag"));
        edit.json(&json!({"priority": 100})).reply().await.is(200);
        assert_eq!(resumed.next("change").await, pushed.next("change").await);
    }
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn racing_changes_are_all_kept_or_refused() {
    let (a, b, _servers) = pair().await;
    for round in 0..15 {
        let caller = format!("callers/c{round}");
        let token = format!("tokens/t{round}");
        let other = format!("callers/other{round}");
        tokio::join!(a.put(&caller, json!({})), b.put(&other, json!({})));
        let grant = json!({"caller": format!("c{round}")});
        let (deleted, made) = tokio::join!(a.delete(&caller), b.try_put(&token, grant));
        assert!(
            matches!((deleted.status, made.status), (204, 422) | (409, 201)),
            "{deleted:?} {made:?}"
        );
    }
    eventually("they agree", async || a.read("config").await.text == b.read("config").await.text)
        .await;
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn tokens_and_logins_begin_and_end_on_every_node() {
    let (a, b, _servers) = pair().await;
    let token = a.token("ann", json!({"role": "viewer"})).await;
    let cookie = b.log_in(&token).await;
    let other = b.log_in(TOKEN).await;
    assert_eq!([with_cookie(&a, &cookie).await, with_cookie(&a, &other).await], [200; 2]);

    let page = b.page(Method::GET, "/alerts").header("cookie", &other).reply().await.text;
    let csrf = page.split("name=\"csrf\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    let log_out = b.page(Method::POST, "/logout").header("cookie", &other);
    log_out.body(format!("csrf={csrf}")).reply().await.is(303);
    eventually("the logout arrives", async || with_cookie(&a, &other).await == 401).await;
    a.delete("tokens/ann").await.is(204);
    eventually("the deletion arrives", async || with_cookie(&b, &cookie).await == 401).await;
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn no_id_repeats_and_an_advance_reaches_every_node() {
    let (a, b, _servers) = pair().await;
    a.put("allocators/n", json!({"block_size": 3})).await;
    eventually("it arrives", async || b.read("allocators/n").await.status == 200).await;
    let drawn = join_all((0..200).map(|turn| [&a, &b][turn % 2].draw("n"))).await;
    assert_eq!(drawn.iter().collect::<HashSet<_>>().len(), 200);

    a.advance("n", 1_000_000).await.is(200);
    let next = async || b.read("allocators/n/state").await.json()["next"].as_u64().unwrap();
    eventually("its blocks are dropped", async || next().await >= 1_000_000).await;
    assert!(b.draw("n").await >= 1_000_000);
}
