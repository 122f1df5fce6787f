//! For any range and subject, tiles, charts, tables and lists agree with what was sent.

pub mod checks;
pub mod page;
pub mod traffic;

use std::collections::BTreeSet;

use self::{
    checks::{RANGES, check_list, check_page, check_view, until_counted},
    page::Page,
    traffic::{Call, Traffic},
};
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_range_drill_down_and_page_of_a_list_adds_up_to_what_was_sent_across_a_restart() {
    let server = Server::start().await;
    let mut traffic = Traffic::set_up(&server, 14).await;
    traffic.send(&[&server], 2500).await;
    let server = server.restart().await;
    let before_restart = traffic.calls.len();
    traffic.send(&[&server], 2500).await;
    let calls = &traffic.calls;
    assert!(BTreeSet::from_iter(calls.iter().map(|call| &call.path)).len() > 3000);
    let outcomes = BTreeSet::from_iter(calls.iter().map(|call| &*call.outcome));
    assert_eq!(outcomes, ["2xx", "4xx", "5xx", "not-sent", "refused", "unknown"].into());

    let end_ms = until_counted(&server, calls).await;
    for range in RANGES {
        check_view(&server, &format!("/?range={range}&at={end_ms}"), calls.iter().collect()).await;
    }
    let files = Page::open(&server, &format!("/?upstream=files&range=6h&at={end_ms}")).await;
    let longer = files.link("data-more").unwrap();
    let longer = Page::open(&server, longer.trim_end_matches("#resources")).await;
    assert!(longer.table("resources").unwrap().len() > files.table("resources").unwrap().len());
    check_page(&longer, files.tiles());
    let people = Page::open(&server, "/?upstream=people&range=6h").await;
    let busiest = &people.table("resources").unwrap()[0];
    assert_eq!(busiest.label, "POST /people/users/{id}");
    assert!(busiest.figures[0] > people.tile("calls") * 9 / 10);

    let remembered = |wanted: fn(&Call) -> bool| {
        let (before, after) = calls.split_at(before_restart);
        let stored = before.iter().filter(|call| call.outcome == "unknown");
        stored.chain(after).filter(|call| wanted(call)).collect()
    };
    check_list(&server, "q=", remembered(|_| true)).await;
    check_list(&server, "outcome=unknown", remembered(|it| it.outcome == "unknown")).await;
    check_list(&server, "upstream=pay", remembered(|it| it.place == "pay")).await;
    check_list(&server, "caller=Web", remembered(|it| it.caller == "web")).await;
    check_list(&server, "q=REFUSED", remembered(|it| it.outcome == "refused")).await;
    let overview = Page::open(&server, "/?range=1h").await;
    let listed: Vec<_> = remembered(|_| true);
    assert_has(&overview.cut().replace(',', ""), &format!("Only {} can be", listed.len()));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_step_of_a_chart_leads_to_just_as_many_calls_as_it_shows() {
    let server = Server::start().await;
    let mut traffic = Traffic::set_up(&server, 5).await;
    for _ in 0..10 {
        traffic.send(&[&server], 80).await;
        pause(200).await;
    }
    let end_ms = until_counted(&server, &traffic.calls).await;
    for range in RANGES {
        let view = format!("/?upstream=pay&range={range}&at={end_ms}");
        let chart = Page::open(&server, &view).await.chart();
        let [start_ms, step_ms] = ["start_ms", "step_ms"].map(|key| chart[key].as_u64().unwrap());
        let steps = chart["series"][0]["calls"].as_array().unwrap().len();
        let mut listed = 0;
        for step in 0..steps {
            let of_series =
                |series: usize| chart["series"][series]["calls"][step].as_u64().unwrap();
            let shown: u64 = (0..5).map(of_series).sum();
            if shown == 0 {
                continue;
            }
            let moment = start_ms + step as u64 * step_ms;
            let page = Page::open(&server, &format!("{view}&moment={moment}")).await;
            let words = if shown > 50 { "The latest 50 of " } else { "" };
            assert!(page.cut().starts_with(&format!("{words}{shown} call")), "{}", page.cut());
            assert_eq!(page.calls().len() as u64, shown.min(50));
            let search = page.link("data-search").unwrap();
            assert_eq!(server.read(&search[1..]).await.json()["total"], shown);
            listed += shown as usize;
        }
        assert_eq!(listed, traffic.calls.iter().filter(|call| call.place == "pay").count());
    }
}

#[tokio::test]
async fn traffic_that_0_1_0_stored_shows_in_every_range_and_spares_the_first_steps() {
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/folder-0.1.0/outweir.db");
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::copy(old, folder.path().join("outweir.db")).unwrap();
    let mut database = database_in(folder.path()).await;
    // A write of today's traffic would prune a minute that is over a week old.
    let keep = "CREATE TRIGGER keep BEFORE DELETE ON minutes BEGIN SELECT RAISE(IGNORE); END";
    sqlx::query(keep).execute(&mut database).await.unwrap();
    let last = sqlx::query_scalar("SELECT max(start_ms) FROM minutes");
    let last_ms: i64 = last.fetch_one(&mut database).await.unwrap();
    let server = Process::serve(folder.path()).await;
    for range in RANGES {
        let view = format!("/?upstream=up&range={range}&at={}", last_ms + 60_000);
        let page = Page::open(&server, &view).await;
        check_page(&page, [2, 2, 0, 1, 0]);
        assert_eq!(page.calls().len(), 1);
    }
    assert!(!Page::open(&server, "/").await.html.contains("Send a first call"));
}

#[tokio::test]
async fn a_view_says_so_when_stored_traffic_cannot_be_read() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.get("/up/").await.is(200);
    let mut database = server.database().await;
    sqlx::query("ALTER TABLE minutes RENAME TO away").execute(&mut database).await.unwrap();
    eventually("memory's part shows", async || {
        Page::open(&server, "/?range=24h").await.tile("calls") == 1
    })
    .await;
    assert_has(&Page::open(&server, "/?range=24h").await.html, "The database cannot be read");
}
