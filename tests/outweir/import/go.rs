//! Sentinel Go's rules.

use super::*;

async fn import_saved(kind: &str) -> Imported {
    let file = read(&format!("sentinel/go/{kind}.json"));
    let imported = import(&["sentinel", "--instances", "2"], &[file]).await.unwrap();
    assert!(!imported.notes.contains("is ignored"), "{}", imported.notes);
    imported
}

#[track_caller]
fn assert_rules(imported: &Imported, expected: Value) {
    let mut rules = imported.document["flow_rules"].clone();
    for rule in rules.as_array_mut().unwrap() {
        rule.as_object_mut().unwrap().retain(|field, _| field != "name" && field != "match");
    }
    assert_eq!(rules, expected, "{}", imported.notes);
}

#[tokio::test]
async fn flow_rules_keep_their_threshold_interval_queue_and_warm_up() {
    let imported = import_saved("flow").await;
    let mut rules = imported.document["flow_rules"].clone();
    assert_has(rules[4]["counts"].take().as_str().unwrap(), "writes");
    assert_rules(
        &Imported { document: json!({"flow_rules": rules}), notes: String::new() },
        json!([
            {"type": "rate", "limit": 200, "per": "1s"},
            {"type": "rate", "limit": 1200, "per": "1m"},
            {"type": "rate", "limit": 10, "per": "2s", "algorithm": "pace", "max_wait": "800ms"},
            {"type": "rate", "limit": 180, "per": "1s", "warm_up": "20s"},
            {"type": "rate", "limit": 80, "per": "1s", "counts": null},
        ]),
    );
    assert_has(&imported.notes, "warmUpColdFactor gave 1/5");
    assert_has(imported.left_out()[0], "process's memory");
}

#[tokio::test]
async fn isolation_rules_limit_calls_at_once_and_one_of_zero_was_never_loaded() {
    let imported = import_saved("isolation").await;
    let expected =
        json!([{"type": "concurrency", "limit": 24}, {"type": "concurrency", "limit": 6}]);
    assert_rules(&imported, expected);
    assert_has(imported.left_out()[0], "threshold must be above 0");
}

#[tokio::test]
async fn breakers_keep_their_strategy_and_open_at_the_same_count() {
    let imported = import_saved("circuitbreaker").await;
    let breaker = |mut fields: Value| {
        let common = json!({"type": "breaker", "window": "5s", "open_for": "3s", "error_statuses": ["500-599"]});
        fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        fields
    };
    let expected = [
        json!({"trip": "slow_ratio", "threshold": 0.6, "slow_after": "250ms", "min_calls": 10}),
        json!({"trip": "error_ratio", "threshold": 0.4, "min_calls": 10}),
        json!({"trip": "error_count", "threshold": 4, "min_calls": 1}),
    ];
    assert_rules(&imported, expected.map(breaker).into_iter().collect());
    for part in
        ["opens at 5 errors", "probeNum", "made them slide", "retryTimeoutMs must be above 0"]
    {
        assert_has(&imported.notes, part);
    }
}

#[tokio::test]
async fn hotspot_rules_become_keyed_and_system_rules_are_left_out() {
    let imported = import_saved("hotspot").await;
    let key = "header:Outweir-Key";
    assert_rules(
        &imported,
        json!([
            {"type": "rate", "limit": 100, "per": "2s", "algorithm": "bucket", "burst": 120, "key": key, "overrides": {"gold": 400}},
            {"type": "rate", "limit": 10, "per": "1s", "algorithm": "pace", "max_wait": "399ms", "key": key},
            {"type": "concurrency", "limit": 8, "key": key},
        ]),
    );
    assert_has(&imported.notes, "send argument 1 in");
    assert_has(&imported.notes, "send the attachment \"phone\" in");
    let system = import_saved("system").await;
    assert_eq!((&system.document, system.notes.matches("system rule").count()), (&json!({}), 2));
}

#[tokio::test]
async fn a_rule_with_few_fields_is_told_apart_or_the_guess_is_noted() {
    let bare = json!({"resource": "a", "threshold": 100});
    for (file, kind, is_guessed) in [
        (
            json!([{"resource": "a", "threshold": 100, "tokenCalculateStrategy": 0, "statIntervalInMs": 0}]),
            "rate",
            false,
        ),
        (json!({"resource": "a", "Threshold": "100", "ControlBehavior": "Reject"}), "rate", false),
        (json!({"flowRules": [bare]}), "rate", false),
        (json!({"isolation": [bare]}), "concurrency", false),
        (json!([bare]), "rate", true),
    ] {
        let imported = import_rules(file).await;
        let rule = &imported.document["flow_rules"][0];
        assert_eq!((&rule["type"], &rule["limit"]), (&json!(kind), &json!(100)));
        assert_eq!(imported.notes.contains("if it is an isolation rule"), is_guessed);
    }
}

#[tokio::test]
async fn what_go_does_not_load_is_left_out_and_never_becomes_a_limit_of_zero() {
    for (rule, why) in [
        (json!({"threshold": 5, "controlBehavior": 2}), "controlBehavior must be 0"),
        (json!({"threshold": 5, "tokenCalculateStrategy": 1}), "warmUpPeriodSec"),
        (json!({"threshold": 5, "relationStrategy": 1}), "needs a refResource"),
        (json!({"threshold": -1, "statIntervalInMs": 0}), "threshold must be 0 or more"),
        (json!({"threshold": 5, "metricType": 1, "paramIndex": 0}), "durationInSec"),
        (
            json!({"threshold": 5, "strategy": 1, "statIntervalMs": 9, "retryTimeoutMs": 9}),
            "at most 1",
        ),
        (
            json!({"threshold": 1e300, "strategy": 2, "statIntervalMs": 9, "retryTimeoutMs": 9}),
            "beyond",
        ),
        (json!({"treshold": 5, "statIntervalInMs": 0}), "no field \"treshold\""),
        (json!({"count": 5, "metricType": 1, "controlBehavior": 0}), "before 1.0"),
    ] {
        let mut rule = rule;
        rule["resource"] = "a".into();
        let imported = import_rules(json!([rule])).await;
        assert_eq!(imported.document, json!({}), "{rule}");
        assert_has(imported.left_out()[0], why);
    }
}

#[tokio::test]
async fn specific_items_may_be_a_map_and_one_that_no_header_can_match_is_noted() {
    let items = json!({"gold": 9, " padded": 1});
    let imported =
        import_rules(json!([{"resource": "a", "threshold": 2, "specificItems": items}])).await;
    assert_eq!(imported.column("flow_rules", "overrides")[0]["gold"], 9);
    assert_has(&imported.notes, "no call matches the item \" padded\"");
}
