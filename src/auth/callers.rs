//! Who may call through the gateway.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, Request, header, uri::Authority};
use ipnet::IpNet;

use super::{Auth, after_scheme, api_keys};
use crate::config::{Config, Digest, Grant, Identity, Name, headers::linear_get};

const CALLER: HeaderName = HeaderName::from_static("outweir-caller");
const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// The startup settings that decide who may call.
#[derive(Clone, Copy, Debug)]
pub struct CallerPolicy {
    pub on_loopback: bool,
    pub require_token: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the token is not a caller's token")]
    WrongToken,
    #[error("the API key begins with ow_, so it is for Outweir, but it is not a caller's token")]
    WrongKey,
    #[error("the token has expired; an admin can give it a later expires_at, or make a new one")]
    Expired,
    #[error("a token in the path would reach the vendor; send it in a header")]
    TokenInPath,
    #[error("a caller's token is needed: use it as the API key, or as the proxy's password")]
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

/// A caller's valid token, as one request presented it.
pub struct CallerToken {
    pub caller: Name,
    pub digest: Digest,
    pub is_in_authorization: bool,
    /// Whether clients would send a copy of the token to any host that they are redirected to. They
    /// do so for an ordinary header, and some send the query as `Referer`.
    pub outlives_redirects: bool,
    /// The query's `name=value`, if the token came in no header.
    pub parameter: Option<String>,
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
    /// Removes every token sent in place of an API key from the request, and checks them all. If
    /// they belong to several callers, `Outweir-Token` takes precedence, then the proxy login.
    pub fn authenticate(
        &self,
        request: &mut Request<()>,
        proxied: bool,
    ) -> Result<Option<CallerToken>, Denial> {
        let exists = |digest: &Digest| {
            *digest == self.admin_token || self.directory.load().tokens.contains_key(digest)
        };
        let found = api_keys::take(request, &exists)?;
        let explicit = match (found.outweir_token, &found.proxy_login) {
            (Some(digest), _) => Some(digest),
            (None, Some(login)) => Some(proxy_token(login).ok_or(Denial::WrongToken)?),
            (None, None) => None,
        };
        let caller_of = |digest: &Digest, wrong| {
            let denial = || if self.has_expired(digest) { Denial::Expired } else { wrong };
            self.caller_of(digest).ok_or_else(denial)
        };
        let mut identified = match explicit {
            Some(digest) => Some((caller_of(&digest, Denial::WrongToken)?, digest)),
            None => None,
        };
        for digest in &found.keys {
            let caller = caller_of(digest, Denial::WrongKey)?;
            identified.get_or_insert((caller, *digest));
        }
        let is_in_other_header = found.is_in_other_header
            || found.outweir_token.is_some()
            // On a route, the client treats `Proxy-Authorization` as an ordinary header.
            || (found.proxy_login.is_some() && !proxied);
        let is_in_header = is_in_other_header || found.is_in_authorization;
        Ok(identified.map(|(caller, digest)| CallerToken {
            caller,
            digest,
            is_in_authorization: found.is_in_authorization,
            outlives_redirects: is_in_other_header || found.parameter.is_some(),
            parameter: found.parameter.filter(|_| !is_in_header),
        }))
    }

    /// The caller whose token has this digest, unless the token has expired or been deleted.
    pub fn caller_of(&self, digest: &Digest) -> Option<Name> {
        match &self.directory.load().tokens.get(digest)?.present()?.grant {
            Grant::Caller(name) => Some(name.clone()),
            Grant::Role(_) => None,
        }
    }

    pub fn admits_unknown_callers(&self) -> bool {
        self.caller_policy.on_loopback && !self.caller_policy.require_token
    }

    /// `proxied` is true for forward-proxy requests and tunnels, whose `Host` is the target's.
    pub fn identify_without_token(
        &self,
        headers: &HeaderMap,
        address: IpAddr,
        proxied: bool,
    ) -> Result<Identity, Denial> {
        let directory = self.directory.load();
        if linear_get(headers, &header::ORIGIN).is_some()
            || linear_get(headers, &SEC_FETCH_SITE).is_some_and(|site| site != "none")
        {
            return Err(Denial::FromWebPage);
        }
        // With DNS rebinding, a page points its own name at 127.0.0.1 and sends neither header
        // above. Every browser sends `Host`, so a request without one is not from a web page.
        if self.caller_policy.on_loopback
            && !proxied
            && headers.get(header::HOST).is_some_and(|host| !is_loopback_host(host))
        {
            return Err(Denial::ForeignHost);
        }
        if let Some(name) = directory.callers.at(address) {
            return Ok(Identity::Known(name.clone()));
        }
        if !self.admits_unknown_callers() {
            return Err(Denial::NoToken);
        }
        let Some(declared) = linear_get(headers, &CALLER).filter(|name| !name.is_empty()) else {
            return Ok(Identity::Unnamed);
        };
        match str::from_utf8(declared.as_bytes()) {
            Ok(name) if directory.callers.names.contains(name) => Err(Denial::NameTaken),
            Ok(name) if name.len() <= Name::MAX_LEN => Ok(Identity::Declared(name.into())),
            _ => Err(Denial::BadName),
        }
    }
}

fn proxy_token(login: &HeaderValue) -> Option<Digest> {
    let basic_password = || {
        let pair = BASE64_STANDARD.decode(after_scheme(login, "basic")?).ok()?;
        pair.splitn(2, |byte| *byte == b':').nth(1).map(Digest::of)
    };
    after_scheme(login, "bearer").map(Digest::of).or_else(basic_password)
}

/// Whether the value of a `Host` header can only mean this machine.
pub fn is_loopback_host(host: &HeaderValue) -> bool {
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
