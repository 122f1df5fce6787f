//! Calls and tunnels through a company's proxy, which is Squid.

use std::{net::SocketAddr, os::unix::fs::PermissionsExt, process::Stdio};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::*;

/// It takes the login `shop` with `p@ss`, and denies the host `denied.test`.
struct Squid {
    address: SocketAddr,
    folder: TempDir,
    _process: Child,
}

impl Squid {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let path = folder.path().display();
        let config = format!(
            "http_port {address}\npid_filename none\nhosts_file {path}/hosts\ndns_nameservers 127.0.0.1\n\
             access_log stdio:{path}/access.log\ncache_log {path}/cache.log\ncache deny all\npinger_enable off\n\
             visible_hostname squid.test\nauth_param basic program /bin/sh {path}/login.sh\n\
             acl known proxy_auth REQUIRED\nacl denied dstdomain -n denied.test\n\
             http_access deny !known\nhttp_access deny denied\nhttp_access allow all\n\
             acl zip rep_mime_type application/zip\nhttp_reply_access deny zip\n"
        );
        let login = "while read -r line; do [ \"$line\" = 'shop p%40ss' ] || [ \"$line\" = 'shop p@ss' ] && echo OK || echo ERR; done";
        let hosts = "127.0.0.1 vendor.test denied.test\n";
        for (name, text) in [("squid.conf", &*config), ("login.sh", login), ("hosts", hosts)] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        // Under root it runs as another user.
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        let mut squid = Command::new("/usr/sbin/squid");
        squid.args([
            "-N",
            "-n",
            &format!("test{}", address.port()),
            "-f",
            &format!("{path}/squid.conf"),
        ]);
        let process = squid.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually("Squid listens", async || tokio::net::TcpStream::connect(address).await.is_ok())
            .await;
        Self { address, folder, _process: process }
    }

    async fn until_logged(&self, text: &str) {
        let log = || std::fs::read_to_string(self.folder.path().join("access.log")).unwrap();
        eventually(text, async || log().contains(text)).await;
    }
}

fn url_of(mock: &Mock, scheme: &str, host: &str) -> String {
    format!("{scheme}://{host}:{}", mock.address.port())
}

#[tokio::test]
#[ignore = "needs squid"]
async fn routes_forward_proxy_calls_and_tunnels_pass_through_it_within_their_caps() {
    let (squid, pki, plain) = (Squid::start().await, Pki::new(), Mock::start().await);
    let secure =
        Mock::listen(Some((pki.acceptor_for("vendor.test", false), |_| 0)), Socket::answer_all)
            .await;
    let url = format!("http://shop:p%40ss@{}", squid.address).parse().unwrap();
    let server = Server::with(|settings| settings.proxy.url = Some(url)).await;
    // Only the proxy can resolve the name.
    server.dns.fail("vendor.test");
    server.set_secret("CA", pki.ca_pem());
    let (plain_url, secure_url) =
        (url_of(&plain, "http", "vendor.test"), url_of(&secure, "https", "vendor.test"));
    server.put("upstreams/plain", json!({"url": plain_url})).await;
    server.put("upstreams/secure", json!({"url": secure_url, "tls": {"ca": "CA"}})).await;
    server.put("connection-rules/cap", json!({"match": secure_url, "max_connections": 2})).await;

    server.call(Method::POST, "/plain/a?b=c").body("text").reply().await.is(200);
    assert_eq!((plain.last().second_word(), &*plain.last().body), ("/a?b=c", &b"text"[..]));
    assert_eq!(plain.last().header("proxy-authorization"), None);
    server.proxy().get(format!("{plain_url}/forward")).reply().await.is(200);
    squid.until_logged(&format!("GET {plain_url}/forward shop")).await;

    assert_eq!(server.burst(30, "/secure/").await, [200; 30]);
    assert!(secure.accepted() <= 2 && secure.last().header("proxy-authorization").is_none());
    let mut tunnel =
        server.raw(&format!("CONNECT {} HTTP/1.1\r\n\r\n", &plain_url["http://".len()..])).await;
    assert_eq!(tunnel.head().await.unwrap().second_word(), "200");
    tunnel.write("GET /tunnelled HTTP/1.1\r\nhost: a\r\n\r\n").await;
    assert_eq!(tunnel.status().await, 200);

    server.dns.set("inside.test", &[plain.address]);
    server.proxy().get("http://inside.test/").reply().await.own(403, "refused");
    server.put("upstreams/plain", json!({"url": plain_url, "proxy": "direct"})).await;
    assert_has(&server.get("/plain/").await.own(502, "not-sent").text, "did not resolve");
}

#[tokio::test]
#[ignore = "needs squid"]
async fn its_refusal_is_not_sent_and_a_reply_that_it_lost_is_unknown() {
    let (squid, server) = (Squid::start().await, Server::start().await);
    let mock = Mock::with(|mut socket| async move { drop(socket.request().await) }).await;
    let (proxy, password) = (format!("http://shop@{}", squid.address), json!({"secret": "P"}));
    let call = async |url: String| {
        server
            .put("upstreams/up", json!({"url": url, "proxy": proxy, "proxy_password": password}))
            .await;
        server.post("/up/").await
    };
    for scheme in ["http", "https"] {
        server.set_secret("P", "wrong-password");
        let refused = call(url_of(&mock, scheme, "vendor.test")).await.own(502, "not-sent").text;
        assert!(refused.contains("407") && !refused.contains("wrong-password"), "{refused}");
        server.set_secret("P", "p@ss");
        assert_has(
            &call(url_of(&mock, scheme, "denied.test")).await.own(502, "not-sent").text,
            "403",
        );
    }
    assert_eq!(mock.accepted(), 0);
    call(url_of(&mock, "http", "vendor.test")).await.own(502, "unknown");
    assert_eq!(mock.count(), 1);

    let mock = Mock::with(|mut socket| async move {
        socket.request().await;
        socket.reply(200, "content-type: application/zip\r\n", "charged").await;
    })
    .await;
    assert_has(&call(url_of(&mock, "http", "vendor.test")).await.own(502, "unknown").text, "403");
    server.call(Method::TRACE, "/up/").reply().await.own(403, "refused");
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn the_flags_choose_the_proxy_and_the_usual_variable_only_gets_a_warning() {
    let (proxy, mock, folder) = (Mock::start().await, Mock::start().await, TempDir::new().unwrap());
    let server = Process::start(
        outweir(folder.path(), &["serve"])
            .env("HTTPS_PROXY", proxy.url())
            .env("HTTP_PROXY", proxy.url()),
    )
    .await;
    server.upstream(&mock).await;
    server.put("upstreams/far", json!({"url": "http://far.test"})).await;
    server.get("/up/").await.is(200);
    assert_eq!(server.stop().await.matches("HTTPS_PROXY is not obeyed").count(), 1);

    let url = format!("http://shop@{}", proxy.address);
    let mut serve =
        outweir(folder.path(), &["serve", "--upstream-proxy", &url, "--no-proxy", "127.0.0.0/8"]);
    let server = Process::start(serve.env("OUTWEIR_SECRET_PROXY_PASSWORD", "p")).await;
    server.get("/up/").await.is(200);
    server.get("/far/a").await.is(200);
    assert_eq!((mock.count(), proxy.targets()), (2, vec!["http://far.test/a".to_owned()]));
    assert_eq!(proxy.last().header("proxy-authorization"), Some("Basic c2hvcDpw"));
    server.stop().await;

    let mut wrong =
        outweir(folder.path(), &["serve", "--upstream-proxy", "https://a:hunter2@p.test"]);
    let error = run(&mut wrong, "").await.unwrap_err();
    assert!(error.contains("--upstream-proxy must be") && !error.contains("hunter2"), "{error}");
}
