use clap::Args;
use serde_json::Value;

use super::{
    Error,
    server::Server,
    table::{Output, cell, heading, items, table},
};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

impl Status {
    pub async fn run(self) -> Result<(), Error> {
        self.output.print(&self.server.get("status", &[]).await?, as_text)
    }
}

fn as_text(status: &Value) -> String {
    let node = |node: &Value| {
        let is_healthy = items(&node["troubles"]).is_empty();
        let health = if is_healthy { "healthy".into() } else { cell(&node["troubles"]) };
        let [host, gateway, version, revision, rate, in_flight, waiting, sockets] = [
            "host",
            "gateway",
            "version",
            "revision",
            "calls_per_second",
            "in_flight",
            "waiting",
            "sockets",
        ]
        .map(|key| cell(&node[key]));
        [host, gateway, health, version, revision, rate, in_flight, waiting, sockets]
    };
    let columns = [
        "NODE",
        "GATEWAY",
        "HEALTH",
        "VERSION",
        "REVISION",
        "CALLS/S",
        "IN FLIGHT",
        "WAITING",
        "SOCKETS",
    ];
    let mut text =
        table(heading(columns).into_iter().chain(items(&status["nodes"]).iter().map(node)));

    let upstreams = items(&status["upstreams"]);
    if !upstreams.is_empty() {
        let upstream = |it: &Value| ["name", "url", "unresolved"].map(|key| cell(&it[key]));
        let columns = heading(["UPSTREAM", "URL", "UNRESOLVED"]);
        text += &format!("\n{}", table(columns.into_iter().chain(upstreams.iter().map(upstream))));
    }
    let alerts = items(&status["alerts"]);
    if alerts.is_empty() {
        return text + "\nNo alert is active.\n";
    }
    let alert = |alert: &Value| ["kind", "message"].map(|key| cell(&alert[key]));
    text + "\n" + &table(heading(["ALERT", "MESSAGE"]).into_iter().chain(alerts.iter().map(alert)))
}
