//! What clients and nodes share of TLS: reading PEM, and opening a connection.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::{Network, Socket};
use crate::{Error, Result};

/// The cryptography in use. It is named each time, so that an application's own default does not matter.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative needs a larger C build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in PEM text, of which there is at least one. `what` names the text in an error.
pub fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    // The parser's own errors quote the text, which may be a key.
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::invalid(format!("{what} holds no certificate: give PEM text with BEGIN CERTIFICATE"))
    })
}

/// The certificate authorities in PEM text.
pub fn roots(what: &str, pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(what, pem)? {
        roots.add(certificate).map_err(|error| Error::invalid(format!("{what} cannot be a CA: {error}")))?;
    }
    Ok(roots)
}

/// A certificate chain and its private key, each as its name and its PEM text.
pub fn identity(chain: (&str, &[u8]), (name, key): (&str, &[u8])) -> Result<Arc<CertifiedKey>> {
    let certificates = certificates(chain.0, chain.1)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
        Error::invalid(format!("{name} holds no private key: give PEM text that is not encrypted"))
    })?;
    CertifiedKey::from_der(certificates, key, &provider()).map(Arc::new).map_err(|error| {
        Error::invalid(match error {
            rustls::Error::InconsistentKeys(_) => format!("{name} is not the key of {}", chain.0),
            error => format!("{} and {name} cannot be used: {error}", chain.0),
        })
    })
}

/// Connects to `host:port` through `network`, and shakes hands.
pub async fn connect(
    network: &dyn Network,
    address: &str,
    config: Arc<ClientConfig>,
) -> io::Result<Box<dyn Socket>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let opened = TlsConnector::from(config).connect(name, network.connect(address).await?).await;
    Ok(Box::new(opened.map_err(|error| match cause(&error) {
        Some(rustls::Error::InvalidMessage(_)) => {
            io::Error::new(io::ErrorKind::Unsupported, "that port does not speak TLS")
        }
        Some(rustls::Error::InvalidCertificate(why)) => {
            io::Error::other(format!("its certificate is not trusted: {why}"))
        }
        _ => error,
    })?))
}

/// What TLS had to say, if it is why a socket failed.
pub(super) fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
