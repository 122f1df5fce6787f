use clap::Args;
use serde_json::Value;

use super::{
    Error,
    server::Server,
    table::{Output, cell, heading, items, table},
};

#[derive(Args)]
pub struct Explain {
    /// The vendor's URL, the gateway's, or a route such as /payments/charges
    url: String,
    /// [default: GET]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// Who makes the call
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

impl Explain {
    pub async fn run(self) -> Result<(), Error> {
        let mut query = vec![("url", &*self.url)];
        query.extend(self.method.as_deref().map(|method| ("method", method)));
        query.extend(self.caller.as_deref().map(|caller| ("caller", caller)));
        self.output.print(&self.server.get("explain", &query).await?, as_text)
    }
}

fn as_text(explanation: &Value) -> String {
    let mut facts = vec![["Resource".into(), cell(&explanation["resource"])]];
    if !items(&explanation["upstreams"]).is_empty() {
        facts.push(["Upstream".into(), cell(&explanation["upstreams"])]);
    }
    facts.extend(items(&explanation["notes"]).iter().map(|note| ["Note".into(), cell(note)]));
    let check = |check: &Value| {
        let [now, kind, name, mut reason] =
            ["now", "kind", "name", "reason"].map(|key| cell(&check[key]));
        if !check["condition"].is_null() {
            reason = format!("{}: {reason}", cell(&check["condition"]));
        }
        [now, kind, name, reason]
    };
    let checks = match items(&explanation["checks"]) {
        [] => "No rule, pause or credential applies to it.\n".into(),
        checks => table(
            heading(["NOW", "KIND", "NAME", "REASON"]).into_iter().chain(checks.iter().map(check)),
        ),
    };
    format!("{}\n{checks}", table(facts))
}
