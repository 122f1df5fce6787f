//! Who may call through the gateway.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, header, uri::Authority};
use ipnet::IpNet;

use super::{Auth, after_scheme};
use crate::model::{Config, Digest, Grant, Identity, Name, headers::seldom};

const TOKEN: HeaderName = HeaderName::from_static("outweir-token");
const CALLER: HeaderName = HeaderName::from_static("outweir-caller");
const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// How the gateway was started.
#[derive(Clone, Copy, Debug)]
pub struct Admittance {
    pub on_loopback: bool,
    pub require_token: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the token is not a caller's token")]
    WrongToken,
    #[error("a caller's token is needed, in Outweir-Token or Proxy-Authorization")]
    NoToken,
    #[error("Outweir-Caller names a registered caller, which needs its token")]
    NameTaken,
    #[error("Outweir-Caller must be UTF-8 text of at most 64 bytes")]
    BadName,
    #[error("a request that a web page caused needs a caller's token")]
    FromWebPage,
    #[error("without a token, the Host header must be localhost or a loopback address")]
    ForeignHost,
}

#[derive(Default)]
pub struct Callers {
    names: HashSet<Name>,
    networks: HashMap<IpNet, Name>,
    prefix_lengths: BTreeSet<u8>,
}

impl Callers {
    pub fn new(config: &Config) -> Self {
        let mut callers = Self::default();
        for caller in config.callers() {
            callers.names.insert(caller.name.clone());
            callers.networks.extend(caller.networks.iter().map(|net| (*net, caller.name.clone())));
            callers.prefix_lengths.extend(caller.networks.iter().map(IpNet::prefix_len));
        }
        callers
    }

    /// The narrowest network wins.
    fn at(&self, address: IpAddr) -> Option<&Name> {
        let mut lengths = self.prefix_lengths.iter().rev();
        lengths.find_map(|length| self.networks.get(&IpNet::new(address, *length).ok()?.trunc()))
    }
}

impl Auth {
    /// `proxied` is true for forward-proxy requests and tunnels, whose `Host` is the target's.
    pub fn identify(
        &self,
        headers: &HeaderMap,
        address: IpAddr,
        proxied: bool,
    ) -> Result<Identity, Denial> {
        let directory = self.directory.load();
        if let Some(digest) = presented_token(headers)? {
            return match directory.tokens.get(&digest).map(|token| &token.grant) {
                Some(Grant::Caller(name)) => Ok(Identity::Known(name.clone())),
                _ => Err(Denial::WrongToken),
            };
        }
        if seldom(headers, &header::ORIGIN).is_some()
            || seldom(headers, &SEC_FETCH_SITE).is_some_and(|site| site != "none")
        {
            return Err(Denial::FromWebPage);
        }
        // A page can point its own name at 127.0.0.1, and then sends neither header above.
        if self.admittance.on_loopback && !proxied && !host_is_loopback(headers) {
            return Err(Denial::ForeignHost);
        }
        if let Some(name) = directory.callers.at(address) {
            return Ok(Identity::Known(name.clone()));
        }
        if self.admittance.require_token || !self.admittance.on_loopback {
            return Err(Denial::NoToken);
        }
        let Some(declared) = seldom(headers, &CALLER).filter(|name| !name.is_empty()) else {
            return Ok(Identity::Unnamed);
        };
        match str::from_utf8(declared.as_bytes()) {
            Ok(name) if directory.callers.names.contains(name) => Err(Denial::NameTaken),
            Ok(name) if name.len() <= Name::MAX_LEN => Ok(Identity::Declared(name.into())),
            _ => Err(Denial::BadName),
        }
    }
}

fn presented_token(headers: &HeaderMap) -> Result<Option<Digest>, Denial> {
    if let Some(token) = seldom(headers, &TOKEN) {
        return Ok(Some(Digest::of(token)));
    }
    let Some(login) = seldom(headers, &header::PROXY_AUTHORIZATION) else { return Ok(None) };
    let basic_password = || {
        let pair = BASE64_STANDARD.decode(after_scheme(login, "basic")?).ok()?;
        pair.splitn(2, |byte| *byte == b':').nth(1).map(Digest::of)
    };
    after_scheme(login, "bearer")
        .map(Digest::of)
        .or_else(basic_password)
        .map(Some)
        .ok_or(Denial::WrongToken)
}

/// Every browser sends `Host`, so a request without one is no web page's.
fn host_is_loopback(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    let is_port = |rest: &[u8]| rest.iter().all(u8::is_ascii_digit);
    let usual = [&b"127.0.0.1:"[..], b"localhost:"];
    if usual.iter().any(|start| host.as_bytes().strip_prefix(*start).is_some_and(is_port)) {
        return true;
    }
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host().trim_matches(['[', ']']);
    let last_label = || host.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    host.parse::<IpAddr>().map_or_else(
        |_| last_label().eq_ignore_ascii_case("localhost"),
        |ip| ip.to_canonical().is_loopback(),
    )
}
