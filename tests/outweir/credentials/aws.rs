//! AWS signatures, checked by botocore.

use super::*;
use crate::sdks::{Served, output_of};

const KEY_ID: &str = "AKIDEXAMPLE";

async fn serve(service: &str, url: &str) -> Server {
    let server = Server::start().await;
    for (name, value) in
        [("ID", KEY_ID), ("SECRET", "dummy/secret+key"), ("SESSION", "dummy-session")]
    {
        server.set_secret(name, value);
    }
    let [id, secret, session] = ["ID", "SECRET", "SESSION"].map(|name| json!({"secret": name}));
    let auth = json!({"type": "aws", "region": "eu-west-1", "service": service,
        "access_key_id": id, "secret_access_key": secret, "session_token": session});
    server.put("upstreams/up", json!({"url": url, "auth": auth})).await;
    server
}

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn boto3_uses_s3_with_no_aws_key_of_its_own() {
    let s3 = Served::start("aws_server.py", &["s3", KEY_ID, "dummy/secret+key"]).await;
    let server = serve("s3", &s3.url).await;
    let token = server.caller_token("shop").await;
    let route = format!("http://{}/up", server.gateway);
    let direct = output_of("use_s3.py", &[&s3.url, KEY_ID, "dummy/secret+key"]).await;
    assert_has(&direct, "multipart: 11534336 bytes");
    assert_eq!(output_of("use_s3.py", &[&route, &token, "unused"]).await, direct);

    let put = server.call(Method::PUT, "/up/bucket/(plain)+key").bearer_auth(&token).body("text");
    put.reply().await.is(200);
    assert_eq!(
        server.get_with("/up/bucket/%28plain%29%2Bkey", "outweir-token", &token).await.text,
        "text"
    );
    server.set_secret("SECRET", "another");
    pause(20).await;
    server.get_with("/up/bucket/a", "outweir-token", &token).await.is(403);
}

#[tokio::test]
#[ignore = "needs the Python packages that .ci/run installs"]
async fn another_service_gets_its_path_query_and_body_signed() {
    let api = Served::start("aws_server.py", &["bedrock", KEY_ID, "dummy/secret+key"]).await;
    let server = serve("bedrock", &api.url).await;
    let token = server.caller_token("shop").await;
    for (path, size) in
        [("/up/model/a%3Ab/invoke?z=1&a=%20%2F&a=", 9), ("/up/", 0), ("/up//x/", 1 << 20)]
    {
        let call = server.call(Method::POST, path).bearer_auth(&token).body("x".repeat(size));
        call.header("x-amz-target", "Service.Do  it").reply().await.is(200);
    }
}

#[tokio::test]
async fn what_cannot_be_signed_is_refused_and_no_token_reaches_aws() {
    let mock = Mock::start().await;
    let server = serve("sqs", &mock.url()).await;
    let token = server.caller_token("shop").await;
    let signed_with = |key_id: &str| {
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential={key_id}/20300101/r/sqs/aws4_request, Signature=0"
        );
        server.call(Method::POST, "/up/?X-Amz-Signature=0&a=1").header("authorization", signature)
    };
    signed_with("ow_unknown").reply().await.own(403, "refused");
    let chunked =
        signed_with(&token).header("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD");
    assert_has(&chunked.reply().await.own(400, "refused").text, "chunked encoding");
    let large =
        format!("POST /up/ HTTP/1.1\r\noutweir-token: {token}\r\ncontent-length: 5000000\r\n\r\n");
    assert_eq!(server.raw(&large).await.status().await, 413);
    for query in ["!".repeat(23_000), "%FF".repeat(8000), "a&".repeat(25_000)] {
        server
            .get_with(&format!("/up/?{query}"), "outweir-token", &token)
            .await
            .own(414, "refused");
    }
    signed_with(&token).reply().await.is(200);
    assert_eq!(mock.targets(), ["/?a=1"]);
    assert_has(mock.last().header("authorization").unwrap(), "Credential=AKIDEXAMPLE/");
}
