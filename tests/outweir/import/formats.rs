//! Files in another format than the importer's.

use super::*;

const SQL: &str = "-- MySQL dump 10.13\n--\n/*!40101 SET NAMES utf8 */;\nLOCK TABLES `config_info` WRITE;\n\
    INSERT INTO `config_info` VALUES (1,'shop-flow','SENTINEL_GROUP','[{\\\"resource\\\":\\\"a\\\"}]');\n";

#[tokio::test]
async fn another_format_is_named_with_what_to_do() {
    for (text, format, advice) in [
        (
            "<?xml version=\"1.0\"?>\n<rules><rule><resource>a</resource></rule></rules>",
            "XML",
            "JSON list",
        ),
        ("<configuration><system.net/></configuration>", "a .NET configuration", "import dotnet"),
        ("<!DOCTYPE html><html>Log in</html>", "an HTML page", "log in"),
        ("# Ours\n- resource: GET:http://a.test/\n  count: 5\n", "YAML", "JSON list"),
        ("---\napiVersion: v1\n", "YAML", "JSON list"),
        ("spring:\n  cloud:\n    sentinel: {}\n", "YAML", "data source"),
        ("spring.cloud.sentinel.eager = true\n", "a properties file", "data source"),
        ("flowRules=[{\"resource\": \"a\"}]\n", "a properties file", "JSON list"),
        (SQL, "an SQL dump", "content column"),
        ("insert into his_config (content) values ('[]');", "an SQL dump", "content column"),
        ("[[rules]]\nresource = \"a\"\n", "TOML", "JSON list"),
        ("resource;count\na;5\n", "CSV", "JSON list"),
        ("[[flow_rules]]\nname = \"a\"\n", "Outweir's own document", "outweir apply"),
        (
            r#"{"flow_rules": [{"name": "a", "match": "*"}]}"#,
            "Outweir's own document",
            "outweir apply",
        ),
        (r#"{"dataId": "shop-flow", "content": "[]"}"#, "a reply of Nacos's API", "content field"),
        (
            r#"[{"dataId": "shop-flow", "content": "[]"}]"#,
            "a reply of Nacos's API",
            "content field",
        ),
        ("```json\n[]\n```\n", "Markdown", "remove the"),
        (" \n", "an empty file", "list of rules"),
    ] {
        for bytes in [text.into(), utf16(&text.replace('\n', "\r\n"))] {
            let refusal = import(&["sentinel"], &[bytes]).await.unwrap_err();
            assert_has(&refusal, &format!(" but {format}"));
            assert_has(&refusal, advice);
        }
    }
    let in_gbk = [SQL.as_bytes(), b"-- \xd6\xd0\n"].concat();
    assert_has(&import(&["sentinel"], &[in_gbk]).await.unwrap_err(), "an SQL dump");
    assert_has(&import(&["sentinel"], &[b"PK\x03\x04\xff\0"]).await.unwrap_err(), "unpack it");
    let refusal = import(&["dotnet"], &[r#"[{"resource": "a"}]"#]).await.unwrap_err();
    assert_has(&refusal, "not XML but JSON; import Sentinel's rules with outweir import sentinel");
}

#[tokio::test]
async fn a_transform_is_refused_wherever_its_instruction_stands() {
    let file = |[net, section, entry]: [&str; 3]| {
        format!(
            "<configuration xmlns:xdt='NS' xmlns:t='NS'>\n<system.net {net}><connectionManagement {section}>\
             <add address='*' maxconnection='4' {entry}/></connectionManagement></system.net></configuration>"
        )
        .replace("NS", "http://schemas.microsoft.com/XML-Document-Transform")
    };
    for places in [
        ["xdt:Transform='Remove'", "", ""],
        ["", "xdt:Transform='Remove'", ""],
        ["", "t:Transform='Replace'", ""],
        ["", "", "xdt:Transform='Remove' xdt:Locator='Match(address)'"],
    ] {
        let refusal = import(&["dotnet"], &[file(places)]).await.unwrap_err();
        assert_has(&refusal, "1:2: this is an XDT transform");
    }
    // Publishing can leave the namespace's declaration behind in the result.
    let published = import(&["dotnet"], &[file([""; 3])]).await.unwrap();
    assert_eq!(published.column("connection_rules", "max_connections"), json!([4]));
}
