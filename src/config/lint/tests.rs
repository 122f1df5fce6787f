use serde_json::{Value, json};

use super::{Severity::*, *};

fn config() -> Config {
    let document = json!({
        "upstreams": [{"name": "github", "url": "https://api.github.com"},
                      {"name": "openai", "url": "https://api.openai.com/v1"},
                      {"name": "ai", "url": "http://127.0.0.1:9000"}],
        "callers": [{"name": "checkout"}, {"name": "billing"}],
    });
    crate::config::Document::read(&document).unwrap().items.into_iter().collect()
}

fn findings(kind: Kind, mut fields: Value, on_server: bool) -> Vec<(Severity, String)> {
    fields["name"] = "item".into();
    let gateway = GatewayAddress {
        listener: "0.0.0.0:7000".parse().unwrap(),
        public: "https://egress.corp.test/out".parse().ok(),
    };
    let config = config();
    let lint = if on_server { Lint::of_server(&config, &gateway) } else { Lint::of_file(&config) };
    let findings = lint.findings(&kind.read(&fields).unwrap());
    findings.into_iter().map(|it| (it.severity, it.error.to_string())).collect()
}

fn of_match(selector: &str, on_server: bool) -> Vec<(Severity, String)> {
    findings(Kind::FlowRule, json!({"match": selector, "type": "rate", "limit": 1}), on_server)
}

#[track_caller]
fn assert_one(found: &[(Severity, String)], severity: Severity, part: &str) {
    let is_it = matches!(found, [(given, text)] if *given == severity && text.contains(part));
    assert!(is_it, "{part:?} is not in {found:?}");
}

#[test]
fn a_near_miss_is_an_error_with_its_fix() {
    for (selector, fix) in [
        ("GitHub", "write github "),
        ("githbu", "write github "),
        ("gihub", "write github "),
        ("open-ai", "write openai "),
        ("AI", "write ai "),
        ("API.github.com", "write github, or https://api.github.com"),
        ("GTE:https://api.github.com", "write GET"),
        ("psot:https://*.example.com", "write POST"),
        ("DEL:https://api.github.com", "write DELETE"),
        ("ANY:https://api.github.com", "leave it out"),
    ] {
        assert_one(&of_match(selector, true), Error, fix);
        assert_one(&of_match(selector, false), Error, fix);
    }
}

#[test]
fn the_gateways_own_url_is_an_error_under_each_of_its_names() {
    for (selector, fix) in [
        ("http://localhost:7000/github", "write github"),
        ("http://[::1]:7000", "write an upstream's name"),
        ("http://outweir.apps:7000/openai/chat", "write https://api.openai.com/v1/chat"),
        ("POST:https://egress.corp.test/out/github", "write POST:https://api.github.com"),
    ] {
        assert_one(&of_match(selector, true), Error, fix);
    }
    assert_one(&of_match("http://127.0.0.1:7480/github", false), Error, "write github");
    assert_one(&of_match("http://127.0.0.1:7000/github", false), Warning, "write github");
    let cap = json!({"match": "http://localhost:7000/github", "max_connections": 1});
    assert_one(&findings(Kind::ConnectionRule, cap, true), Error, "write https://api.github.com");
}

#[test]
fn an_upstream_on_the_gateways_address_does_not_excuse_a_rule_on_it() {
    let upstream = json!({"name": "loop", "url": "http://localhost:7480"});
    let rule =
        json!({"name": "a", "match": "http://localhost:7480/github", "type": "rate", "limit": 1});
    let items = [Kind::Upstream.read(&upstream).unwrap(), Kind::FlowRule.read(&rule).unwrap()];
    let mut config = config();
    let gateway = GatewayAddress::DEFAULT;
    assert_eq!(Lint::of_file(&config).upstream_like("Loop"), None);
    config.put(items[0].clone());
    let lint = Lint::of_server(&config, &gateway);
    assert!(lint.upstream_like("Loop").is_some());
    assert_eq!(items.map(|item| lint.findings(&item)[0].severity), [Warning, Error]);
}

#[test]
fn what_may_be_meant_is_a_warning_and_a_file_alone_is_not_blamed_for_what_it_lacks() {
    for (selector, part) in [
        ("stripe", "resource:stripe"),
        ("github2", "resource:github2"),
        ("api", "resource:api"),
        ("http://api.github.com", "upstream github is at https://api.github.com"),
        ("https://github/repos", "upstream github is at https://api.github.com"),
        ("https://api.openai.com/chat", "begin with https://api.openai.com/v1"),
    ] {
        assert_one(&of_match(selector, true), Warning, part);
        assert_eq!(of_match(selector, false), []);
    }
    assert_one(&of_match("https://a.test/repos/:id", false), Warning, "write {id}");
    assert_one(&of_match("api.stripe.com", false), Warning, "https://api.stripe.com");
}

#[test]
fn sound_selectors_have_no_finding() {
    for selector in [
        "*",
        "github",
        "resource:githbu",
        "https://api.openai.com",
        "https://api.openai.com/{version}/chat",
        "PURGE:https://cdn.test",
        "LIST:https://vault.test",
        "http://127.0.0.1:9000/github",
        "https://other.test:7000/items",
        "https://egress.corp.test/other",
    ] {
        assert_eq!(of_match(selector, true), [], "{selector}");
    }
}

#[test]
fn every_list_of_callers_is_checked() {
    let lists = |name: &str| {
        let rate = |field: &str, value| json!({"match": "*", "type": "rate", "limit": 1, "key": "caller", field: value});
        [
            json!({"match": "*", "type": "access", "allow": [name]}),
            json!({"match": "*", "type": "access", "deny": ["billing", name]}),
            rate("callers", json!([name])),
            rate("except_callers", json!([name])),
            rate("overrides", json!({name: 5})),
        ]
    };
    for (name, severity, fix) in [
        ("checkout, billing", Error, "checkout and billing"),
        ("Checkout", Error, "write checkout"),
        ("batch-*", Error, "name each caller"),
        ("chekout", Warning, "did you mean checkout?"),
        ("reports", Warning, "register it"),
    ] {
        for rule in lists(name) {
            assert_one(&findings(Kind::FlowRule, rule, true), severity, fix);
        }
    }
    for rule in lists("checkout") {
        assert_eq!(findings(Kind::FlowRule, rule, true), []);
    }
    let allocator = json!({"callers": ["Billing"]});
    assert_one(&findings(Kind::Allocator, allocator, true), Error, "write billing");
}

#[test]
fn a_key_in_place_of_a_secrets_name_is_refused_and_not_repeated() {
    let of_secret = |name: &str| {
        let fields = json!({"url": "https://a.test", "headers": {"A": {"secret": name}}});
        findings(Kind::Upstream, fields, true)
    };
    for key in [
        "sk-live-abcdef",
        "ghp_aaaaaaaaaaaaaaaaaaaa",
        "3f2504e0-4f89-11d3-9a0c-0305e82c3301",
        "0123456789abcdef0123456789abcdef",
        "x7Kp2mQ9vT4wZ8nB3cRd",
    ] {
        let found = of_secret(key);
        assert_one(&found, Error, "looks like a key");
        assert!(!found[0].1.contains(key));
    }
    for name in [
        "OPENAI_KEY",
        "hf_token",
        "sk-live-key",
        "stripe.2027-01",
        "ASIA_GATEWAY",
        "MyAppOpenAiApiKey",
        "StripeLiveApiKeyV2",
        "github_pat_ci",
        "hf_readonly",
        "oauth2ClientSecretProd",
    ] {
        assert_eq!(of_secret(name), [], "{name}");
    }
    let of_text = |text: &str| {
        findings(Kind::Upstream, json!({"url": "https://a.test", "headers": {"X-A": text}}), true)
    };
    for key in ["sk-live-0123456789", "key=sk-live-abcdefghijklmnop", "me:ghp_aaaaaaaaaaaaaaaaaaaa"]
    {
        assert_one(&of_text(key), Error, "is a credential");
    }
    assert_one(&of_text("${PAY_KEY}"), Warning, "no variable filled in");
    for text in
        ["sk-SK,sk;q=0.9,en;q=0.8", "ASIA-SOUTHEAST1-PROD", "3f2504e0-4f89-11d3-9a0c-0305e82c3301"]
    {
        assert_eq!(of_text(text), [], "{text}");
    }
}

#[test]
fn only_the_errors_that_a_change_brings_in_are_new() {
    let rule = |deny: Value| {
        let fields = json!({"name": "a", "match": "GitHub", "type": "access", "deny": deny});
        Kind::FlowRule.read(&fields).unwrap()
    };
    let config = config();
    let stored = rule(json!(["a, b"]));
    let count = |item| Lint::of_file(&config).new_errors(&item, Some(&stored)).len();
    assert_eq!(count(rule(json!(["billing", "a, b"]))), 0);
    assert_eq!(count(rule(json!(["a, b", "Billing"]))), 1);
}
