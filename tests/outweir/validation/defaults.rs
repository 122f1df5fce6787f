use super::*;

#[tokio::test]
async fn a_buckets_burst_follows_its_limit_through_export_edit_and_apply() {
    let mock = Mock::start().await;
    let server = Server::before(&mock).await;
    let bucket = json!({"type": "rate", "algorithm": "bucket", "limit": 100, "per": "1h"});
    assert_eq!(server.rule("bucket", bucket).await.get("burst"), None);
    command(&server, &["export"], "").await;
    let exported = std::fs::read_to_string(server.data_dir().join("a.toml")).unwrap();
    assert_eq!(
        command(&server, &["apply"], &exported.replace("limit = 100", "limit = 5")).await.0,
        0
    );
    assert_eq!(server.burst(30, "/up/").await, [&[200; 5][..], &[429; 25]].concat());
}

#[tokio::test]
async fn a_widened_allocator_goes_on_unless_its_max_was_written() {
    let server = Server::start().await;
    for (name, max, next) in [("follows", None, 1_000_000), ("written", Some(999_999), 1)] {
        let path = format!("allocators/{name}");
        let mut item = server.put(&path, json!({"width": 6, "cycle": true, "max": max})).await;
        server.advance(name, 999_999).await.is(200);
        item["width"] = 8.into();
        server.put(&path, item).await;
        assert_eq!([server.draw(name).await, server.draw(name).await], [999_999, next]);
    }
}
