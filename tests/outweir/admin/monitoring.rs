//! The Grafana dashboard and the Prometheus alert rules.

use std::process::Stdio;

use crate::support::*;

const DASHBOARD: &str = include_str!("../../../deploy/grafana-dashboard.json");
const ALERTS: &str = include_str!("../../../deploy/prometheus-alerts.yml");

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has the process metrics")]
async fn every_metric_they_use_is_exported() {
    let mock = Mock::start().await;
    let server = Server::with(|settings| settings.alert_webhook = mock.url().parse().ok()).await;
    server.put("upstreams/up", json!({"url": mock.url(), "journal": {}})).await;
    server.rate(100, "1s", "0s").await;
    server.rule("breaker", json!({"type": "breaker", "trip": "error_count", "threshold": 5})).await;
    server.put("allocators/ids", json!({})).await;
    server.get("/up/").await.is(200);
    // A forecast needs a rate.
    eventually("IDs have a forecast", async || {
        server.draw("ids").await;
        let metrics = server.metrics().await;
        metrics.contains("\noutweir_ids_left_seconds{") && metrics.contains("\noutweir_journal_")
    })
    .await;
    let metrics = server.metrics().await;
    let exported: Vec<_> =
        metrics.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    for file in [DASHBOARD, ALERTS] {
        let words = file.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let used: Vec<_> = words
            .filter(|word| word.starts_with("outweir_") || word.starts_with("process_"))
            .collect();
        assert!(used.len() > 5);
        for name in used {
            assert!(exported.contains(&name), "{name} is not exported");
        }
    }
}

#[tokio::test]
#[ignore = "needs promtool, from Prometheus"]
async fn promtool_accepts_the_alert_rules_and_the_dashboards_queries() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let as_rule = |(number, target): (usize, &Value)| json!({"record": format!("query{number}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "5m")});
    let queries = json!({"groups": [{"name": "dashboard", "rules": Vec::from_iter(targets.enumerate().map(as_rule))}]});
    for rules in [ALERTS.to_owned(), queries.to_string()] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, rules).unwrap();
        let mut promtool = tokio::process::Command::new("promtool");
        promtool.args(["check", "rules"]).arg(file.path());
        promtool.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        assert_has(&run(&mut promtool, "").await.unwrap(), "SUCCESS");
    }
}

#[tokio::test]
#[ignore = "needs promtool, from Prometheus"]
async fn the_alert_on_unknown_outcomes_fires_for_each_one_and_then_ends() {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("alerts.yml"), ALERTS).unwrap();
    // A sample a minute, of the counter and of the process's start; and the minutes it fires in.
    let cases = [
        ("born at one", "_x19 1x40", "7x60", vec![20, 27]),
        ("born at zero", "0x19 1x40", "7x60", vec![20, 27]),
        ("a later one", "1x19 2x40", "7x60", vec![20, 27]),
        ("one again after a restart", "1x19 1x40", "7x19 1200x40", vec![20, 27]),
        ("none since a restart", "3x19 0x40", "7x19 1200x40", vec![]),
        ("a failed scrape", "0x2 3x13 stale 3x40", "7x16 stale 7x40", vec![]),
        ("never", "_x19 0x40", "7x60", vec![]),
    ];
    let test = |(name, unknown, started, firing): (&str, &str, &str, Vec<u32>)| {
        let alert = json!({
            "exp_labels": {"severity": "warning", "resource": "POST:https://a.test/pay"},
            "exp_annotations": {"summary": "Calls to POST:https://a.test/pay were sent and got no reply; reconcile them"},
        });
        let at = |minute: u32| {
            let alerts = Vec::from_iter(firing.contains(&minute).then_some(&alert));
            json!({"eval_time": format!("{minute}m"), "alertname": "OutweirUnknownOutcomes", "exp_alerts": alerts})
        };
        let node = r#"job="outweir",instance="a""#;
        json!({"name": name, "interval": "1m", "alert_rule_test": ([15, 20, 27, 35].map(at)), "input_series": [
            {"series": format!(r#"outweir_calls_total{{{node},outcome="unknown",resource="POST:https://a.test/pay"}}"#), "values": unknown},
            {"series": format!("process_start_time_seconds{{{node}}}"), "values": started},
        ]})
    };
    let tests = json!({"rule_files": ["alerts.yml"], "tests": cases.map(test)});
    std::fs::write(folder.path().join("tests.yml"), tests.to_string()).unwrap();
    let mut promtool = tokio::process::Command::new("promtool");
    promtool.args(["test", "rules", "tests.yml"]).current_dir(folder.path());
    promtool.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    assert_has(&run(&mut promtool, "").await.unwrap(), "SUCCESS");
}
