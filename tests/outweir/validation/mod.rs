//! Rules do what they seem to: near misses are refused, doubts are said, and defaults follow edits.

mod commands;
mod defaults;
mod near_misses;
mod stored;

use crate::support::*;

fn rate(selector: &str) -> Value {
    json!({"match": selector, "type": "rate", "limit": 1, "per": "1h"})
}

async fn apply(server: &Api, query: &str, document: Value) -> Reply {
    server.api(Method::POST, &format!("config{query}")).json(&document).reply().await
}

async fn page(server: &Api, path: &str) -> String {
    server.page(Method::GET, path).bearer_auth(TOKEN).reply().await.is(200).text
}

/// The exit code, standard output and standard error of a command on a file with this text.
async fn command(server: &Server, arguments: &[&str], text: &str) -> (i32, String, String) {
    std::fs::write(server.data_dir().join("a.toml"), text).unwrap();
    let mut command = outweir(&server.data_dir(), arguments);
    command.arg("a.toml").env("OUTWEIR_SERVER", format!("http://{}", server.admin));
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}
