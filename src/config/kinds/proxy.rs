//! A company's proxy, and the hosts that are reached without it.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::config::{Origin, Scheme, written_as_text};

/// It is shown without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct ProxyUrl {
    pub origin: Origin,
    /// Both are percent-encoded, as in the URL.
    user: String,
    password: Option<String>,
}

/// An upstream's `proxy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProxyChoice {
    Direct,
    Through(ProxyUrl),
}

/// The server's `--upstream-proxy` and `--no-proxy`.
#[derive(Clone, Debug, Default)]
pub struct DefaultProxy {
    pub url: Option<ProxyUrl>,
    pub exceptions: NoProxy,
}

/// Hosts and networks, as in the variable `NO_PROXY`, each with its port if it has one.
#[derive(Clone, Debug, Default)]
pub struct NoProxy(Vec<(Hosts, Option<u16>)>);

#[derive(Clone, Debug)]
enum Hosts {
    All,
    Network(IpNet),
    /// A name, and all names under it.
    Domain(String),
}

impl ProxyUrl {
    /// The secret that holds the password for a user in `--upstream-proxy`, unless the URL does.
    pub const DEFAULT_SECRET: &str = "proxy-password";

    pub fn user(&self) -> Option<String> {
        (!self.user.is_empty() || self.password.is_some()).then(|| decoded(&self.user))
    }

    pub fn password(&self) -> Option<String> {
        self.password.as_deref().map(decoded)
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// No error quotes the text, since it may hold a password.
impl FromStr for ProxyUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "must be a URL such as http://proxy.example.com:3128";
        let url = Url::parse(text.trim()).map_err(|why| format!("{FORM} ({why})"))?;
        if url.scheme() != "http" {
            return Err(format!("{FORM}; HTTPS calls pass through such a proxy too"));
        }
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(format!("{FORM}, with no path; percent-encode any / ? or # in a password"));
        }
        Ok(Self {
            origin: Origin::new(Scheme::Http, url.host_str().ok_or(FORM)?, url.port())?,
            user: url.username().into(),
            password: url.password().map(Into::into),
        })
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.user.is_empty() { "" } else { "@" };
        write!(f, "http://{}{at}{}", self.user, self.origin.authority())
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ProxyChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("direct") {
            return Ok(Self::Direct);
        }
        let url: ProxyUrl = text.parse()?;
        if url.password.is_some() {
            return Err("holds a password, which is never stored; keep only the user here, and name a secret in `proxy_password`".into());
        }
        Ok(Self::Through(url))
    }
}

impl fmt::Display for ProxyChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("direct"),
            Self::Through(url) => url.fmt(f),
        }
    }
}

written_as_text!(ProxyChoice, "http://proxy.example.com:3128");

impl DefaultProxy {
    pub fn for_origin(&self, origin: &Origin) -> Option<&ProxyUrl> {
        self.url.as_ref().filter(|_| !self.exceptions.has(origin))
    }
}

impl NoProxy {
    fn has(&self, origin: &Origin) -> bool {
        let mut on_port =
            self.0.iter().filter(|(_, port)| port.is_none_or(|it| it == origin.port()));
        on_port.any(|(hosts, _)| match hosts {
            Hosts::All => true,
            Hosts::Network(network) => origin.ip().is_some_and(|ip| network.contains(&ip)),
            Hosts::Domain(domain) => {
                let above = origin.host().strip_suffix(domain);
                above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
            }
        })
    }
}

impl FromStr for NoProxy {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let entries = list.split([',', ' ', '\t', '\r', '\n']).filter(|entry| !entry.is_empty());
        let read = |entry| {
            read_exception(entry).ok_or_else(|| {
                format!("{entry} is no host, domain or network; write them as in localhost,.corp.example,10.0.0.0/8")
            })
        };
        entries.map(read).collect::<Result<_, _>>().map(Self)
    }
}

fn read_exception(entry: &str) -> Option<(Hosts, Option<u16>)> {
    let network = |text: &str| {
        let address = text.trim_matches(['[', ']']).parse::<IpAddr>().map(IpNet::from);
        address.ok().or_else(|| text.parse().ok()).map(Hosts::Network)
    };
    let (host, port) = match entry.rsplit_once(':') {
        Some((host, port)) if network(entry).is_none() => (host, Some(port.parse().ok()?)),
        _ => (entry, None),
    };
    let domain = || {
        let name = host.strip_prefix("*.").unwrap_or(host).trim_matches('.');
        let origin = Origin::new(Scheme::Http, name, None).ok().filter(|_| !name.contains('*'))?;
        Some(Hosts::Domain(origin.host().into()))
    };
    Some((if host == "*" { Hosts::All } else { network(host).or_else(domain)? }, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_take_domains_networks_and_ports() {
        let list = " Corp.Example, .a.test,*.b.test,,10.0.0.0/8 ::1,[fd00::1]:8443,c.test:8443";
        let exceptions: NoProxy = list.parse().unwrap();
        let has = |host| exceptions.has(&Origin::of_authority(Scheme::Https, host).unwrap());
        for host in
            "corp.example x.corp.example a.test x.b.test 10.1.2.3 [::1] [fd00::1]:8443 c.test:8443"
                .split(' ')
        {
            assert!(has(host), "{host}");
        }
        for host in "mycorp.example 11.0.0.1 [fd00::1] c.test".split(' ') {
            assert!(!has(host), "{host}");
        }
        for wrong in ["http://a.test", "10.*", "a.test:port"] {
            assert!(wrong.parse::<NoProxy>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let url: ProxyUrl = "http://a%40b:p%2Fq@Proxy.test:3128".parse().unwrap();
        assert_eq!((url.user().unwrap(), url.password().unwrap()), ("a@b".into(), "p/q".into()));
        assert_eq!(format!("{url:?}"), "http://a%40b@proxy.test:3128");
    }
}
