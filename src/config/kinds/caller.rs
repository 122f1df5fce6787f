use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::config::{
    Invalid, Name,
    reading::{Fields, values::*},
};

/// A service that calls through the gateway, known by a token or by its network.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Caller {
    pub name: Name,
    #[schema(required = false, value_type = Vec<String>, examples(json!(["10.1.0.0/16"])))]
    pub networks: Vec<IpNet>,
    /// Where calls wait, higher goes first.
    #[schema(required = false, default = 0)]
    pub priority: i32,
}

impl Caller {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        let mut fields = Fields::of(value)?;
        let name = fields.required("name", "\"checkout\"", parsed);
        let networks = fields.optional("networks", list(100, read_network)).unwrap_or_default();
        let priority = fields.optional("priority", |value| {
            let priority = value.as_i64().and_then(|number| i32::try_from(number).ok());
            let hint = if is_quoted_number(value) { ", without quotes" } else { "" };
            priority.ok_or_else(|| format!("must be a whole number, such as 10 or -1{hint}").into())
        });
        fields.finish(|| Some(Self { name: name?, networks, priority: priority.unwrap_or(0) }))
    }
}

fn read_network(value: &Value) -> Result<IpNet, Invalid> {
    let text = text(value)?.trim();
    let address = text.parse::<IpAddr>().map(|address| IpNet::from(address.to_canonical()));
    let network = address
        .or_else(|_| text.parse::<IpNet>())
        .map_err(|_| "must be an address or a network, such as 10.1.2.3 or 10.1.0.0/16")?;
    if network != network.trunc() {
        let address = network.addr();
        let whole = network.trunc();
        return Err(
            format!("write {address} for the one address, or {whole} for its network").into()
        );
    }
    Ok(network)
}
