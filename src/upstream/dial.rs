use std::{io, net::SocketAddr, sync::Arc};

use rustls::{AlertDescription, ClientConfig, pki_types::ServerName};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    destination::{self, Forbidden},
    error::{DialError, certificate_alert},
    lookup::{Lookups, Resolver},
    params::ConnectParams,
    permit::SocketPermit,
    race,
    tcp::TrackedSocket,
};
use crate::config::Origin;

/// A step in opening a socket.
#[derive(Clone, Copy)]
pub enum DialStep {
    Dns,
    Connect,
    Tls,
}

/// It is called as each step begins.
pub type DialObserver<'a> = &'a mut (dyn FnMut(DialStep) + Send);

/// Resolves an origin, checks its addresses, and connects to one of them.
pub struct Dialler {
    lookups: Lookups,
    own_ports: Vec<SocketAddr>,
}

impl Dialler {
    pub fn new(resolver: Arc<dyn Resolver>, own_ports: Vec<SocketAddr>) -> Self {
        Self { lookups: Lookups::new(resolver), own_ports }
    }

    pub(super) fn check(&self, address: SocketAddr, is_trusted: bool) -> Result<(), Forbidden> {
        destination::check(address, is_trusted, &self.own_ports)
    }

    pub(super) async fn connect(
        &self,
        permit: SocketPermit,
        params: &ConnectParams<'_>,
        deadline: Instant,
        observe: DialObserver<'_>,
    ) -> Result<TrackedSocket, DialError> {
        let origin = params.origin;
        let addresses = match origin.ip() {
            Some(ip) => vec![(ip, origin.port()).into()],
            None => {
                observe(DialStep::Dns);
                let found = self.lookups.addresses(origin, params.is_trusted, deadline).await;
                found.map_err(DialError::Dns)?
            }
        };
        addresses.iter().try_for_each(|address| self.check(*address, params.is_trusted))?;
        observe(DialStep::Connect);
        race::connect(permit, addresses, deadline).await.map_err(DialError::Connect)
    }
}

pub(super) async fn tls_handshake(
    socket: TrackedSocket,
    origin: &Origin,
    tls: &Arc<ClientConfig>,
    deadline: Instant,
) -> Result<TlsStream<TrackedSocket>, DialError> {
    let handshake = async {
        let name = match origin.ip() {
            Some(ip) => ip.into(),
            None => ServerName::try_from(origin.host().to_owned()).map_err(io::Error::other)?,
        };
        timeout_at(deadline, TlsConnector::from(tls.clone()).connect(name, socket)).await?
    };
    handshake.await.map_err(|error| match certificate_alert(&error) {
        // This early, it more often means that the two sides share no cipher.
        None | Some(AlertDescription::HandshakeFailure) => DialError::Tls(error),
        Some(alert) => DialError::ClientCertificate(alert),
    })
}
