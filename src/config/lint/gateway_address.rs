use std::net::{Ipv4Addr, SocketAddr};

use crate::config::{BaseUrl, Config, Kind, Origin};

/// The addresses at which services reach the gateway, to distinguish its URLs from vendors'.
#[derive(Clone, Debug)]
pub struct GatewayAddress {
    pub listener: SocketAddr,
    /// The gateway's URL behind a load balancer.
    pub public: Option<BaseUrl>,
}

impl GatewayAddress {
    pub const DEFAULT: Self = Self {
        listener: SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7480),
        public: None,
    };

    /// The route, such as `/UPSTREAM/items`, if the URL is the gateway's under any of its names.
    pub fn route_of<'a>(&self, origin: &Origin, path: &'a str, config: &Config) -> Option<&'a str> {
        // Any name may resolve to this host, so a URL counts as the gateway's if it has the
        // listener's non-default port and its path starts with an upstream's name.
        let has_own_port = origin.port() == self.listener.port()
            && origin.port() != origin.scheme().default_port();
        let is_routed = has_own_port && starts_with_upstream(path, config);
        self.own_route(origin, path).or(is_routed.then_some(path))
    }

    /// Like [`Self::route_of`], but only for names that are known to be the gateway's.
    pub(super) fn own_route<'a>(&self, origin: &Origin, path: &'a str) -> Option<&'a str> {
        if let Some(public) = self.public.as_ref().filter(|public| public.origin() == origin) {
            return public.strip(path);
        }
        let is_this_host = match origin.ip() {
            Some(ip) if ip.is_ipv4() && !self.listener.ip().is_unspecified() => {
                ip == self.listener.ip()
            }
            _ => origin.is_loopback() || origin.ip() == Some(self.listener.ip()),
        };
        (is_this_host && origin.port() == self.listener.port()).then_some(path)
    }
}

pub(super) fn starts_with_upstream(path: &str, config: &Config) -> bool {
    path.split('/').nth(1).is_some_and(|name| config.get(Kind::Upstream, name).is_some())
}
