//! The same guarantees, with the redirect logic and the cookie jars of real clients.

use super::*;
use crate::sdks::output_of;

/// The bodies, one on each line, of calls that share a cookie jar and follow redirects.
async fn bodies(client: &str, header: &str, urls: &[&str]) -> String {
    match client {
        "curl" => {
            let options = ["-q", "-sSL", "-b", "", "-w", "\n", "-H", header];
            output_of("curl", &[&options, urls].concat()).await
        }
        "fetch" => {
            let (name, value) = header.split_once(": ").unwrap();
            output_of("fetch.mjs", &[urls[0], name, value]).await
        }
        _ => output_of("clients.py", &[&[client, header], urls].concat()).await,
    }
}

#[tokio::test]
#[ignore = "needs curl, Node and the Python packages that .ci/run installs"]
async fn real_clients_follow_redirects_to_a_third_party_and_give_it_no_token() {
    let fixture = Fixture::start().await;
    let first = asking(&format!("{}/first", fixture.cdn.url()), 302, &[("location", "/file")]);
    let url = format!(
        "http://{}{}",
        fixture.server.gateway,
        asking("/up/", 302, &[("location", &first)])
    );
    for client in ["curl", "requests", "httpx", "urllib", "fetch"] {
        for start in ["Outweir-Token:", "x-api-key:", "Authorization: Bearer"] {
            let before = fixture.cdn.count();
            assert_eq!(bodies(client, &format!("{start} {}", fixture.token), &[&url]).await, "ok");
            assert_eq!(fixture.cdn.count(), before + 2, "{client} {start}");
            fixture.assert_token_stayed();
        }
    }
}

#[tokio::test]
#[ignore = "needs curl and the Python packages that .ci/run installs"]
async fn real_jars_return_each_cookie_to_its_own_vendor_only() {
    let mock = scripted().await;
    let server = Server::start().await;
    server.dns.set("api.shop.test", &[mock.address]);
    server.put("upstreams/shop", json!({"url": "http://api.shop.test/v1"})).await;
    server.put("upstreams/shopping", json!({"url": mock.url()})).await;
    let set = [
        "plain=1",
        "wide=1; Path=/; Domain=shop.test; Secure",
        "narrow=1; Path=/v1/cart",
        "elsewhere=1; Path=/v2",
        "__Host-id=1; Path=/; Secure",
        "__Secure-id=1; Secure",
    ];
    let unset = [
        "wide=; Path=/; Domain=shop.test; Max-Age=0",
        "__Host-id=; Path=/; Secure; Expires=Thu, 01 Jan 1970 00:00:01 GMT",
    ];
    let all = "__Host-id=1 __Secure-id=1 plain=1 wide=1";
    let steps = [
        (asking("/shop/login", 200, &set.map(|cookie| ("set-cookie", cookie))), "ok"),
        ("/shopping/cart".into(), "ok"),
        ("/shop".into(), all),
        ("/shop/cart/1".into(), "__Host-id=1 __Secure-id=1 narrow=1 plain=1 wide=1"),
        (asking("/shop/logout", 200, &unset.map(|cookie| ("set-cookie", cookie))), all),
        ("/shop/".into(), "__Secure-id=1 plain=1"),
    ];
    let urls: Vec<_> =
        steps.iter().map(|(path, _)| format!("http://{}{path}", server.gateway)).collect();
    let urls: Vec<_> = urls.iter().map(String::as_str).collect();
    for client in ["curl", "requests", "httpx", "urllib"] {
        let sorted = |line: &str| {
            let mut cookies: Vec<_> = line.split("; ").collect();
            cookies.sort();
            cookies.join(" ")
        };
        let sent: Vec<_> = bodies(client, "Accept: */*", &urls).await.lines().map(sorted).collect();
        assert_eq!(sent, steps.clone().map(|(_, cookies)| cookies), "{client}");
    }
}

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn pythons_websocket_client_needs_no_token_and_names_the_vendors_origin() {
    use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
    use base64::prelude::{BASE64_STANDARD, Engine};

    let mock = Mock::with(|mut socket| async move {
        let request = socket.request().await.unwrap();
        let key = format!(
            "{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11",
            request.header("sec-websocket-key").unwrap()
        );
        let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()));
        let headers =
            format!("connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: {accept}");
        socket.write(format!("HTTP/1.1 101 X\r\n{headers}\r\n\r\n")).await;
        socket.write(b"\x81\x05hello").await;
        socket.until_closed().await;
    })
    .await;
    let server = Server::before(&mock).await;
    let url = format!("ws://{}/up/feed", server.gateway);
    assert_eq!(bodies("websocket", "Accept: */*", &[&url]).await, "hello");
    assert_eq!(mock.last().header("origin"), Some(&*mock.url()));
}
