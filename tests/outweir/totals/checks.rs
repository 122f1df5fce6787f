//! Holds what a console and its API show against the calls that were made.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    page::{Figures, Page},
    traffic::{Call, UNROUTED},
};
use crate::support::*;

pub const RANGES: [&str; 6] = ["2m", "10m", "1h", "6h", "24h", "7d"];

fn figures(calls: &[&Call]) -> Figures {
    let ending =
        |outcomes: &[&str]| calls.iter().filter(|it| outcomes.contains(&&*it.outcome)).count();
    let sent = calls.iter().filter(|call| call.is_sent()).count();
    let failed = ending(&["not-sent", "unknown", "aborted"]);
    [calls.len(), sent, ending(&["refused"]), failed, ending(&["4xx", "5xx"])].map(|n| n as u64)
}

/// Waits until the live overview has counted every call, and gives the time at which it ends.
pub async fn until_counted(server: &Api, calls: &[Call]) -> u64 {
    let mut end_ms = 0;
    eventually("every call is counted", async || {
        let page = Page::open(server, "/?range=1h").await;
        end_ms = page.chart()["end_ms"].as_u64().unwrap();
        page.tile("calls") == calls.len() as u64
    })
    .await;
    end_ms
}

/// Follows the links from a view down to each upstream, caller and pair of them.
pub async fn check_view(server: &Api, url: &str, calls: Vec<&Call>) {
    let page = Page::open(server, url).await;
    check_page(&page, figures(&calls));
    let search = server.read(&page.link("data-search").unwrap()[1..]).await.json();
    let (_, remembered) = page.listed();
    assert_eq!(search["total"], remembered, "{url}");
    assert_eq!(page.calls().len() as u64, remembered.min(8), "{url}");
    for row in page.table("places").unwrap_or_default() {
        let own: Vec<_> = calls.iter().copied().filter(|call| call.place == row.label).collect();
        assert_eq!(row.figures, figures(&own), "{} in {url}", row.label);
        Box::pin(check_view(server, &row.url.unwrap(), own)).await;
    }
    for row in page.table("callers").unwrap_or_default() {
        let own: Vec<_> = calls.iter().copied().filter(|call| call.caller == row.label).collect();
        assert_eq!(row.figures, figures(&own), "{} in {url}", row.label);
        check_page(&Page::open(server, &row.url.unwrap()).await, row.figures);
    }
    for (place, row) in page.table("resources").unwrap().into_iter().enumerate() {
        // An upstream with few paths loses none to those that have thousands.
        let path = row.label.strip_prefix("POST /pay");
        if let Some(path) = path {
            let is_own = |call: &&Call| call.place == "pay" && call.path == path;
            let own: Vec<_> = calls.iter().copied().filter(is_own).collect();
            assert_eq!(row.figures, figures(&own), "{} in {url}", row.label);
        }
        if let Some(below) = row.url.filter(|_| place < 3 || path.is_some()) {
            check_page(&Page::open(server, &below).await, row.figures);
        }
    }
}

/// The tiles, the chart, each table and the list's heading all give the expected figures.
pub fn check_page(page: &Page, expected: Figures) {
    let url = &page.url;
    let [calls, sent, refused, failed, errors] = expected;
    assert_eq!(page.tiles(), expected, "{url}");
    assert_eq!(sent + refused + page.tile("unsent"), calls, "{url}");
    let chart = page.chart();
    let [served, limited, other_errors, drawn_failed, drawn_refused] =
        [0, 1, 2, 3, 4].map(|series| {
            let steps = chart["series"][series]["calls"].as_array().unwrap();
            steps.iter().map(|calls| calls.as_u64().unwrap()).sum::<u64>()
        });
    let drawn = [served, limited + other_errors, drawn_failed, drawn_refused];
    assert_eq!(drawn, [calls - errors - failed - refused, errors, failed, refused], "{url}");
    for table in ["places", "callers", "resources"] {
        let Some(rows) = page.table(table) else { continue };
        let sums: Figures = std::array::from_fn(|at| rows.iter().map(|row| row.figures[at]).sum());
        assert_eq!(sums, expected, "{table} in {url}");
    }
    assert_eq!(page.listed().0, calls, "{url}");
}

/// Pages through a search in the API and in the console. Each must list just these calls, once.
pub async fn check_list(server: &Api, query: &str, expected: Vec<&Call>) {
    let mut items = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server.read(&format!("calls?{query}&limit=97&cursor={cursor}")).await.json();
        assert_eq!(page["total"], expected.len(), "{query}");
        items.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next_cursor"].as_str() else { break };
        cursor = next.to_owned();
    }
    assert!(items.is_sorted_by_key(|item| std::cmp::Reverse(item["at_ms"].as_u64())));
    let mut unlisted = BTreeMap::<_, i64>::new();
    for call in &expected {
        let path = if call.place == UNROUTED { "none" } else { &call.path };
        *unlisted.entry((path, call.caller, &*call.outcome, call.id.as_deref())).or_default() += 1;
    }
    for item in &items {
        let [resource, caller, outcome] =
            ["resource", "caller", "outcome"].map(|key| item[key].as_str().unwrap());
        let path = resource.match_indices('/').nth(2).map_or(resource, |(at, _)| &resource[at..]);
        let path = path.strip_prefix("/v1").or(path.strip_prefix("/v2")).unwrap_or(path);
        *unlisted.entry((path, caller, outcome, item["id"].as_str())).or_default() -= 1;
    }
    unlisted.retain(|_, calls| *calls != 0);
    assert!(unlisted.is_empty(), "{query}: {unlisted:?}");

    let mut next = Some(format!("/calls?{query}"));
    let mut keys = BTreeSet::new();
    while let Some(url) = next {
        let page = Page::open(server, &url).await;
        for (key, html) in page.calls() {
            let item = &items[keys.len()];
            assert_has(html, item["caller"].as_str().unwrap());
            if let Some(id) = item["id"].as_str() {
                assert_has(html, &format!("<code>{id}</code>"));
            }
            assert!(keys.insert(key.to_owned()), "{url} lists a call again");
        }
        next = page.link("rel=\"next\"");
    }
    assert_eq!(keys.len(), expected.len(), "{query}");
}
