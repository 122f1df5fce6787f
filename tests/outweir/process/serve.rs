//! Starting and stopping.

use sqlx::Connection;
use tempfile::TempDir;

use crate::support::*;

async fn refusal(folder: &TempDir, arguments: &[&str]) -> String {
    run(outweir(folder.path(), &["serve"]).args(arguments), "").await.unwrap_err()
}

#[tokio::test]
async fn it_prints_its_version_and_completions() {
    let folder = TempDir::new().unwrap();
    let print = async |arguments| run(&mut outweir(folder.path(), arguments), "").await.unwrap();
    assert_eq!(print(&["--version"]).await, format!("outweir {}\n", env!("CARGO_PKG_VERSION")));
    assert_has(&print(&["completions", "bash"]).await, "--drain-delay");
}

#[tokio::test]
async fn a_second_server_on_one_folder_or_port_says_why_it_cannot_start() {
    let folder = TempDir::new().unwrap();
    let other = TempDir::new().unwrap();
    let server = Process::serve(folder.path()).await;
    assert_has(&refusal(&folder, &[]).await, "in use by another Outweir");
    let taken = refusal(&other, &["--admin", &server.admin]).await;
    assert_has(&taken, &format!("cannot listen on {}", server.admin));
    assert_has(&taken, "--admin");
    server.put("callers/still-serving", json!({})).await;
}

#[tokio::test]
async fn an_unusable_folder_token_or_database_is_named_and_left_as_it_is() {
    let folder = TempDir::new().unwrap();
    let database = folder.path().join("outweir.db");
    Process::serve(folder.path()).await.stop().await;
    assert_has(
        &refusal(&folder, &["--data-dir", "outweir.db/inside"]).await,
        "cannot use outweir.db/inside",
    );
    let short = run(outweir(folder.path(), &["serve"]).env("OUTWEIR_TOKEN", "short"), "").await;
    assert_has(&short.unwrap_err(), "16 characters");

    let mut connection = sqlx::SqliteConnection::connect(database.to_str().unwrap()).await.unwrap();
    let future = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (999, '', 1, x'', 0)";
    sqlx::query(future).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    for (bytes, cause) in
        [(std::fs::read(&database).unwrap(), "newer version"), (vec![b'x'; 4096], "not a database")]
    {
        std::fs::write(&database, &bytes).unwrap();
        assert_has(&refusal(&folder, &[]).await, cause);
        assert!(std::fs::read(&database).unwrap() == bytes);
    }
}

#[tokio::test]
async fn without_a_token_the_first_start_makes_one_that_commands_find() {
    let folder = TempDir::new().unwrap();
    let server =
        Process::start(outweir(folder.path(), &["serve"]).env_remove("OUTWEIR_TOKEN")).await;
    let mut export =
        outweir(folder.path(), &["export", "--server", &format!("http://{}", server.admin)]);
    assert_has(&run(export.env_remove("OUTWEIR_TOKEN"), "").await.unwrap(), "revision");
    let file = folder.path().join("admin-token");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    let printed = server.greeting.clone() + &server.stop().await;
    assert!(!printed.contains("ow_"), "a credential was printed away from a terminal");
}

#[tokio::test]
async fn the_drain_reports_not_ready_serves_on_and_finishes_calls() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let server =
        Process::start(outweir(folder.path(), &["serve"]).env("OUTWEIR_DRAIN_DELAY", "2s")).await;
    server.upstream(&mock).await;
    let _stream = server.api(Method::GET, "events").send().await.unwrap();
    let mut held = server.raw("GET /up/hold HTTP/1.1\r\n\r\n").await;
    server.terminate().await;
    eventually("not ready", async || {
        server.page(Method::GET, "/readyz").reply().await.status == 503
    })
    .await;
    server.page(Method::GET, "/healthz").reply().await.is(200);
    server.get("/up/").await.is(200);
    mock.release();
    assert_eq!(held.status().await, 200);
    drop(held);
    assert!(!server.ended().await.contains("timed out"));
}

#[tokio::test]
async fn when_the_drain_times_out_each_caller_is_told_whether_it_was_sent() {
    let mock = Mock::start().await;
    let folder = TempDir::new().unwrap();
    let server =
        Process::start(&mut outweir(folder.path(), &["serve", "--drain-timeout", "100ms"])).await;
    server.upstream(&mock).await;
    server.cap(&mock, json!({"max_connections": 1, "max_wait": "1h"})).await;
    let mut sent = server
        .raw("POST /up/hold/4711?card=secret HTTP/1.1\r\noutweir-caller: \"a\\\r\n\r\n")
        .await;
    mock.until_count(1).await;
    let mut waiting = server.raw("POST /up/ HTTP/1.1\r\n\r\n").await;
    server.until_waiting(1).await;
    let log = server.stop().await;
    assert_eq!(sent.message().await.unwrap().header("outweir-outcome"), Some("unknown"));
    assert_eq!(waiting.message().await.unwrap().header("outweir-outcome"), Some("refused"));
    assert_eq!(mock.count(), 1);

    let mut lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let unknown = lines.find(|line| line["outcome"] == "unknown").unwrap();
    assert_eq!(
        (&unknown["caller"], &unknown["resource"]),
        (&json!("\"a\\"), &json!(format!("POST:{}/hold/{{id}}", mock.url())))
    );
    assert!(!log.contains("secret"));
}

#[tokio::test]
async fn secrets_and_the_systems_roots_come_from_the_environment() {
    let pki = Pki::new();
    let folder = TempDir::new().unwrap();
    let mock = Mock::listen(Some((pki.acceptor(false), |_| 0)), Socket::answer_all).await;
    std::fs::write(folder.path().join("roots.pem"), pki.ca_pem()).unwrap();
    let mut command = outweir(folder.path(), &["serve"]);
    let server = Process::start(
        command.env("SSL_CERT_FILE", "roots.pem").env("OUTWEIR_SECRET_MY_KEY", "sk-1"),
    )
    .await;
    server.put("upstreams/up", json!({"url": mock.url(), "anonymous": true, "headers": {"x-api-key": {"secret": "my-key"}}})).await;
    server.get("/up/").await.is(200);
    assert_eq!(mock.last().header("x-api-key"), Some("sk-1"));
}

#[tokio::test]
async fn the_demo_says_what_it_is_and_its_limits_bite() {
    let folder = TempDir::new().unwrap();
    let server = Process::start(&mut outweir(folder.path(), &["serve", "--demo"])).await;
    assert_has(&server.greeting, "This is a demo");
    assert_has(
        &server.page(Method::GET, "/").bearer_auth(TOKEN).reply().await.text,
        "This is a demo",
    );
    for (metric, labels) in [
        ("calls_total", "2xx"),
        ("calls_total", "refused"),
        ("calls_waiting", ""),
        ("ids_issued_total", ""),
    ] {
        eventually(metric, async || {
            server.metric(&format!("outweir_{metric}"), labels).await > 0.0
        })
        .await;
    }
    eventually("a budget is learnt", async || {
        server.read("budgets").await.text.contains("demo-chat")
    })
    .await;
    server.stop().await;
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}
