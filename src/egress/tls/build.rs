//! From PEM text to a client configuration. Errors name the secret and never quote it.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_platform_verifier::BuilderVerifierExt;

use super::private_ca::PrivateCa;
use crate::config::Name;

#[derive(Clone, Default, PartialEq)]
pub struct Material {
    pub ca: Option<Pem>,
    pub cert: Option<Pem>,
    pub key: Option<Pem>,
}

#[derive(Clone)]
pub struct Pem {
    pub secret: Name,
    pub text: Arc<str>,
}

impl PartialEq for Pem {
    fn eq(&self, other: &Self) -> bool {
        // Each call compares these, and a bundle of roots is long.
        Arc::ptr_eq(&self.text, &other.text) || self.text == other.text
    }
}

pub fn client_config(material: &Material) -> Result<ClientConfig, String> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let identity = match (&material.cert, &material.key) {
        (Some(cert), Some(key)) => Some(identity(cert, key, &provider)?),
        _ => None,
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = match &material.ca {
        None => builder
            .with_platform_verifier()
            .map_err(|error| format!("the system's roots cannot be loaded: {error}"))?,
        Some(ca) => {
            let verifier = PrivateCa::new(certificates(ca)?, provider);
            let verifier = verifier.ok_or_else(|| malformed_certificate(ca))?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// rustls's own check that the key fits refuses a version 1 certificate, which servers accept.
fn identity(cert: &Pem, key: &Pem, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let chain = certificates(cert)?;
    let der = PrivateKeyDer::from_pem_slice(key.text.as_bytes())
        .map_err(|_| format!("secret {} holds no unencrypted PEM private key", key.secret))?;
    let signer = provider.key_provider.load_private_key(der).map_err(|_| {
        format!(
            "secret {} holds no RSA key of 2048 bits or more, ECDSA key or Ed25519 key",
            key.secret
        )
    })?;
    // The reader of trust anchors takes every version. It gives the key without its outer tag.
    let mut parsed = RootCertStore::empty();
    parsed.add_parsable_certificates(chain.first().cloned());
    let leaf = parsed.roots.first().ok_or_else(|| malformed_certificate(cert))?;
    if signer.public_key().is_some_and(|public| !public.ends_with(&leaf.subject_public_key_info)) {
        return Err(format!(
            "secret {} is not the key of the first certificate in secret {}",
            key.secret, cert.secret
        ));
    }
    Ok(CertifiedKey::new(chain, signer))
}

fn certificates(pem: &Pem) -> Result<Vec<CertificateDer<'static>>, String> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.text.as_bytes()).collect();
    read.ok()
        .filter(|list| !list.is_empty())
        .ok_or_else(|| format!("secret {} holds no PEM certificate", pem.secret))
}

fn malformed_certificate(pem: &Pem) -> String {
    format!("secret {} holds a malformed certificate", pem.secret)
}
