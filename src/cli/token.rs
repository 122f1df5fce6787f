use clap::{ArgGroup, Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Error,
    server::Server,
    table::{Output, cell},
};
use crate::config::Name;

#[derive(Subcommand)]
pub enum Token {
    /// Make a token, and print its secret, which is never shown again
    #[command(after_help = super::examples::TOKEN)]
    Create(Create),
}

#[derive(Args)]
#[command(group = ArgGroup::new("grant").required(true))]
pub struct Create {
    /// The token's name
    name: Name,
    /// For the gateway: the registered caller that it identifies
    #[arg(long, group = "grant", value_name = "NAME")]
    caller: Option<Name>,
    /// For the console and the API: its role
    #[arg(long, group = "grant", ignore_case = true, value_parser = ["viewer", "operator", "admin"])]
    role: Option<String>,
    /// When it stops working, such as 2030-01-31T18:00:00Z
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

impl Token {
    pub async fn run(self) -> Result<(), Error> {
        let Self::Create(Create { name, caller, role, expires_at, output, server }) = self;
        let fields =
            json!({"name": name, "caller": caller, "role": role, "expires_at": expires_at});
        let token: Value =
            server.call(Method::POST, "tokens", |request| request.json(&fields)).await?;
        // The secret stands alone, so that a script can capture it.
        output.print(&token, |token| cell(&token["token"]) + "\n")
    }
}
