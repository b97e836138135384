//! What a certificate says of its holder, and whether an authority vouches for it.

use std::sync::Arc;
use std::time::Duration;

use geminga_protocol::rpc::tls::provider;
use geminga_protocol::{Error, Result, RoleName, Timestamp};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::prelude::{FromDer, X509Certificate};

/// The organizational unit of a node's certificate. One authority can then sign both nodes and clients.
pub(crate) const NODE_UNIT: &str = "geminga-node";

/// The holder of a certificate.
pub(crate) struct Subject {
    /// Its common name, if it has exactly one.
    pub role: Option<RoleName>,
    pub claims_to_be_node: bool,
    pub starts: Timestamp,
    pub expires: Timestamp,
}

impl Subject {
    pub fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let role = match subject.iter_common_name().collect::<Vec<_>>()[..] {
            [name] => name.as_str().ok().and_then(|name| name.parse().ok()),
            _ => None,
        };
        let claims_to_be_node = subject.iter_organizational_unit().any(|unit| unit.as_str() == Ok(NODE_UNIT));
        let validity = certificate.validity();
        let [starts, expires] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp(u64::try_from(time.timestamp()).unwrap_or(0).saturating_mul(1000)));
        Some(Self { role, claims_to_be_node, starts, expires })
    }
}

/// Some certificate authorities.
#[derive(Clone, Debug)]
pub(crate) struct Trust {
    pub roots: Arc<RootCertStore>,
    /// It insists on a certificate.
    pub verifier: Arc<dyn ClientCertVerifier>,
}

impl Trust {
    pub fn new(roots: RootCertStore) -> Result<Self> {
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build();
        Ok(Self { roots, verifier: verifier.map_err(|error| Error::invalid(error.to_string()))? })
    }

    /// The holder of a chain that one of the authorities signed for a TLS client.
    pub fn subject(&self, chain: &[impl AsRef<[u8]>], now: Timestamp) -> Result<Subject, rustls::Error> {
        let chain: Vec<_> = chain.iter().map(|der| CertificateDer::from(der.as_ref())).collect();
        let (own, above) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.verifier.verify_client_cert(
            own,
            above,
            UnixTime::since_unix_epoch(Duration::from_millis(now.0)),
        )?;
        Subject::of(own).ok_or(rustls::CertificateError::BadEncoding.into())
    }
}
