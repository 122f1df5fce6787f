//! PostgreSQL and Redis as hosting providers set them up.

use tempfile::TempDir;

use super::*;

#[tokio::test]
#[ignore = "needs postgresql and pgbouncer"]
async fn pgbouncer_in_session_mode_serves_with_its_default_settings() {
    let folder = TempDir::new().unwrap();
    let postgres = Postgres::start().await;
    let front = free_address();
    let password = Postgres::PASSWORD;
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=outweir password={password}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = session\n",
        postgres.address.port(),
        front.port()
    );
    std::fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
    let mut pgbouncer = tokio::process::Command::from(unprivileged("pgbouncer", folder.path()));
    let _pgbouncer = pgbouncer.args(["-q", "pgbouncer.ini"]).kill_on_drop(true).spawn().unwrap();
    eventually("PgBouncer listens", async || tokio::net::TcpStream::connect(front).await.is_ok())
        .await;

    let server = alone(postgres.url_at(front)).await;
    server.put("allocators/a", json!({})).await;
    assert_eq!(server.draw("a").await, 1);
    assert_eq!(server.restart().await.draw("a").await, 2);
}

#[tokio::test]
#[ignore = "needs postgresql and redis-server"]
async fn a_redis_user_without_channels_is_refused_at_the_start() {
    let folder = TempDir::new().unwrap();
    let postgres = Postgres::start().await;
    let redis = Redis::start().await;
    let set_user = async |rules: &str| {
        let mut cli = tokio::process::Command::new("redis-cli");
        cli.args(["-p", &redis.address.port().to_string(), "acl", "setuser", "gateway"]);
        assert_eq!(cli.args(rules.split(' ')).output().await.unwrap().stdout, b"OK\n");
    };
    let url = format!("redis://gateway:redis-password@{}", redis.address);
    let serve =
        || outweir(folder.path(), &["serve", "--database", &postgres.url(), "--redis", &url]);
    for rules in ["on >redis-password ~* +@all resetchannels", "&outweir:* -subscribe"] {
        set_user(rules).await;
        let error = run(&mut serve(), "").await.unwrap_err();
        assert_has(&error, "&outweir:*");
        assert!(!error.contains("redis-password"));
    }
    set_user("+subscribe").await;
    Process::start(&mut serve()).await.stop().await;
}
