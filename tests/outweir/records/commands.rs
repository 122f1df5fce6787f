//! `status`, `calls`, `explain` and `token create`.

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::*;

fn command(server: &Server, arguments: &str) -> Command {
    let mut command = outweir(&server.data_dir(), &Vec::from_iter(arguments.split(' ')));
    command.env("OUTWEIR_SERVER", format!("http://{}", server.admin));
    command
}

async fn output(server: &Server, arguments: &str) -> Result<String, String> {
    run(&mut command(server, arguments), "").await
}

async fn json_output(server: &Server, arguments: &str) -> Value {
    serde_json::from_str(&output(server, &format!("{arguments} --format json")).await.unwrap())
        .unwrap()
}

#[tokio::test]
async fn the_commands_show_what_the_api_does() {
    let mock = Mock::start().await;
    let server = Server::start().await;
    server
        .put(
            "upstreams/up",
            json!({"url": mock.url(), "journal": {}, "record_headers": ["x-order"]}),
        )
        .await;
    server.rate(1, "1h", "0s").await;
    let failed = server
        .call(Method::POST, "/up/status/500")
        .header("x-order", "A\u{9b}2J".as_bytes())
        .reply()
        .await;
    let refused = server.get("/up/").await;
    server.until_alert("unresolved_calls").await;

    let status = output(&server, "status").await.unwrap();
    for part in
        ["healthy", &server.gateway, &format!("{}  1", mock.url()), "1 call to up may or may not"]
    {
        assert_has(&status, part);
    }
    assert_eq!(json_output(&server, "status").await["upstreams"][0]["unresolved"], 1);

    let list = output(&server, "calls").await.unwrap();
    let lines = Vec::from_iter(list.lines());
    assert!(lines.len() == 3 && lines[1].contains(failed.request_id()), "{list}");
    assert_has(lines[2], "rule rate limits calls to 1 per 1h");
    assert_eq!(json_output(&server, "calls --outcome refused").await["total"], 1);
    let one = format!("calls {}", refused.request_id());
    assert_eq!(json_output(&server, &one).await, server.record(&refused).await);
    assert_has(&output(&server, &one).await.unwrap(), "rate: 1 of 1 in use");
    let record = output(&server, &format!("calls {}", failed.request_id())).await.unwrap();
    assert!(record.contains("A 2J") && record.contains("\njournal_commit"), "{record}");
    assert_has(&output(&server, "calls 17").await.unwrap_err(), "Outweir-Request-Id");
    assert_has(&output(&server, "calls --outcome bad").await.unwrap_err(), "\"refused\"");

    let explained = output(&server, "explain /up/pay -X POST").await.unwrap();
    assert!(
        explained.contains("\nrefuses  flow_rule  rate")
            && explained.contains("sends each Idempotency-Key once"),
        "{explained}"
    );
    assert_eq!(json_output(&server, "explain /up/pay").await["flow_rules"], json!(["rate"]));
}

#[tokio::test]
async fn a_token_is_printed_alone_and_never_replaces_another() {
    let server = Server::start().await;
    let viewer = output(&server, "token create ann --role Viewer").await.unwrap();
    server.page(Method::GET, "/api/v1/status").bearer_auth(viewer.trim_end()).reply().await.is(200);
    assert_has(&output(&server, "token create ann --role admin").await.unwrap_err(), "409");
    assert_eq!(server.read("tokens/ann").await.json()["role"], "viewer");
    assert_has(&output(&server, "token create shop").await.unwrap_err(), "--caller");
    assert_has(&output(&server, "token create shop --caller shop").await.unwrap_err(), "caller");
    server.put("callers/shop", json!({})).await;
    let created = json_output(&server, "token create shop --caller shop").await;
    assert_eq!(created["caller"], "shop");
    assert!(created["token"].as_str().unwrap().starts_with("ow_"));
}

#[tokio::test]
async fn following_prints_each_call_once_as_it_ends() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    server.get("/up/old").await;
    pause(5).await;
    let recent = server.get("/up/recent").await;
    let mut child = command(&server, "calls --follow --limit 1 --format json").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next_id = async || {
        let line = tokio::time::timeout(TEST_TIMEOUT, lines.next_line()).await.unwrap();
        serde_json::from_str::<Value>(&line.unwrap().unwrap()).unwrap()["request_id"].take()
    };
    assert_eq!(next_id().await, recent.request_id());
    let overtake = async {
        mock.until_count(3).await;
        let quick = server.get("/up/quick").await;
        assert_eq!(next_id().await, quick.request_id());
        mock.release();
    };
    let (slow, ()) = tokio::join!(server.get("/up/hold"), overtake);
    assert_eq!(next_id().await, slow.request_id());
}
