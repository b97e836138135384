//! How a client secures a connection and says who it is.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use geminga_protocol::access::Credentials;
use geminga_protocol::rpc::{Listener, Network, Socket, tls};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use crate::{Error, Result};

/// Gives the credentials for each new connection.
pub(crate) type CredentialSource = Arc<dyn Fn() -> Credentials + Send + Sync>;

/// What the builder was told about TLS, as PEM text.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    pub ca: Option<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsSettings {
    /// A network that makes TLS connections through `network`.
    pub fn over(&self, network: Arc<dyn Network>) -> Result<Arc<dyn Network>> {
        let roots = self.ca.as_ref().map_or_else(system_roots, |pem| tls::roots("the CA file", pem))?;
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::invalid(error.to_string()))?
            .with_root_certificates(roots);
        let config = match &self.identity {
            Some((chain, key)) => {
                let identity = tls::identity(("the certificate file", chain), ("the key file", key))?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Arc::new(Tls { network, config: Arc::new(config) }))
    }
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    match roots.is_empty() {
        true => Err(Error::invalid("this system trusts no certificate authority: name the servers' CA")),
        false => Ok(roots),
    }
}

struct Tls {
    network: Arc<dyn Network>,
    config: Arc<ClientConfig>,
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tls").field(&self.network).finish()
    }
}

impl Network for Tls {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(tls::connect(&*self.network, address, self.config.clone()))
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.network.listen(address)
    }
}
