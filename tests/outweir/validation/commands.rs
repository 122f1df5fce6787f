use super::*;

const UPSTREAM: &str = "[[upstreams]]\nname = \"github\"\nurl = \"https://api.github.com\"\n";

fn rule(selector: &str) -> String {
    format!("[[flow_rules]]\nname = \"a\"\ntype = \"rate\"\nlimit = 5\nmatch = \"{selector}\"\n")
}

#[tokio::test]
async fn check_and_apply_give_the_line_and_the_fix_of_a_near_miss() {
    let server = Server::start().await;
    for name in ["check", "apply"] {
        let (code, _, errors) =
            command(&server, &[name], &(UPSTREAM.to_owned() + &rule("GitHub"))).await;
        assert_eq!(code, 1);
        assert_has(
            &errors,
            "a.toml:8: flow_rules[0].match: no upstream is named GitHub; write github",
        );
    }
    // The server knows an upstream that the file does not list.
    command(&server, &["apply"], UPSTREAM).await;
    assert_eq!(command(&server, &["check", "--strict"], &rule("githbu")).await.0, 0);
    assert_has(&command(&server, &["apply"], &rule("githbu")).await.2, "a.toml:5: ");
}

#[tokio::test]
async fn warnings_go_to_standard_error_and_fail_only_under_strict() {
    let server = Server::start().await;
    let doubtful = rule("api.stripe.com");
    for name in ["check", "apply"] {
        let (code, _, errors) = command(&server, &[name, "--strict"], &doubtful).await;
        assert_eq!(code, 1);
        assert_has(&errors, "warning: a.toml:5: flow_rules[0].match: ");
        server.read("flow-rules/a").await.is(404);
        let (code, _, errors) = command(&server, &[name], &doubtful).await;
        assert_eq!((code, errors.matches("warning:").count()), (0, 1));
    }
    let (code, _, errors) = command(&server, &["apply", "--strict"], &rule("resource:mail")).await;
    assert_eq!((code, &*errors), (0, ""));
    assert_eq!(server.read("flow-rules/a").await.json()["match"], "resource:mail");
}

#[tokio::test]
async fn a_stale_file_is_refused_and_drift_has_its_own_exit_code() {
    let server = Server::start().await;
    let revision =
        async || server.read("config").await.json()["revision"].as_str().unwrap().to_owned();
    let drift = ["apply", "--dry-run", "--exit-code"];
    assert_eq!(command(&server, &drift, UPSTREAM).await.0, 3);
    let read_at = revision().await;
    server.put("callers/colleague", json!({})).await;
    let latest = revision().await;
    let (code, _, errors) = command(&server, &["apply", "--if-revision", &read_at], UPSTREAM).await;
    assert_eq!(code, 1);
    assert_has(&errors, &format!("is now at {latest}"));
    assert_eq!(revision().await, latest);
    assert_eq!(command(&server, &["apply", "--if-revision", &latest], UPSTREAM).await.0, 0);
    assert_eq!(command(&server, &drift, UPSTREAM).await.0, 0);
}

#[tokio::test]
async fn a_quoted_number_and_a_pasted_character_are_named() {
    let server = Server::start().await;
    let breaker =
        "[[flow_rules]]\nname = \"a\"\nmatch = \"*\"\ntype = \"breaker\"\ntrip = \"error_ratio\"\n";
    for (text, cause) in [
        (format!("{breaker}threshold = \"0.5\""), "without quotes"),
        ("[[callers]]\nname = \"a\"\npriority = \"1\"".into(), "without quotes"),
        ("[[callers]]\nname\u{a0}= \"a\"".into(), "a.toml:2: "),
        ("[[callers]]\nname =\u{a0}\"a\"".into(), "a no-break space (U+00A0)"),
        ("```toml\n[[callers]]".into(), "Markdown"),
        ("[[callers]]\nname = “a”".into(), "a curly quote"),
        ("[[callers]]\n\u{200b}name = \"a\"".into(), "an invisible character"),
    ] {
        assert_has(&command(&server, &["check"], &text).await.2, cause);
    }
}
