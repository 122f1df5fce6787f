use super::*;

fn saved(name: &str) -> Vec<u8> {
    read(&format!("sentinel/rule-files/{name}-rules.json"))
}

#[tokio::test]
async fn every_saved_rule_is_imported_or_reported() {
    for (name, kept, left_out) in [
        ("dashboard-flow", 7, &["names no host", "chain"][..]),
        ("dashboard-degrade", 3, &["https://HOST/geo/v2/lookup"]),
        ("dashboard-param", 3, &[]),
        ("dashboard-authority", 2, &[]),
        ("file-flow", 1, &["no host", "no host", "no host", "regular expressions"]),
        ("handwritten-flow", 4, &[]),
    ] {
        let imported = import(&["sentinel"], &[saved(name)]).await.unwrap();
        assert_eq!(imported.document["flow_rules"].as_array().unwrap().len(), kept, "{name}");
        assert_eq!(imported.left_out().len(), left_out.len(), "{name}");
        for (line, why) in imported.left_out().iter().zip(left_out) {
            assert_has(line, why);
        }
    }
}

#[tokio::test]
async fn instances_multiply_all_but_a_global_threshold() {
    let files = ["dashboard-flow", "dashboard-param", "dashboard-authority"].map(saved);
    let imported = import(&["sentinel", "--instances", "2", "--shadow"], &files).await.unwrap();
    assert_eq!(
        imported.column("flow_rules", "limit"),
        json!([200, 40, 20, 60, 10, 160, 600, 20, 6, 40, null, null])
    );
    assert_eq!(imported.column("callers", "name"), json!(["ledger", "support-desk"]));
    let rules = &imported.document["flow_rules"];
    let other = json!({
        "name": "api.larkpay.example-post-v1-charges-rate-other", "type": "rate", "exact": true,
        "match": "POST:https://api.larkpay.example/v1/charges", "limit": 60, "per": "1s",
        "except_callers": ["nightly-batch"], "key": "caller", "mode": "shadow",
    });
    assert_eq!(rules[3], other);
    assert_eq!((&rules[9]["burst"], &rules[9]["overrides"]), (&json!(60), &json!({"40017": 400})));
    let upstream = json!({"name": "api.larkpay.example", "url": "https://api.larkpay.example"});
    assert_eq!(imported.document["upstreams"][0], upstream);
}

#[tokio::test]
async fn the_toml_that_it_prints_is_a_valid_document() {
    let folder = TempDir::new().unwrap();
    let mut command = outweir(folder.path(), &["import", "sentinel"]);
    command
        .args(std::fs::read_dir(data("sentinel/rule-files")).unwrap().map(|f| f.unwrap().path()));
    let document = run(&mut command, "").await.unwrap();
    assert_has(&document, "error_statuses = []");
    run(&mut outweir(folder.path(), &["check", "-"]), document).await.unwrap();
}

#[tokio::test]
async fn nothing_is_dropped_or_widened_in_silence() {
    for (rule, why) in [
        (json!({"resource": "okhttp:GET:https://a.test/x?id=7", "count": 1}), "ignore the query"),
        (json!({"resource": "GET:https://*.a.test/x", "count": 1}), "wildcard"),
        (json!({"highestSystemLoad": 3}), "system rule 1"),
        (json!({"count": 1}), "no resource"),
        (json!({"resource": "a", "cuont": 9}), "no count, and Sentinel has no field \"cuont\""),
        (json!({"resource": "a", "grade": 1, "limit": 9}), "no field \"limit\""),
        (json!({"resource": "a", "count": -1}), "does not load"),
        (json!({"resource": "a", "count": 1e300}), "beyond"),
        (json!({"resource": "a", "count": 1e-300, "controlBehavior": 2}), "beyond"),
        (json!({"resource": "a", "count": 1, "timeWindow": i64::MAX}), "beyond"),
    ] {
        let imported = import_rules(json!([rule])).await;
        assert_eq!(imported.document, json!({}));
        assert_has(imported.left_out()[0], why);
    }
    let lists = json!([{"resource": "a", "limitApp": "x, y"}, {"resource": "a", "limitApp": "z"}]);
    let imported = import_rules(lists).await;
    assert_eq!(imported.column("flow_rules", "allow"), json!([["x"]]));
    assert_has(&imported.notes, "does not trim \" y\"");
    assert_has(imported.left_out()[0], "first authority rule");
}

#[tokio::test]
async fn a_plain_name_never_becomes_an_upstreams_or_another_resources() {
    let resources = ["GET:https://a.test/", "a.test", "*", "/a/b", "/a-b"];
    let imported =
        import_rules(resources.iter().map(|r| json!({"resource": r, "count": 1})).collect()).await;
    assert_eq!(imported.column("upstreams", "name"), json!(["a.test-2"]));
    let matches = imported.column("flow_rules", "match");
    assert!(
        matches[1] == "resource:a.test" && matches[2] != "*" && matches[3] != matches[4],
        "{matches}"
    );
    assert_has(&imported.notes, &format!("Outweir-Resource: {}", matches[3].as_str().unwrap()));
}

#[tokio::test]
async fn files_from_windows_read_the_same() {
    let plain = String::from_utf8(saved("handwritten-flow")).unwrap();
    let expected = import(&["sentinel"], &[&plain]).await.unwrap().document;
    let windows =
        plain.replace('\n', "\r\n").replace(": 20", ": \"20.0\"").replace("false", "\"False\"");
    for bytes in
        [utf16(&windows), format!("\u{feff}// Ours\r\n{}", windows.replace(']', ",]")).into()]
    {
        assert_eq!(import(&["sentinel"], &[bytes]).await.unwrap().document, expected);
    }
}

#[tokio::test]
async fn a_broken_file_gets_its_line_and_cause() {
    for (bytes, expected) in [
        (
            &b"[{\"resource\": \"a\",\n\"count\": \"1,5\"}]"[..],
            "2:2: count is \"1,5\", and must be a number",
        ),
        (b"[\n{\"resource\": \"a\"\n", "2:3: not valid JSON"),
        (b"[{\"count\": NaN}]", "column 12, which reads \"NaN\""),
        (b"[{'count': 1}]", "which reads \"'count'\""),
        (b"[\n\n7]", "2:3: expected a rule"),
        (b"{\"name\": []}", "2:1: expected a list of Sentinel rules"),
        (b"[\n{\"resource\": \"\xd6\xd0\"}]", "2:2: not UTF-8"),
        (&[b'['; 100_000], "2:1: not valid JSON: recursion limit"),
    ] {
        assert_has(&import(&["sentinel"], &[b"[]", bytes]).await.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn every_rule_in_a_list_of_gateway_rules_is_left_out() {
    let plain = json!({"resource": "orders", "count": 5});
    let paced = json!({"resource": "pay", "count": 5, "grade": 1, "controlBehavior": 2});
    for sign in ["intervalSec", "resourceMode", "burst", "maxQueueingTimeoutMs", "intervalUnit"] {
        let telling = json!({"resource": "users", "count": 5, sign: 1});
        let list = json!([plain, telling, paced]);
        for file in [json!({"flowRules": list}), list] {
            let imported = import_rules(file).await;
            assert_eq!(imported.document, json!({}), "{sign}");
            assert_eq!(imported.notes.matches("gateway's inbound routes").count(), 3, "{sign}");
        }
    }
    assert_eq!(import_rules(json!({"gw-flow": [plain]})).await.left_out().len(), 1);

    let flow = json!({"resource": "mine", "count": 5, "strategy": 0, "limitApp": "default"});
    let mixed = import_rules(json!([flow, {"resource": "users", "intervalSec": 1}])).await;
    assert_eq!(mixed.column("flow_rules", "name"), json!(["mine-rate"]));
}

#[tokio::test]
async fn a_bucket_gets_a_burst_only_if_its_rule_had_one() {
    let rule =
        |name, extra| json!({"resource": name, "count": 5, "paramIdx": 0, "burstCount": extra});
    let imported = import_rules(json!([rule("a", 0), rule("b", 2)])).await;
    assert_eq!(imported.column("flow_rules", "burst"), json!([null, 7]));
}

#[tokio::test]
async fn a_near_miss_is_left_out_and_a_doubt_is_a_warning_so_that_the_document_passes_check() {
    let rule = |resource, origin| json!({"resource": resource, "limitApp": origin, "count": 1});
    let flow = json!([
        rule("okhttp:GTE:https://a.test/x", "default"),
        rule("api.other.com", "default"),
        rule("pay", "web"),
        rule("pay", "my app"),
    ]);
    let lists = json!([{"resource": "pay", "limitApp": "Web", "strategy": 0}]);
    let imported = import(&["sentinel"], &[flow.to_string(), lists.to_string()]).await.unwrap();
    assert_eq!(imported.column("flow_rules", "name"), json!(["api.other.com-rate", "pay-access"]));
    for part in [
        "GTE is no method; write GET",
        "write Web",
        "change limitApp",
        "warning: 1:1: flow rule 2 on \"api.other.com\": match: no upstream",
    ] {
        assert_has(&imported.notes, part);
    }
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("rules.json"), imported.document.to_string()).unwrap();
    run(&mut outweir(folder.path(), &["check", "rules.json"]), "").await.unwrap();
}
