use std::{io, net::SocketAddr, sync::Arc};

use rustls::{AlertDescription, ClientConfig, pki_types::ServerName};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    Counted, Forbidden, Resolver, Wanted, counted::Place, destination, lookup::Lookups, race,
};
use crate::config::Origin;

/// Why there is no socket. A timeout is an error of the kind `TimedOut`.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("no socket is free: the origin is at its cap")]
    NoRoom,
    #[error("no socket is free: those that are idle are in the middle of a login")]
    LoginsInProgress,
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error("the host's name did not resolve: {0}")]
    Dns(io::Error),
    #[error("could not connect: {0}")]
    Connect(io::Error),
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error(
        "the upstream refused our client certificate, or requires one: it sent the TLS alert {0:?}"
    )]
    ClientCertificate(AlertDescription),
}

pub struct Dialler {
    lookups: Lookups,
    own_ports: Vec<SocketAddr>,
}

impl Dialler {
    pub fn new(resolver: Arc<dyn Resolver>, own_ports: Vec<SocketAddr>) -> Self {
        Self { lookups: Lookups::new(resolver), own_ports }
    }

    pub(super) fn check(&self, address: SocketAddr, trusted: bool) -> Result<(), Forbidden> {
        destination::check(address, trusted, &self.own_ports)
    }

    pub(super) async fn connect(
        &self,
        place: Place,
        wanted: &Wanted<'_>,
        deadline: Instant,
    ) -> Result<Counted, DialError> {
        let origin = wanted.origin;
        let addresses = match origin.ip() {
            Some(ip) => vec![(ip, origin.port()).into()],
            None => {
                let found = self.lookups.addresses(origin, wanted.trusted, deadline).await;
                found.map_err(DialError::Dns)?
            }
        };
        addresses.iter().try_for_each(|address| self.check(*address, wanted.trusted))?;
        race::connect(place, addresses, deadline).await.map_err(DialError::Connect)
    }
}

pub(super) async fn secure(
    socket: Counted,
    origin: &Origin,
    tls: &Arc<ClientConfig>,
    deadline: Instant,
) -> Result<TlsStream<Counted>, DialError> {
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

/// The alert behind an error, if it is one with which servers refuse a client's certificate.
pub(super) fn certificate_alert(error: &io::Error) -> Option<AlertDescription> {
    let rustls::Error::AlertReceived(alert) = error.get_ref()?.downcast_ref()? else { return None };
    let is_refusal = matches!(
        alert,
        AlertDescription::AccessDenied
            | AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateRequired
            | AlertDescription::CertificateRevoked
            | AlertDescription::CertificateUnknown
            | AlertDescription::DecryptError
            | AlertDescription::HandshakeFailure
            | AlertDescription::UnknownCA
            | AlertDescription::UnsupportedCertificate
    );
    is_refusal.then_some(*alert)
}
