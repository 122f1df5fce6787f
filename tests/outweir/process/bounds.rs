use tempfile::TempDir;

use crate::support::*;

/// Letters only, so that it is not taken for an ID.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads memory from /proc")]
async fn a_hundred_thousand_hosts_paths_and_callers_leave_memory_and_series_bounded() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    server.upstream(&mock).await;
    server.rate(2, "1h", "0s").await;
    server.get("/up/").await.is(200);
    // This refuses each of them after it has its gates and labels, and before any lookup or dial.
    server
        .put("flow-rules/shut", json!({"match": "http://*.invalid", "type": "rate", "limit": 0}))
        .await;
    let flood = async |numbers: std::ops::Range<usize>| {
        let mut caller = Peer::connect(&server.gateway).await;
        for batch in numbers.collect::<Vec<_>>().chunks(100) {
            let request = |word: String| {
                format!(
                    "GET http://{word}.invalid/{word} HTTP/1.1\r\noutweir-caller: {word}\r\n\r\n"
                )
            };
            caller
                .write(batch.iter().map(|number| request(word(*number))).collect::<String>())
                .await;
            for _ in batch {
                assert_eq!(caller.status().await, 429);
            }
        }
    };
    let flood = async |from, to| {
        let middle = (from + to) / 2;
        tokio::join!(flood(from..middle), flood(middle..to));
        server.resident_kilobytes()
    };
    // A scrape takes megabytes that the allocator keeps for a while, so it comes long before the
    // memory is read.
    flood(0, 20_000).await;
    let series = server.metrics().await.lines().count();
    // The first 22,000 calls fill the cache of labels, which keeps theirs. So memory grows until
    // 50,000 later calls have filled the list of recent calls, and 20,000 more the older failures.
    let full = flood(20_000, 100_000).await;
    let later = flood(100_000, 124_000).await;
    let last = flood(124_000, 148_000).await;
    // A leak would show in both rounds. Storing the first minute takes up to 5 MB, in one at most.
    let growth = later.saturating_sub(full).min(last.saturating_sub(later));
    assert!(growth <= 2048 && last <= full + 10 * 1024, "{full} kB grew to {later}, then {last}");
    assert_eq!(server.metrics().await.lines().count(), series);
    assert_eq!(
        server.metric("outweir_calls_total", "resource=\"other\"").await,
        148_000.0 - 1999.0
    );
    assert_eq!(server.burst(2, "/up/new").await, [200, 429]);
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads memory from /proc")]
async fn documents_that_would_take_gigabytes_to_parse_are_refused_unparsed() {
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    for (format, body) in [
        ("toml", format!("callers = [{}]", "1,".repeat(8_000_000))),
        ("toml", "[[callers]]\nname=\"c\"\n".repeat(600_000)),
        ("toml", "\n".repeat(3_000_000)),
        ("toml", format!("{} = 1\n", ["a"; 60].join(".")).repeat(2000)),
        ("json", format!(r#"{{"callers": [{}1]}}"#, "1,".repeat(8_000_000))),
        ("json", format!(r#"{{"callers": [{}1]}}"#, r#"{"name":"c"},"#.repeat(600_000))),
    ] {
        let post = server.api(Method::POST, "config").body(body);
        let reply = post.header("content-type", format!("application/{format}")).reply().await;
        assert_has(&reply.is(413).text, "over the limit of");
    }
    assert!(server.peak_kilobytes() < 200 << 10, "{} kB", server.peak_kilobytes());
}

#[tokio::test]
async fn the_configuration_stops_growing_where_its_export_could_no_longer_be_applied() {
    let folder = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    // Each upstream takes about 100 kB, so 160 fit in 16 MiB and 170 do not.
    let headers = serde_json::Map::from_iter(
        (0..25).map(|number| (format!("x-{number}"), json!("x".repeat(4000)))),
    );
    let apply = async |numbers: std::ops::Range<usize>| {
        let upstream = |number| json!({"name": format!("u{number}"), "url": "http://127.0.0.1:1", "headers": headers});
        let document = json!({"upstreams": Vec::from_iter(numbers.map(upstream))});
        server.api(Method::POST, "config").json(&document).reply().await
    };
    apply(0..160).await.is(200);
    assert_has(&apply(160..170).await.is(422).text, "the whole configuration would be over");
    for file in ["export.toml", "export.json"] {
        let command = async |name| {
            let url = format!("http://{}", server.admin);
            let arguments = [name, file, "--server", &url];
            run(&mut outweir(folder.path(), &arguments), "").await.unwrap()
        };
        command("export").await;
        assert_has(&command("apply").await, "Nothing to change");
    }
}
