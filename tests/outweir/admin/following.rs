//! Following the configuration: events, long polls and reports.

use std::process::Stdio;

use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn a_stream_resumes_where_it_stopped_across_a_restart() {
    let server = Server::start().await;
    let mut events = server.events("topics=changes").await;
    let start = server.revision().await;
    assert_eq!(events.frame().await.unwrap(), format!("id: {start}"));
    let body = "<b>\n\nevent: reset\r\ndata: \"";
    server.rule("odd", json!({"type": "rate", "limit": 1, "fallback": {"body": body}})).await;
    let first = events.next("change").await;
    assert_eq!(first["changes"][0]["after"]["fallback"]["body"], body);
    assert_eq!(first["author"], "admin token");
    server.delete("flow-rules/odd").await.is(204);

    let server = server.restart().await;
    let mut events = server.changes_after(&start).await;
    assert_eq!(events.next("change").await, first);
    assert_eq!(events.next("change").await["changes"][0]["action"], "delete");
    server.put("callers/a", json!({})).await;
    assert_eq!(events.next("change").await["revision"], server.revision().await);
}

#[tokio::test]
async fn a_stream_that_cannot_resume_is_reset_and_goes_on() {
    let server = Server::start().await;
    let future = format!("{}99", server.revision().await);
    for (number, id) in ["0123456789ab-0", "nonsense", &future].into_iter().enumerate() {
        let mut events = server.changes_after(id).await;
        assert_eq!(events.next("reset").await["revision"], server.revision().await);
        server.put(&format!("callers/c{number}"), json!({})).await;
        events.next("change").await;
    }
}

#[tokio::test]
async fn match_narrows_changes_on_the_server() {
    let server = Server::start().await;
    server.put("upstreams/up", json!({"url": "https://a.test"})).await;
    let mut events = server.events("topics=changes&match=https://a.test/v1").await;
    let rule =
        |name, selector| json!({"name": name, "match": selector, "type": "rate", "limit": 1});
    server.put("flow-rules/far", rule("far", "https://b.test")).await;
    let document = json!({"flow_rules": [rule("near", "up"), rule("beside", "https://a.test/v2")]});
    server.api(Method::POST, "config").json(&document).reply().await.is(200);
    server.put("flow-rules/near", rule("near", "https://b.test")).await;
    for action in ["create", "update"] {
        let changes = events.next("change").await["changes"].take();
        assert_eq!(
            (&changes[0]["name"], &changes[0]["action"], changes.get(1)),
            (&json!("near"), &json!(action), None)
        );
    }
}

#[tokio::test]
async fn a_long_poll_ends_at_a_change_or_when_its_wait_is_over() {
    let server = Server::start().await;
    let start = server.revision().await;
    server.read(&format!("config?after={start}&wait=50ms")).await.is(304);
    let held = format!("config?after={start}&wait=20s");
    let (reply, _) = tokio::join!(server.read(&held), async {
        server.until_metric("outweir_subscribers", "long_poll", 1).await;
        // A token makes no revision, so it must not end the wait.
        server.token("t", json!({"role": "viewer"})).await;
        server.put("callers/a", json!({})).await
    });
    assert_eq!(reply.is(200).json()["callers"][0]["name"], "a");
    server.read(&held).await.is(200);
    server.until_metric("outweir_subscribers", "long_poll", 0).await;
}

#[tokio::test]
async fn streams_and_long_polls_end_with_their_token() {
    let server = Server::start().await;
    let token = server.token("t", json!({"role": "viewer"})).await;
    let get = |path: &str| server.page(Method::GET, &format!("/api/v1/{path}")).bearer_auth(&token);
    let mut events = Events::open(get("events?topics=alerts")).await;
    events.frame().await.unwrap();
    let poll = get(&format!("config?after={}", server.revision().await));
    let (reply, _) = tokio::join!(poll.reply(), async {
        server.until_metric("outweir_subscribers", "long_poll", 1).await;
        server.delete("tokens/t").await
    });
    reply.is(401);
    assert_eq!(events.frame().await, None);
}

#[tokio::test]
async fn following_needs_no_database() {
    let server = Server::start().await;
    let start = server.revision().await;
    server.put("callers/a", json!({})).await;
    sqlx::raw_sql("DROP TABLE changes; DROP TABLE revisions; DROP TABLE items")
        .execute(&mut server.database().await)
        .await
        .unwrap();
    server.changes_after(&start).await.next("change").await;
    server.read(&format!("config?after={start}")).await.is(200);
    server.read("revisions").await.is(200);
    server.put("subscribers/a", json!({"applied": start})).await;
}

#[tokio::test]
async fn past_the_limit_subscribers_are_refused_and_the_port_still_serves() {
    let server = Server::with(|settings| settings.admin_clients.max_connections = 40).await;
    let mut open = join_all((0..36).map(|_| server.events("topics=changes"))).await;
    assert_has(&server.read("events").await.is(503).text, "limit of 36");
    server.read(&format!("config?after={}", server.revision().await)).await.is(503);
    open.pop();
    server.until_metric("outweir_subscribers", "sse", 35).await;
    server.events("").await;
}

#[tokio::test]
async fn a_subscriber_that_never_reads_is_dropped_and_holds_nobody_up() {
    let server =
        Server::with(|settings| settings.admin_clients.idle_timeout = Duration::from_secs(2)).await;
    let mut deaf = Peer::connect(&server.admin).await;
    deaf.write(format!(
        "GET /api/v1/events?topics=changes HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\n\r\n"
    ))
    .await;
    let mut reader = server.events("topics=changes").await;
    server.until_metric("outweir_subscribers", "sse", 2).await;
    // Megabytes of changes, to fill the kernel's buffers.
    let mut edits = 0;
    eventually("it is dropped", async || {
        edits += 1;
        let body = format!("{edits:06}").repeat(10_000);
        server.rule("r", json!({"type": "rate", "limit": 0, "fallback": {"body": body}})).await;
        reader.next("change").await;
        server.metric("outweir_subscribers", "sse").await == 1.0
    })
    .await;
    deaf.until_closed().await;
}

#[tokio::test]
async fn bad_input_is_named() {
    let server = Server::start().await;
    let revision = server.revision().await;
    for (path, field) in [
        ("events?topics=changes,", "topics"),
        ("events?match=ftp://a.test", "match"),
        ("config?after=%0A", "after"),
        ("config?wait=1s", "wait"),
        (&format!("config?after={revision}&wait=soon"), "wait"),
        (&format!("config?after={revision}&wait=6m"), "wait"),
        ("revisions?before=abc-99999999999999999999", "before"),
        ("revisions?limit=0", "limit"),
    ] {
        assert_eq!(server.read(path).await.is(422).json()["errors"][0]["field"], field, "{path}");
    }
    for (name, report, field) in [
        ("a", json!({}), "applied"),
        ("a", json!({"applied": format!("{revision}7")}), "applied"),
        ("a", json!({"applied": revision, "eror": "x"}), "eror"),
        ("a%20b", json!({"applied": revision}), "name"),
    ] {
        let reply = server.try_put(&format!("subscribers/{name}"), report).await;
        assert_eq!(reply.is(422).json()["errors"][0]["field"], field);
    }
}

#[tokio::test]
async fn reports_show_who_is_behind_and_an_error_raises_an_alert() {
    let server = Server::start().await;
    let start = server.revision().await;
    let viewer = server.token("v", json!({"role": "viewer"})).await;
    let mut alerts = server.events("topics=alerts").await;
    let mut narrowed = server.events("topics=alerts,changes&match=up").await;
    server.put("callers/a", json!({})).await;
    let as_viewer = |method| server.page(method, "/api/v1/subscribers/edge").bearer_auth(&viewer);
    as_viewer(Method::PUT)
        .json(&json!({"applied": start, "error": "<b>disk\n\nfull"}))
        .reply()
        .await
        .is(200);
    let item = server.read("subscribers").await.json()["items"][0].take();
    assert_eq!((&item["name"], &item["behind"]), (&json!("edge"), &json!(1)));
    assert_has(&alerts.next("alert").await.to_string(), "disk");
    server.rate(1, "1s", "0s").await;
    narrowed.next("change").await;

    let page =
        server.page(Method::GET, "/subscribers").bearer_auth(TOKEN).reply().await.is(200).text;
    assert!(page.contains("2 behind") && page.contains("disk") && !page.contains("<b>"));
    as_viewer(Method::DELETE).reply().await.is(403);
    server.delete("subscribers/edge").await.is(204);
    server.delete("subscribers/edge").await.is(404);
}

#[tokio::test]
async fn a_follower_with_an_error_is_failing_whatever_revision_it_gives() {
    let server = Server::start().await;
    let latest = server.revision().await;
    for (report, applied) in [
        (json!({"error": "no disk"}), Value::Null),
        (json!({"applied": null, "error": "no disk"}), Value::Null),
        (json!({"applied": "", "error": "no disk"}), Value::Null),
        (json!({"applied": latest, "error": "no disk"}), json!(latest)),
    ] {
        server.put("subscribers/edge", report).await;
        let item = server.read("subscribers").await.json()["items"][0].take();
        assert_eq!((&item["state"], &item["applied"]), (&json!("failing"), &applied));
        let page = server.page(Method::GET, "/subscribers").bearer_auth(TOKEN).reply().await.text;
        assert!(page.contains(">Failing<") && page.contains("0 of 1"), "{page}");
        assert_eq!(page.matches("Up to date").count(), 1, "only the figure's label says so");
        assert_eq!(page.contains("Nothing yet"), applied.is_null());
    }
    let report = json!({"applied": latest, "error": ""});
    assert_eq!(server.put("subscribers/edge", report).await["state"], "up_to_date");
    for report in [json!({"applied": "", "error": ""}), json!({"applied": "?", "error": "x"})] {
        let errors =
            server.try_put("subscribers/edge", report).await.is(422).json()["errors"].take();
        assert_eq!((&errors[0]["field"], errors.get(1)), (&json!("applied"), None));
    }
}

fn example_follower(server: &Server, command: &[&str]) -> tokio::process::Child {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/follow.sh"))
        .arg("edge")
        .args(command)
        .env("OUTWEIR_SERVER", format!("http://{}", server.admin))
        .envs([("OUTWEIR_TOKEN", TOKEN), ("no_proxy", "*")])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn the_example_follower_tries_again_until_its_command_succeeds() {
    let server = Server::start().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("later/outweir.json");
    let _follower = example_follower(&server, &["tee", file.to_str().unwrap()]);
    let report = async || server.read("subscribers").await.json()["items"][0].clone();
    eventually("it fails", async || report().await["state"] == "failing").await;
    assert_eq!(report().await["applied"], Value::Null);
    assert_has(report().await["error"].as_str().unwrap(), "with status 1");

    std::fs::create_dir(file.parent().unwrap()).unwrap();
    eventually("it recovers", async || report().await["state"] == "up_to_date").await;
    assert_has(&std::fs::read_to_string(&file).unwrap(), &server.revision().await);
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn the_example_follower_applies_and_reports() {
    let server = Server::start().await;
    let _follower = example_follower(&server, &["jq", "-e", ".callers | length < 2"]);
    for (caller, behind, has_error) in [("a", 0, false), ("b", 1, true)] {
        server.put(&format!("callers/{caller}"), json!({})).await;
        eventually("the follower reports", async || {
            let item = &server.read("subscribers").await.json()["items"][0];
            item["behind"] == behind && item["error"].is_string() == has_error
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn behind_default_nginx_events_come_at_once_and_a_quiet_stream_gets_comments() {
    let server = Server::start().await;
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("nginx.sock");
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; gzip on; {} \
         server {{ listen unix:{}; location / {{ proxy_pass http://{}; }} }} }}",
        temporary.concat(),
        socket.display(),
        server.admin
    );
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let _nginx = Command::new("nginx")
        .env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin")
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(folder.path())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("nginx listens", async || tokio::net::UnixStream::connect(&socket).await.is_ok())
        .await;
    let http = client().unix_socket(socket).timeout(2 * TEST_TIMEOUT).build().unwrap();
    let open = |topics| {
        let request = http.get(format!("http://localhost/api/v1/events?topics={topics}"));
        Events::open(request.bearer_auth(TOKEN).header("accept-encoding", "gzip"))
    };
    let start = Instant::now();
    open("metrics").await.next("metrics").await;
    assert!(start.elapsed() < Duration::from_secs(1));

    let mut quiet = open("changes").await;
    quiet.frame().await.unwrap();
    let start = Instant::now();
    assert!(quiet.frame().await.unwrap().starts_with(':'));
    assert!((14..17).contains(&start.elapsed().as_secs()));
}
