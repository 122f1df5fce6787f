//! The vendors' own SDKs, given only a base URL and a caller's token as their API key. The gateway
//! holds the vendor's key. The scripts are in `.ci/sdks`.

mod github;
mod mocks;
mod models;
mod stripe;

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use self::mocks::{HELD_KEY, Vendor};
use crate::support::*;

const CI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.ci");

/// What a program prints. A name that ends in `.py` or `.mjs` is one of the scripts.
pub async fn output_of(program: &str, arguments: &[&str]) -> String {
    let mut command = command(program, arguments);
    run(&mut command, "").await.unwrap_or_else(|error| panic!("{error}")).trim().to_owned()
}

/// A script that serves on loopback until it is dropped. The first line that it prints is its URL.
pub struct Served {
    pub url: String,
    _process: Child,
}

impl Served {
    pub async fn start(script: &str, arguments: &[&str]) -> Self {
        let mut process = command(script, arguments).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await;
        Self { url: url.unwrap().expect("the script has ended"), _process: process }
    }
}

fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = match program.rsplit_once('.') {
        Some((_, "py")) => Command::new(format!("{CI}/venv/bin/python")),
        Some(_) => Command::new("node"),
        None => Command::new(program),
    };
    command.args(program.contains('.').then_some(program)).args(arguments);
    // No proxy, key or base URL of the developer's may reach the clients.
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.current_dir(format!("{CI}/sdks")).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// One SDK: its script with the first arguments, and its vendor.
#[derive(Clone, Copy)]
struct Sdk {
    script: &'static [&'static str],
    vendor: Vendor,
}

struct Trial {
    sdk: Sdk,
    server: Server,
    vendor: mocks::Running,
    token: String,
}

impl Trial {
    async fn start(sdk: Sdk) -> Self {
        Self::with(sdk, Duration::ZERO, "5s").await
    }

    /// The vendor refuses every call for `closed_for` from the first.
    async fn with(sdk: Sdk, closed_for: Duration, budget_wait: &str) -> Self {
        let vendor = sdk.vendor.start(closed_for).await;
        let server = Server::start().await;
        server.set_secret("KEY", HELD_KEY);
        let (header, prefix) = sdk.vendor.key_header();
        let headers = json!({header: {"secret": "KEY", "prefix": prefix}});
        let upstream =
            json!({"url": vendor.mock.url(), "headers": headers, "budget_wait": budget_wait});
        server.put("upstreams/up", upstream).await;
        let token = server.caller_token("service").await;
        Self { sdk, server, vendor, token }
    }

    /// What the script prints.
    async fn run(&self, scenario: &str) -> String {
        self.run_with_key(scenario, &self.token).await
    }

    async fn run_with_key(&self, scenario: &str, key: &str) -> String {
        let base = format!("http://{}/up", self.server.gateway);
        let arguments = [&self.sdk.script[1..], &[scenario, &base, key]].concat();
        let printed = output_of(self.sdk.script[0], &arguments).await;
        assert!(!format!("{:?}", self.vendor.mock.requests()).contains(key));
        printed
    }

    /// The calls that the vendor received, and how many of them it refused.
    fn calls(&self) -> (usize, usize) {
        (self.vendor.mock.count(), self.vendor.refusals())
    }
}

/// One call learns of a pause. The next waits it out: in Outweir, or else in the SDK.
async fn waits_and_retries(sdk: Sdk, scenario: &str, after_retrying: &str) {
    for (budget_wait, printed, refusals) in [("10s", "done", 0.0), ("0s", after_retrying, 1.0)] {
        let trial = Trial::with(sdk, Duration::from_secs(3), budget_wait).await;
        assert_eq!(trial.run(scenario).await, printed);
        assert_eq!(trial.calls(), (2, 1));
        let refused = trial.server.metric("outweir_calls_total", "refused").await;
        assert_eq!(refused.min(1.0), refusals);
    }
}

/// Gives what the SDK shows of a refusal by the rule `rate`.
async fn works_with_a_held_key_until_refused(sdk: Sdk) -> String {
    let trial = Trial::start(sdk).await;
    trial.server.rate(1, "1h", "0s").await;
    assert_eq!(trial.run("ask").await, "done");
    assert_eq!(trial.server.metric("outweir_caller_calls_total", "caller=\"service\"").await, 1.0);
    trial.run("refused").await
}

const REASON: &str = "rule rate limits calls to 1 per 1h";
