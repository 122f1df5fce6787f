use std::{
    fmt,
    hash::{Hash, Hasher},
    net::IpAddr,
    sync::Arc,
};

use http::HeaderValue;
use url::{Host, Url};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Http, Self::Https].into_iter().find(|s| s.as_str().eq_ignore_ascii_case(text))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// A normalised scheme, host and port, so that another spelling cannot get a separate cap.
#[derive(Clone, Debug)]
pub struct Origin(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    text: String,
    scheme: Scheme,
    host: String,
    ip: Option<IpAddr>,
    port: u16,
    host_header: HeaderValue,
}

impl Origin {
    pub fn new(scheme: Scheme, host: &str, port: Option<u16>) -> Result<Self, String> {
        const BAD_HOST: &str = "the host is not a valid name or address";
        let is_name = |name: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
            name.len() <= 253
                && name.split('.').all(|label| !label.is_empty() && label.chars().all(allowed))
        };
        let (host, ip) = match Host::parse(host).map_err(|_| BAD_HOST)? {
            Host::Domain(name) => (name.strip_suffix('.').unwrap_or(&name).to_owned(), None),
            Host::Ipv4(ip) => (ip.to_string(), Some(IpAddr::V4(ip))),
            Host::Ipv6(ip) => match ip.to_canonical() {
                IpAddr::V4(ip) => (ip.to_string(), Some(IpAddr::V4(ip))),
                ip => (format!("[{ip}]"), Some(ip)),
            },
        };
        if ip.is_none() && !is_name(&host) {
            return Err(BAD_HOST.into());
        }
        let port = port.unwrap_or(scheme.default_port());
        let text = match port {
            0 => return Err("the port must be from 1 to 65535".into()),
            _ if port == scheme.default_port() => format!("{}://{host}", scheme.as_str()),
            _ => format!("{}://{host}:{port}", scheme.as_str()),
        };
        let authority = &text[scheme.as_str().len() + "://".len()..];
        let host_header = HeaderValue::from_str(authority).map_err(|_| BAD_HOST)?;
        Ok(Self(Arc::new(Parts { text, scheme, host, ip, port, host_header })))
    }

    pub fn of_url(url: &Url) -> Result<Self, String> {
        let scheme = Scheme::parse(url.scheme()).ok_or("must start with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("must not hold a user name or password; set a header from a secret".into());
        }
        Self::new(scheme, url.host_str().unwrap_or_default(), url.port())
    }

    /// Parses `host[:port]`.
    pub fn of_authority(scheme: Scheme, authority: &str) -> Result<Self, String> {
        let url = Url::parse(&format!("{}://{authority}", scheme.as_str()));
        Self::of_url(&url.map_err(|error| format!("the host or port is wrong: {error}"))?)
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn scheme(&self) -> Scheme {
        self.0.scheme
    }

    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// The host, if it is an IP address.
    pub fn ip(&self) -> Option<IpAddr> {
        self.0.ip
    }

    /// Whether the host can only mean the machine that it is used on.
    pub fn is_loopback(&self) -> bool {
        match self.ip() {
            Some(ip) => ip.is_loopback() || ip.is_unspecified(),
            None => self.host().rsplit('.').next() == Some("localhost"),
        }
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// The value of the `Host` header.
    pub fn authority(&self) -> &str {
        &self.0.text[self.scheme().as_str().len() + "://".len()..]
    }

    pub fn host_header(&self) -> &HeaderValue {
        &self.0.host_header
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.as_str() == other.as_str()
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_origin_is_one_origin() {
        for (typed, canonical) in [
            ("API.Example.com:443", "https://api.example.com"),
            ("api.example.com.", "https://api.example.com"),
            ("api.example.com:0443", "https://api.example.com"),
            ("bücher.example:8443", "https://xn--bcher-kva.example:8443"),
            ("0x7f.1", "https://127.0.0.1"),
            ("[::ffff:127.0.0.1]", "https://127.0.0.1"),
            ("[0:0::1]:81", "https://[::1]:81"),
        ] {
            assert_eq!(Origin::of_authority(Scheme::Https, typed).unwrap().as_str(), canonical);
        }
        for typed in ["", "a..b", "*", "host:0", "host:70000", "user@host", "a\"b"] {
            assert!(Origin::of_authority(Scheme::Https, typed).is_err(), "{typed}");
        }
    }
}
